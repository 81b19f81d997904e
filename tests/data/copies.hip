// A unit as CK Tile writes them today: one kernel, and a helper that every unit gets from a header.
#include "mini_tile/attention.hpp"

namespace mini_tile {
#ifndef HELPER_LDS
static __global__ __attribute__((used)) void flush_cache() { asm volatile("" ::"v"(0)); }
#else
static __global__ __attribute__((used)) void flush_cache()
{
    __shared__ volatile char padding[HELPER_LDS];
    padding[lane()] = 1;
}
#endif

#ifdef HEAD
template __global__ void
kentry<256, 1, AttentionKernel<sequence<32, HEAD>, AttentionTraits<false>>>(Arguments);
#endif
} // namespace mini_tile
