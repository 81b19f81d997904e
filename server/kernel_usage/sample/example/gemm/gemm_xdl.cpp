#include "mini_tile/gemm.hpp"

#ifndef GEMM_TILE_M
#define GEMM_TILE_M 128
#endif

namespace mini_tile {
template __global__ void kentry<256, 1, GemmKernel<sequence<GEMM_TILE_M, 128, 16>>>(Arguments);
template __global__ void kentry<256, 1, GemmKernel<sequence<256, 256, 32>>>(Arguments);
} // namespace mini_tile

int main() {}
