#pragma once

#include "mini_tile/launch.hpp"

namespace mini_tile {

template <bool Dropout>
struct AttentionTraits
{
    static constexpr int kCopies = Dropout ? 2 : 1;
};

template <typename Shape, typename Traits>
struct AttentionKernel;

// Each lane keeps a row in registers through the loop; dropout keeps a mask beside it.
template <int Rows, int HeadDim, typename Traits>
struct AttentionKernel<sequence<Rows, HeadDim>, Traits>
{
    static constexpr int kLive = HeadDim * Traits::kCopies;

    __device__ __attribute__((always_inline)) static void run(Arguments a)
    {
        __shared__ float keys[Rows * HeadDim];
        float row[kLive];
#pragma unroll
        for(int i = 0; i < kLive; ++i)
            row[i] = a.in[lane() * kLive + i];
        for(int step = 0; step < a.count; ++step)
        {
            keys[lane()] = a.in[step + lane()];
            block_sync_lds();
            const float key = keys[255 - lane()];
            block_sync_lds(); // before the next keys take their place
#pragma unroll
            for(int i = 0; i < kLive; ++i)
                row[i] = row[i] * key + row[(i + 1) % kLive];
        }
        float sum = 0;
#pragma unroll
        for(int i = 0; i < kLive; ++i)
            sum += row[i];
        a.out[lane()] = sum;
    }
};

// Each is defined in a generated source.
template <int HeadDim, bool Dropout>
void attention(Arguments);

} // namespace mini_tile
