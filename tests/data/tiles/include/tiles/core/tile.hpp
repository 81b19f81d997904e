// Helpers as in CK Tile: every tile is loaded and changed by the same few lines.
#pragma once

#include "mini_tile/launch.hpp"

#define INLINE __device__ inline __attribute__((always_inline))

template <int Size>
struct Tile
{
    float values[Size];
};

template <int Count, typename Body>
INLINE void static_for(Body body)
{
#pragma unroll
    for(int i = 0; i < Count; ++i)
        body(i);
}

template <int Size>
INLINE Tile<Size> load_tile(const float* from)
{
    Tile<Size> tile;
    const float* own = from + mini_tile::lane() * Size;
    static_for<Size>([&](int i) { tile.values[i] = own[i]; }); // every load
    return tile;
}

template <int Size>
INLINE void store_tile(float* to, const Tile<Size>& tile)
{
    static_for<Size>([&](int i) { to[mini_tile::lane() * Size + i] = tile.values[i]; });
}

template <int Size, int Depth>
INLINE void accumulate(Tile<Size>& sum, const Tile<Depth>& tile, float factor)
{
    static_for<Size>([&](int i) { sum.values[i] += tile.values[i % Depth] * (factor + i); });
}

INLINE int round_trip(int value)
{
    volatile int slot = value; // written
    return slot;               // read back
}
