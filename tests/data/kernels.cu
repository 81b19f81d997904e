#ifndef BLOCKS
#define BLOCKS 2
#endif

__device__ __noinline__ int descend(int n) { return n < 2 ? n : descend(n - 1) * descend(n - 2); }
extern "C" __global__ void recursive(int* out) { *out = descend(*out); }

extern "C" __global__ __launch_bounds__(512, BLOCKS) void capped(float* data, int count)
{
    __shared__ float staged[256];
    float row[72];
    staged[threadIdx.x % 256] = data[threadIdx.x];
    __syncthreads();
#pragma unroll
    for(int i = 0; i < 72; ++i)
        row[i] = data[threadIdx.x * 72 + i] + staged[i];
    for(int step = 0; step < count; ++step)
#pragma unroll
        for(int i = 0; i < 72; ++i)
            row[i] = row[i] * row[(i + 1) % 72] + data[step];
#pragma unroll
    for(int i = 0; i < 72; ++i)
        data[threadIdx.x * 72 + i] = row[i];
}

extern "C" __global__ void tensor(float* data, unsigned a)
{
    float d[4] = {data[0], data[1], data[2], data[3]};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0,%1,%2,%3}, {%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
                 : "r"(a));
    data[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
}
