// The build forces in a generated header, which defines DataType and Tile.
namespace mini_tile {

// As in today's CK Tile, every unit has its own copy of this helper.
__attribute__((used)) static __global__ void flush_cache() { asm volatile("s_nop 0"); }

template <bool PacksFloats>
struct kernel_attr;

template <typename Attribute, int MinWaves, typename Kernel, typename Element>
__global__ __attribute__((amdgpu_flat_work_group_size(1, 256), amdgpu_waves_per_eu(MinWaves)))
void kentry(Arguments arguments)
{
    Kernel::run(arguments);
}

template __global__ void kentry<kernel_attr<true>, 1, GemmKernel<Tile>, DataType>(Arguments);

} // namespace mini_tile

int main() {}
