#include "mini_tile/gemm.hpp"

namespace mini_tile {
template __global__ void kentry<256, 1, GemmKernel<sequence<128, 128, 16>>>(Arguments);
} // namespace mini_tile

int main() {}
