#pragma once

#include "tiles/core/tile.hpp"

#ifndef QUERY
#define QUERY 24
#endif

template <int Sums>
INLINE void pipeline(mini_tile::Arguments a)
{
    auto q = load_tile<QUERY>(a.in);
    auto bias = load_tile<12>(a.out);
    auto sum = load_tile<Sums>(a.in + 4096);
    int step = 0;
#pragma nounroll
    do
    {
        __asm__ volatile("" ::: "memory"); // keeps the loads above where they are
        accumulate(sum, q, a.in[step]);
    } while(++step < a.count);
    store_tile(a.out, sum);
    store_tile(a.out + 4096, bias);
}
