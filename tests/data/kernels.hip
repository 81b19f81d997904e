// One kernel for each thing that a report can find.
#include "mini_tile/attention.hpp"
#include "mini_tile/gemm.hpp"

#ifndef HEAD
#define HEAD 32
#endif

namespace mini_tile {
template <int HeadDim, bool Dropout>
using Attention = AttentionKernel<sequence<32, HeadDim>, AttentionTraits<Dropout>>;

template __global__ void kentry<256, 1, Attention<HEAD, false>>(Arguments);
template __global__ void kentry<256, 4, Attention<64, true>>(Arguments);
template __global__ void kentry<256, 1, GemmKernel<sequence<256, 256, 32>>>(Arguments);

__device__ __attribute__((noinline)) int descend(int n) { return n < 2 ? n : descend(n - 1) * descend(n - 2); }
extern "C" __global__ void recursive(int* out) { *out = descend(*out); }

extern "C" __global__ void private_array(Arguments a)
{
    float bins[256] = {};
    for(int i = 0; i < a.count; ++i)
        bins[static_cast<int>(a.in[i]) & 255] += 1.0f;
    a.out[lane()] = bins[a.count & 255];
}
} // namespace mini_tile
