"""The stand-in for the HIP runtime. It is compiled with the program's own flags and HIP headers.

Device memory lives in the emulator. Streams and events do nothing, since each launch has ended when
its call returns. A function that is not here is missing at its first call, and is then named.
"""

from __future__ import annotations

SOCKET_VARIABLE = "KERNEL_USAGE_SOCKET"
# A question has a name of 16 bytes, 8 numbers, and the length of the bytes that follow it. An
# answer has a status, 2 numbers, and such a length.
QUESTION, ANSWER = "=16s8QQ", "=3QQ"

SOURCE = r"""
#include <hip/hip_runtime_api.h>

typedef unsigned long u64;
namespace libc {
extern "C" {
long read_(int, void*, u64) __asm__("read");
long write_(int, const void*, u64) __asm__("write");
void* allocate(u64, u64) __asm__("aligned_alloc");
void release(void*) __asm__("free");
char* variable(const char*) __asm__("getenv");
int number(const char*) __asm__("atoi");
void leave(int) __asm__("_exit");
int at_exit(void (*)(void*), void*, void*) __asm__("__cxa_atexit");
}
}

namespace {
enum { kInvalidValue = 1, kMostPinned = 4096, kMostArguments = 1024 };
struct Question { char name[16]; u64 numbers[8]; u64 size; };
struct Answer { u64 status, first, second, size; };
struct Block { char* start; u64 size; };
struct Configuration { dim3 grid, workgroup; u64 lds; void* stream; };

Block pinned[kMostPinned];  // memory of the host that kernels can reach
int pinned_count, last_error;
bool is_busy;
thread_local Configuration configurations[16];
thread_local int configuration_count;

struct Turn {
  Turn() { while (__atomic_test_and_set(&is_busy, __ATOMIC_ACQUIRE)) {} }
  ~Turn() { __atomic_clear(&is_busy, __ATOMIC_RELEASE); }
};

void transfer(const void* data, u64 size, bool sends) {
  static int socket = libc::number(libc::variable("KERNEL_USAGE_SOCKET"));
  for (char *at = (char*)data, *end = at + size; at < end;) {
    long done = sends ? libc::write_(socket, at, end - at) : libc::read_(socket, at, end - at);
    if (done <= 0) __builtin_trap();  // the program has given a pointer that leads nowhere
    at += done;
  }
}

Answer ask(Question question, const void* data = nullptr, void* result = nullptr) {
  Turn turn;
  Answer answer;
  transfer(&question, sizeof question, true);
  transfer(data, question.size, true);
  transfer(&answer, sizeof answer, false);
  transfer(result, answer.size, false);
  if (answer.status) last_error = answer.status;
  return answer;
}

bool is_on_device(const void* pointer) { return u64(pointer) >> 44 >= 2 && u64(pointer) >> 44 < 5; }

int copy(void* to, const void* from, u64 size) {
  if (!size) return 0;
  if (is_on_device(to) && is_on_device(from))
    return ask({"copy", {u64(to), u64(from), size}}).status;
  if (is_on_device(to)) return ask({"write", {u64(to)}, size}, from).status;
  if (is_on_device(from)) return ask({"read", {u64(from), size}}, nullptr, to).status;
  __builtin_memmove(to, from, size);
  return 0;
}

int fill(void* to, u64 value, u64 width, u64 count) {
  if (!count) return 0;
  if (is_on_device(to) || !to) return ask({"fill", {u64(to), value, width, count}}).status;
  for (u64 i = 0; i < count; i++) __builtin_memcpy((char*)to + i * width, &value, width);
  return 0;
}

int copy_rows(void* to, u64 to_pitch, const void* from, u64 from_pitch, u64 width, u64 height) {
  int status = 0;
  for (u64 row = 0; row < height && !status; row++)
    status = copy((char*)to + row * to_pitch, (const char*)from + row * from_pitch, width);
  return status;
}

int pin(void* start, u64 size) {
  if (pinned_count == kMostPinned) return last_error = kInvalidValue;
  pinned[pinned_count++] = {(char*)start, size};
  return ask({"allocate", {size, u64(start)}}).status;
}

int unpin(void* start) {
  for (int i = 0; i < pinned_count; i++)
    if (pinned[i].start == start) pinned[i] = pinned[--pinned_count];
  return start ? ask({"free", {u64(start)}}).status : 0;
}

int allocate_pinned(void** pointer, u64 size) {
  *pointer = libc::allocate(256, size / 256 * 256 + 256);
  __builtin_memset(*pointer, 0, size);
  return pin(*pointer, size);
}

int release(void* pointer) {
  if (is_on_device(pointer)) return ask({"free", {u64(pointer)}}).status;
  int status = unpin(pointer);
  if (!status) libc::release(pointer);
  return status;
}

int launch(const void* kernel, dim3 grid, dim3 workgroup, void** arguments, u64 lds) {
  unsigned sizes[kMostArguments];
  Question question = {
      "prepare", {u64(kernel), grid.x, grid.y, grid.z, workgroup.x, workgroup.y, workgroup.z, lds}};
  Answer answer = ask(question, nullptr, sizes);
  if (answer.status) return answer.status;
  char* packed = (char*)libc::allocate(16, answer.first / 16 * 16 + 16);
  for (u64 i = 0, at = 0; i < answer.size / sizeof *sizes; at += sizes[i++])
    __builtin_memcpy(packed + at, arguments[i], sizes[i]);
  for (int i = 0; i < pinned_count; i++)
    ask({"write", {u64(pinned[i].start)}, pinned[i].size}, pinned[i].start);
  int status = ask({"launch", {}, answer.first}, packed).status;
  for (int i = 0; i < pinned_count; i++)
    ask({"read", {u64(pinned[i].start), pinned[i].size}}, nullptr, pinned[i].start);
  libc::release(packed);
  return status;
}

char* address_of(const void* symbol) { return (char*)ask({"variable", {u64(symbol)}}).first; }

void name_it(const char* what, void* unit, const void* host_pointer, const char* symbol) {
  Question question = {"", {u64(unit), u64(host_pointer)}, __builtin_strlen(symbol)};
  __builtin_strcpy(question.name, what);
  ask(question, symbol);
}

// These are the fields of `Description` in the product.
struct Description { char arch[32]; unsigned compute_units, lds; };
Description described() {
  static Description description;
  if (!description.lds) ask({"describe"}, nullptr, &description);
  return description;
}

int handle(void** to) {
  static u64 count;
  *to = (void*)(++count * 16);
  return 0;
}
template <class T, class V> int give(T* to, V value) { return *to = T(value), 0; }
}  // namespace

// A header may rename a function with a macro, and declares it with types of its own.
#define QUOTED(name) #name
#define API(name, ...) \
  extern "C" int stand_in_##name(__VA_ARGS__) __asm__(QUOTED(name)); \
  int stand_in_##name(__VA_ARGS__)
#define NOTHING(name) \
  extern "C" int stand_in_##name() __asm__(QUOTED(name)); \
  int stand_in_##name() { return 0; }
#define TEXT(name) \
  extern "C" const char* stand_in_##name(int) __asm__(QUOTED(name)); \
  const char* stand_in_##name(int error)

// In place of its code, each unit has its name.
extern "C" void* register_unit(const char**) __asm__("__hipRegisterFatBinary");
void* register_unit(const char** wrapper) {
  const char* name = wrapper[1];
  ask({"unit", {u64(wrapper)}, __builtin_strlen(name)}, name);
  return wrapper;
}
NOTHING(__hipUnregisterFatBinary)
API(__hipRegisterFunction, void* unit, const void* stub, char*, const char* symbol) {
  return name_it("kernel", unit, stub, symbol), 0;
}
API(__hipRegisterVar, void* unit, const void* shadow, char*, const char* symbol) {
  return name_it("name_variable", unit, shadow, symbol), 0;
}
// The C library has this one only as a static archive.
API(atexit, void (*function)(void*)) { return libc::at_exit(function, nullptr, nullptr); }
API(kernel_usage_nothing) { return 0; }

API(__hipPushCallConfiguration, dim3 grid, dim3 workgroup, u64 lds, void* stream) {
  configurations[configuration_count++] = {grid, workgroup, lds, stream};
  return 0;
}
API(__hipPopCallConfiguration, dim3* grid, dim3* workgroup, u64* lds, void** stream) {
  Configuration last = configurations[--configuration_count];
  *grid = last.grid, *workgroup = last.workgroup, *lds = last.lds, *stream = last.stream;
  return 0;
}
API(hipLaunchKernel, const void* kernel, dim3 grid, dim3 workgroup, void** arguments, u64 lds) {
  return launch(kernel, grid, workgroup, arguments, lds);
}
API(hipOccupancyMaxActiveBlocksPerMultiprocessor, int* count, const void* kernel, int size,
    u64 lds) {
  Answer answer = ask({"occupancy", {u64(kernel), u64(size), lds}});
  return *count = answer.first, answer.status;
}
NOTHING(hipFuncSetAttribute) NOTHING(hipFuncSetCacheConfig) NOTHING(hipDeviceSetCacheConfig)

API(hipMalloc, void** pointer, u64 size) {
  Answer answer = size ? ask({"allocate", {size}}) : Answer{};
  return *pointer = (void*)answer.first, answer.status;
}
API(hipMallocAsync, void** pointer, u64 size) { return stand_in_hipMalloc(pointer, size); }
API(hipExtMallocWithFlags, void** pointer, u64 size) { return stand_in_hipMalloc(pointer, size); }
API(hipHostMalloc, void** pointer, u64 size) { return allocate_pinned(pointer, size); }
API(hipMallocHost, void** pointer, u64 size) { return allocate_pinned(pointer, size); }
API(hipMallocManaged, void** pointer, u64 size) { return allocate_pinned(pointer, size); }
API(hipHostRegister, void* start, u64 size) { return pin(start, size); }
API(hipHostUnregister, void* start) { return unpin(start); }
API(hipHostGetDevicePointer, void** to, void* pointer) { return give(to, pointer); }
API(hipFree, void* pointer) { return release(pointer); }
API(hipFreeAsync, void* pointer) { return release(pointer); }
API(hipHostFree, void* pointer) { return release(pointer); }
API(hipFreeHost, void* pointer) { return release(pointer); }
API(hipMemGetInfo, u64* free, u64* total) { return *free = *total = 1ul << 31, 0; }

#define COPY(name) \
  extern "C" int stand_in_##name(void*, const void*, u64) __asm__(QUOTED(name)); \
  int stand_in_##name(void* to, const void* from, u64 size) { return copy(to, from, size); }
COPY(hipMemcpy) COPY(hipMemcpyAsync) COPY(hipMemcpyWithStream)
COPY(hipMemcpyHtoD) COPY(hipMemcpyDtoH) COPY(hipMemcpyDtoD)
COPY(hipMemcpyHtoDAsync) COPY(hipMemcpyDtoHAsync) COPY(hipMemcpyDtoDAsync)
API(hipMemcpy2D, void* to, u64 a, const void* from, u64 b, u64 width, u64 height) {
  return copy_rows(to, a, from, b, width, height);
}
API(hipMemcpy2DAsync, void* to, u64 a, const void* from, u64 b, u64 width, u64 height) {
  return copy_rows(to, a, from, b, width, height);
}
API(hipMemset, void* to, int value, u64 count) { return fill(to, value, 1, count); }
API(hipMemsetAsync, void* to, int value, u64 count) { return fill(to, value, 1, count); }
API(hipMemsetD8, void* to, char value, u64 count) { return fill(to, value, 1, count); }
API(hipMemsetD16, void* to, short value, u64 count) { return fill(to, value, 2, count); }
API(hipMemsetD32, void* to, int value, u64 count) { return fill(to, value, 4, count); }
API(hipMemsetD32Async, void* to, int value, u64 count) { return fill(to, value, 4, count); }
API(hipGetSymbolAddress, void** to, const void* symbol) { return give(to, address_of(symbol)); }
API(hipMemcpyToSymbol, const void* symbol, const void* from, u64 size, u64 offset) {
  return copy(address_of(symbol) + offset, from, size);
}
API(hipMemcpyFromSymbol, void* to, const void* symbol, u64 size, u64 offset) {
  return copy(to, address_of(symbol) + offset, size);
}
API(hipMemcpyToSymbolAsync, const void* symbol, const void* from, u64 size, u64 offset) {
  return copy(address_of(symbol) + offset, from, size);
}

API(hipGetDeviceProperties, hipDeviceProp_t* to, int) {
  Description device = described();
  __builtin_memset(to, 0, sizeof *to);
  __builtin_strcpy(to->name, "Emulator");
  __builtin_strcpy(to->gcnArchName, device.arch);
  to->major = 9, to->warpSize = 64, to->clockRate = 1000000, to->l2CacheSize = 4 << 20;
  to->multiProcessorCount = device.compute_units, to->totalGlobalMem = 1ul << 31;
  to->sharedMemPerBlock = to->maxSharedMemoryPerMultiProcessor = device.lds;
  to->maxThreadsPerBlock = 1024, to->maxThreadsPerMultiProcessor = 2048, to->regsPerBlock = 65536;
  for (int axis = 0; axis < 3; axis++)
    to->maxThreadsDim[axis] = 1024, to->maxGridSize[axis] = ~0u / 2;
  return 0;
}
API(hipDeviceGetAttribute, int* to, int which, int) {
  switch (which) {
    case hipDeviceAttributeMultiprocessorCount: return give(to, described().compute_units);
    case hipDeviceAttributeMaxSharedMemoryPerBlock: return give(to, described().lds);
    case hipDeviceAttributeMaxThreadsPerBlock: return give(to, 1024);
    case hipDeviceAttributeWarpSize: return give(to, 64);
  }
  return ask({"attribute", {u64(which)}}).status;
}
API(hipExtStreamGetCUMask, void*, unsigned words, unsigned* mask) {
  for (unsigned i = 0; i < words; i++) mask[i] = 0;
  for (unsigned unit = 0; unit < described().compute_units && unit / 32 < words; unit++)
    mask[unit / 32] |= 1u << unit % 32;
  return 0;
}
API(hipGetDevice, int* device) { return give(device, 0); }
API(hipGetDeviceCount, int* count) { return give(count, 1); }
API(hipRuntimeGetVersion, int* version) { return give(version, HIP_VERSION); }
API(hipDriverGetVersion, int* version) { return give(version, HIP_VERSION); }
NOTHING(hipInit) NOTHING(hipSetDevice) NOTHING(hipDeviceReset) NOTHING(hipDeviceSynchronize)

API(hipStreamCreate, void** stream) { return handle(stream); }
API(hipStreamCreateWithFlags, void** stream) { return handle(stream); }
API(hipEventCreate, void** event) { return handle(event); }
API(hipEventCreateWithFlags, void** event) { return handle(event); }
API(hipEventElapsedTime, float* milliseconds) { return give(milliseconds, 1); }
NOTHING(hipStreamDestroy) NOTHING(hipStreamSynchronize) NOTHING(hipStreamQuery)
NOTHING(hipStreamWaitEvent) NOTHING(hipEventRecord) NOTHING(hipEventSynchronize)
NOTHING(hipEventQuery) NOTHING(hipEventDestroy)

API(hipPeekAtLastError) { return last_error; }
API(hipGetLastError) {
  int error = last_error;
  return last_error = 0, error;
}
TEXT(hipGetErrorString) {
  if (!error) return "no error";
  return error == kInvalidValue ? "invalid argument" : "invalid configuration";
}
TEXT(hipGetErrorName) {
  if (!error) return "hipSuccess";
  return error == kInvalidValue ? "hipErrorInvalidValue" : "hipErrorInvalidConfiguration";
}
"""
