// Kernels whose registers and private memory have known causes.
#include "tiles/pipeline/pipeline.hpp"

using mini_tile::Arguments;
using mini_tile::lane;

extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(1, 256))) void roomy(Arguments a)
{
    pipeline<40>(a);
}

// A workgroup this large leaves each wave 128 registers at most, or 256 on RDNA.
extern "C" __global__ __attribute__((amdgpu_flat_work_group_size(1024, 1024))) void
crowded(Arguments a)
{
    pipeline<240>(a);
}

extern "C" __global__ void divergent(Arguments a)
{
    float kept = a.in[lane()], other = a.in[lane() + 64];
    for(int step = 0; step < a.count + lane(); ++step)
    {
        if(a.in[step + lane()] > 0)
            kept = a.out[step + lane()];
        else
            a.out[lane()] = other * step;
    }
    a.out[lane()] = kept + other;
}

extern "C" __global__ void first_user(int* out)
{
    out[0] = round_trip(out[1]);
    out[2] = round_trip(out[3]);
}

extern "C" __global__ void second_user(int* out) { out[lane()] = round_trip(out[7]); }

__device__ __attribute__((noinline)) float look_up(const float* in, int index)
{
    float table[64];
    static_for<64>([&](int i) { table[i] = in[i]; });
    table[index & 63] = 0;
    return table[(index >> 8) & 63];
}

extern "C" __global__ void caller(Arguments a) { a.out[lane()] = look_up(a.in, lane() * a.count); }

extern "C" __global__ void many_scalars(int* out, int count)
{
    int scalars[120];
    static_for<120>([&](int i) { __asm__ volatile("s_mov_b32 %0, 1" : "=s"(scalars[i])); });
    for(int step = 0; step < count; ++step)
        static_for<120>([&](int i) { __asm__ volatile("s_cmp_eq_u32 %0, 0" ::"s"(scalars[i])); });
    out[0] = count;
}
