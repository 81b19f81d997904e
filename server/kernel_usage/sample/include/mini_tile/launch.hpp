#pragma once

#ifdef MINI_TILE_HAS_ROCM
#include <hip/hip_runtime.h>
#else
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
struct dim3
{
    unsigned x, y, z;
};
enum hipMemcpyKind { hipMemcpyHostToDevice = 1, hipMemcpyDeviceToHost };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
extern "C" int hipMalloc(void**, unsigned long);
extern "C" int hipMemcpy(void*, const void*, unsigned long, hipMemcpyKind);
#endif

namespace mini_tile {

template <int... Values>
struct sequence;

struct Arguments
{
    const float* in;
    float* out;
    int count;
};

__device__ inline int lane() { return __builtin_amdgcn_workitem_id_x(); }

// A barrier alone does not wait for the accesses to LDS that come before it.
__device__ inline void block_sync_lds()
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// As in CK Tile, every kernel is this one template, at this one line.
template <int BlockSize, int MinWaves, typename Kernel>
__global__ __attribute__((amdgpu_flat_work_group_size(1, BlockSize), amdgpu_waves_per_eu(MinWaves)))
void kentry(Arguments arguments)
{
    Kernel::run(arguments);
}

inline void launch(void (*kernel)(Arguments), Arguments arguments)
{
    void* pointers[] = {&arguments};
    (void)hipLaunchKernel((const void*)kernel, {1, 1, 1}, {256, 1, 1}, pointers, 0, nullptr);
}

} // namespace mini_tile
