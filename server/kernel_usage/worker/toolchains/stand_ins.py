"""What an ordinary kernel needs of ROCm's headers and libraries, for a machine without them.

Only functions that ROCm itself makes of one builtin are here. A cheaper sine would give figures
that are too good.
"""

from __future__ import annotations

# These are macros, so that a file which defines them itself still compiles.
HIP_KEYWORDS = (
    *(
        f"-D__{name}__=__attribute__(({name}))"
        for name in ("global", "device", "host", "shared", "constant", "managed")
    ),
    "-D__forceinline__=inline __attribute__((always_inline))",
    "-D__align__(n)=__attribute__((aligned(n)))",
    "-D__launch_bounds__(threads, ...)=__attribute__((amdgpu_flat_work_group_size(1, threads)"
    " __VA_OPT__(, amdgpu_waves_per_eu(__VA_ARGS__))))",
)

# The host's part. `programs/runtime.py` defines these functions.
HIP_API = r"""#pragma once
#define HIP_VERSION 60400000
typedef __SIZE_TYPE__ size_t;
struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
enum hipError_t {
  hipSuccess, hipErrorInvalidValue, hipErrorOutOfMemory, hipErrorInvalidConfiguration = 9
};
enum hipMemcpyKind {
  hipMemcpyHostToHost, hipMemcpyHostToDevice, hipMemcpyDeviceToHost, hipMemcpyDeviceToDevice,
  hipMemcpyDefault
};
enum hipDeviceAttribute_t {
  hipDeviceAttributeMultiprocessorCount, hipDeviceAttributeMaxSharedMemoryPerBlock,
  hipDeviceAttributeMaxThreadsPerBlock, hipDeviceAttributeWarpSize
};
enum hipFuncAttribute { hipFuncAttributeMaxDynamicSharedMemorySize = 8 };
typedef struct hipStream* hipStream_t;
typedef struct hipEvent* hipEvent_t;
#define hipStreamDefault 0
#define hipStreamNonBlocking 1
#define hipHostMallocDefault 0
#define HIP_SYMBOL(variable) variable
struct hipDeviceProp_t {
  char name[256], gcnArchName[256];
  size_t totalGlobalMem, sharedMemPerBlock, maxSharedMemoryPerMultiProcessor;
  int major, minor, warpSize, clockRate, l2CacheSize, regsPerBlock, multiProcessorCount;
  int maxThreadsPerBlock, maxThreadsPerMultiProcessor, maxThreadsDim[3], maxGridSize[3];
};
extern "C" {
hipError_t hipMalloc(void**, size_t), hipFree(void*), hipHostFree(void*);
hipError_t hipHostMalloc(void**, size_t, unsigned = 0);
hipError_t hipMallocManaged(void**, size_t, unsigned = 1);
hipError_t hipMemcpy(void*, const void*, size_t, hipMemcpyKind), hipMemset(void*, int, size_t);
hipError_t hipMemcpyAsync(void*, const void*, size_t, hipMemcpyKind, hipStream_t = 0);
hipError_t hipMemsetAsync(void*, int, size_t, hipStream_t = 0);
hipError_t hipMemcpyToSymbol(const void*, const void*, size_t, size_t, hipMemcpyKind);
hipError_t hipMemcpyFromSymbol(void*, const void*, size_t, size_t, hipMemcpyKind);
hipError_t hipGetDevice(int*), hipSetDevice(int), hipGetDeviceCount(int*), hipDeviceReset();
hipError_t hipGetDeviceProperties(hipDeviceProp_t*, int), hipDeviceSynchronize();
hipError_t hipDeviceGetAttribute(int*, hipDeviceAttribute_t, int);
hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int);
hipError_t hipStreamCreate(hipStream_t*), hipStreamCreateWithFlags(hipStream_t*, unsigned);
hipError_t hipStreamSynchronize(hipStream_t), hipStreamDestroy(hipStream_t);
hipError_t hipEventCreate(hipEvent_t*), hipEventRecord(hipEvent_t, hipStream_t = 0);
hipError_t hipEventSynchronize(hipEvent_t), hipEventDestroy(hipEvent_t);
hipError_t hipEventElapsedTime(float*, hipEvent_t, hipEvent_t);
hipError_t hipGetLastError(), hipPeekAtLastError();
const char *hipGetErrorString(hipError_t), *hipGetErrorName(hipError_t);
hipError_t hipConfigureCall(dim3, dim3, size_t = 0, hipStream_t = 0);
hipError_t __hipPushCallConfiguration(dim3, dim3, size_t = 0, hipStream_t = 0);
hipError_t hipLaunchKernel(const void*, dim3, dim3, void**, size_t, hipStream_t);
}
template <class T> hipError_t hipMalloc(T** to, size_t n) { return hipMalloc((void**)to, n); }
template <class T> hipError_t hipHostMalloc(T** to, size_t n, unsigned flags = 0) {
  return hipHostMalloc((void**)to, n, flags);
}
template <class T> hipError_t hipMallocManaged(T** to, size_t n, unsigned flags = 1) {
  return hipMallocManaged((void**)to, n, flags);
}
template <class T>
hipError_t hipMemcpyToSymbol(const T& to, const void* from, size_t n, size_t offset = 0,
                             hipMemcpyKind = hipMemcpyDefault) {
  return hipMemcpyToSymbol((const void*)&to, from, n, offset, hipMemcpyDefault);
}
template <class T>
hipError_t hipMemcpyFromSymbol(void* to, const T& from, size_t n, size_t offset = 0,
                               hipMemcpyKind = hipMemcpyDefault) {
  return hipMemcpyFromSymbol(to, (const void*)&from, n, offset, hipMemcpyDefault);
}
"""

HIP_RUNTIME = r"""#pragma once
#include <hip/hip_runtime_api.h>
// ROCm's header brings these along, and programs rely on that.
#if __has_include(<stdio.h>) && __has_include(<stddef.h>)
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#endif
#define STAND_IN __device__ inline __attribute__((always_inline))
#define EITHER_SIDE __host__ STAND_IN

#define AXIS(a, value) \
  __declspec(property(get = get_##a)) unsigned a; \
  STAND_IN static unsigned get_##a() { return value(a); }
#define INDEX(name, value) \
  struct name##_type { AXIS(x, value) AXIS(y, value) AXIS(z, value) }; \
  extern const __device__ __attribute__((weak)) name##_type name;
#define THREAD(a) __builtin_amdgcn_workitem_id_##a()
#define BLOCK(a) __builtin_amdgcn_workgroup_id_##a()
#define THREADS(a) __builtin_amdgcn_workgroup_size_##a()
#define BLOCKS(a) (__builtin_amdgcn_grid_size_##a() / THREADS(a))
INDEX(threadIdx, THREAD) INDEX(blockIdx, BLOCK) INDEX(blockDim, THREADS) INDEX(gridDim, BLOCKS)
#if defined(__GFX8__) || defined(__GFX9__) || __AMDGCN_WAVEFRONT_SIZE__ == 64
constexpr int warpSize = 64;
#else
constexpr int warpSize = 32;
#endif

STAND_IN void __syncthreads() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}
STAND_IN void __threadfence() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "agent"); }
STAND_IN void __threadfence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }

STAND_IN int __lane_id() {
  return __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0));
}
#define SHUFFLE(name, source) \
  template <class T> STAND_IN T name(T value, int n, int width = warpSize) { \
    int self = __lane_id(), at = self & (width - 1), words[(sizeof(T) + 3) / 4]; \
    __builtin_memcpy(words, &value, sizeof(T)); \
    for (int& word : words) word = __builtin_amdgcn_ds_bpermute((source) << 2, word); \
    __builtin_memcpy(&value, words, sizeof(T)); \
    return value; \
  }
SHUFFLE(__shfl, self - at + (n & (width - 1)))
SHUFFLE(__shfl_up, at < n ? self : self - n)
SHUFFLE(__shfl_down, at + n >= width ? self : self + n)
SHUFFLE(__shfl_xor, (at ^ n) >= width ? self : self ^ n)
STAND_IN unsigned long long __ballot(int p) { return __builtin_amdgcn_uicmp(p, 0, 33); }
STAND_IN int __any(int p) { return __ballot(p) != 0; }
STAND_IN int __all(int p) { return __ballot(!p) == 0; }
STAND_IN unsigned __popc(unsigned n) { return __builtin_popcount(n); }
STAND_IN unsigned __popcll(unsigned long long n) { return __builtin_popcountll(n); }
template <class T> STAND_IN T __ldg(const T* p) { return *p; }

#define ATOMIC(name, builtin) \
  template <class T, class V> STAND_IN T atomic##name(T* p, V value) { \
    return __hip_atomic_##builtin(p, T(value), __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT); \
  }
ATOMIC(Add, fetch_add) ATOMIC(Min, fetch_min) ATOMIC(Max, fetch_max) ATOMIC(And, fetch_and)
ATOMIC(Or, fetch_or) ATOMIC(Xor, fetch_xor) ATOMIC(Exch, exchange)

#define VECTORS(name, T) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct name##3 { T x, y, z; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  EITHER_SIDE name##2 make_##name##2(T x, T y) { return {x, y}; } \
  EITHER_SIDE name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; } \
  EITHER_SIDE name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
VECTORS(float, float) VECTORS(double, double) VECTORS(int, int) VECTORS(uint, unsigned)
VECTORS(short, short) VECTORS(char, signed char) VECTORS(uchar, unsigned char)

#define UNARY(name) STAND_IN float name##f(float x) { return __builtin_##name##f(x); }
#define BINARY(name) STAND_IN float name##f(float x, float y) { return __builtin_##name##f(x, y); }
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(log) UNARY(log2) UNARY(floor) UNARY(ceil)
UNARY(rint) UNARY(round) UNARY(trunc) BINARY(fmin) BINARY(fmax) BINARY(copysign)
STAND_IN float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
STAND_IN float rsqrtf(float x) { return __builtin_amdgcn_rsqf(x); }
STAND_IN float __expf(float x) { return __builtin_amdgcn_exp2f(0x1.715476p+0f * x); }
STAND_IN float __logf(float x) { return __builtin_logf(x); }
template <class A, class B> EITHER_SIDE auto min(A a, B b) { return a < b ? a : b; }
template <class A, class B> EITHER_SIDE auto max(A a, B b) { return a > b ? a : b; }

#define hipLaunchKernelGGL(kernel, blocks, threads, lds, stream, ...) \
  kernel<<<blocks, threads, lds, stream>>>(__VA_ARGS__)
"""
# The header's own macros have names that a kernel may want.
HIP_RUNTIME += "".join(
    f"#undef {name}\n"
    for name in (
        *("STAND_IN", "EITHER_SIDE", "AXIS", "INDEX", "THREAD", "BLOCK", "THREADS", "BLOCKS"),
        *("SHUFFLE", "ATOMIC", "VECTORS", "UNARY", "BINARY"),
    )
)

OPENCL_RUNTIME = r"""#define __pick(name, d) \
  ((size_t)((d) == 0 ? name##x() : (d) == 1 ? name##y() : name##z()))
#define get_local_id(d) __pick(__builtin_amdgcn_workitem_id_, d)
#define get_group_id(d) __pick(__builtin_amdgcn_workgroup_id_, d)
#define get_local_size(d) __pick(__builtin_amdgcn_workgroup_size_, d)
#define get_global_size(d) __pick(__builtin_amdgcn_grid_size_, d)
#define get_num_groups(d) ((uint)get_global_size(d) / (uint)get_local_size(d))
#define get_global_id(d) (get_group_id(d) * get_local_size(d) + get_local_id(d))
#define barrier(flags) (__builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup"), \
  __builtin_amdgcn_s_barrier(), __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup"))
#define mad(a, b, c) ((a) * (b) + (c))
#define min(a, b) ({ __auto_type __a = (a); __auto_type __b = (b); __a < __b ? __a : __b; })
#define max(a, b) ({ __auto_type __a = (a); __auto_type __b = (b); __a > __b ? __a : __b; })
#define fma __builtin_elementwise_fma
#define fabs __builtin_elementwise_abs
#define fmin __builtin_elementwise_min
#define fmax __builtin_elementwise_max
#define sqrt __builtin_elementwise_sqrt
#define floor __builtin_elementwise_floor
"""
