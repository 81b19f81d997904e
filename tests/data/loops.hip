// Kernels with the shapes of control flow that a loop finder must get right.
#include "mini_tile/launch.hpp"

using mini_tile::Arguments;
using mini_tile::lane;

extern "C" __global__ void straight(Arguments a) { a.out[lane()] = a.in[lane()] * 2.0f; }

extern "C" __global__ void nested(Arguments a)
{
    float sum = 0;
    for(int i = 0; i < a.count; ++i)
    {
        for(int j = 0; j < a.count; ++j)
            for(int k = 0; k < i + j; ++k)
                sum += a.in[i * j + k];
        for(int j = 0; j < i; ++j)
            a.out[j * lane()] = sum;
    }
}

// Each lane leaves on its own, so the compiler rebuilds the loops around the execution mask.
extern "C" __global__ void divergent(Arguments a)
{
    for(int i = lane(); i < a.count; i += 64)
    {
        if(a.in[i] < 0)
            continue;
        for(int j = 0; a.in[j] < a.in[i]; ++j)
        {
            if(a.in[j] == 7)
                return;
            if(a.in[j] == 3)
                break;
            a.out[j] += 1;
        }
    }
}

// The rare branch is laid out away from the rest of its loop.
extern "C" __global__ void rare_branch(Arguments a)
{
    for(int i = 0; i < a.count; ++i)
    {
        if(__builtin_expect(i % 97 == a.count % 89, 0))
            for(int j = 0; j < i; ++j)
                a.out[j + lane()] *= 3;
        a.out[i] += a.in[i];
    }
}

__device__ __attribute__((noinline)) float sum_of(const float* values, int count)
{
    float sum = 0;
    for(int i = 0; i < count; ++i)
        sum += values[i];
    return sum;
}

extern "C" __global__ void calls_in_a_loop(Arguments a)
{
    for(int i = 0; i < a.count; ++i)
        a.out[i] = sum_of(a.in, i);
}
