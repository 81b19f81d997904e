#include "mini_tile/launch.hpp"

namespace mini_tile {

// Recursion leaves the stack's size open until run time.
__device__ __attribute__((noinline)) float pairwise_sum(const float* values, int count)
{
    if(count == 1)
        return values[0];
    return pairwise_sum(values, count / 2) + pairwise_sum(values + count / 2, count - count / 2);
}

__global__ void reference_sum(Arguments a) { a.out[lane()] = pairwise_sum(a.in, a.count); }

// An array indexed by data cannot live in registers, so it takes scratch without any spill.
__global__ void histogram(Arguments a)
{
    float bins[256] = {};
    for(int i = 0; i < a.count; ++i)
        bins[static_cast<int>(a.in[i * 64 + lane()]) & 255] += 1.0f;
    a.out[lane()] = bins[a.count & 255];
}

} // namespace mini_tile
