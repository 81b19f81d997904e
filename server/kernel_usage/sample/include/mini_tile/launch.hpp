#pragma once

#ifdef MINI_TILE_HAS_ROCM
#include <hip/hip_runtime.h>
#else
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
struct dim3
{
    unsigned x, y, z;
};
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
#endif

namespace mini_tile {

template <int... Values>
struct sequence;

struct Arguments
{
    const float* in;
    float* out;
    int count;
};

__device__ inline int lane() { return __builtin_amdgcn_workitem_id_x(); }

// As in CK Tile, every kernel is this one template, at this one line.
template <int BlockSize, int MinWaves, typename Kernel>
__global__ __attribute__((amdgpu_flat_work_group_size(1, BlockSize), amdgpu_waves_per_eu(MinWaves)))
void kentry(Arguments arguments)
{
    Kernel::run(arguments);
}

} // namespace mini_tile
