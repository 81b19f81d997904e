#pragma once

#include "mini_tile/launch.hpp"

namespace mini_tile {

using Accumulator = float __attribute__((ext_vector_type(16)));

__device__ inline Accumulator multiply_add(float a, float b, Accumulator sum)
{
#if defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
    return __builtin_amdgcn_mfma_f32_32x32x2f32(a, b, sum, 0, 0, 0);
#else
    return sum + a * b;
#endif
}

template <typename Tile>
struct GemmKernel;

template <int M, int N, int K>
struct GemmKernel<sequence<M, N, K>>
{
    static constexpr int kAccumulators = M * N / (256 * 16);

    __device__ __attribute__((always_inline)) static void run(Arguments a)
    {
        __shared__ float tile[(M + N) * K];
        Accumulator sums[kAccumulators] = {};
        for(int step = 0; step < a.count; ++step)
        {
            tile[lane() + step % K * M] = a.in[step * 256 + lane()];
            block_sync_lds();
#pragma unroll
            for(int i = 0; i < kAccumulators; ++i)
                sums[i] = multiply_add(tile[lane() + i], tile[M * K + lane()], sums[i]);
            block_sync_lds();
        }
#pragma unroll
        for(int i = 0; i < kAccumulators; ++i)
            reinterpret_cast<Accumulator*>(a.out)[i * 256 + lane()] = sums[i];
    }
};

} // namespace mini_tile
