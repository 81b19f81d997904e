// Instructions that no expression of one lane makes. Expected values follow the CDNA guides.
#include <hip/hip_runtime.h>

template <class T, int N> using vector = T __attribute__((ext_vector_type(N)));
template <class T> T* shared_array(int count) {
  T* pointer;
  hipMallocManaged(&pointer, count * sizeof(T));
  return pointer;
}
int wrong;
void expect(const char* name, int place, double found, double right) {
  if (found != right && wrong++ < 10) printf("%s at %d: %g, not %g\n", name, place, found, right);
}

// Small whole numbers, which every format holds exactly.
__host__ __device__ int a_at(int i, int k) { return (i * 3 + k * 5) % 7 - 3; }
__host__ __device__ int b_at(int k, int j) { return (k * 2 + j * 7 + k * j) % 5 - 2; }
struct bfloat {
  unsigned short bits;
  __device__ bfloat(int n = 0) : bits(__builtin_bit_cast(unsigned, float(n)) >> 16) {}
};
#if defined(__gfx942__) || defined(__gfx950__)
struct fp8 {
  char bits;
  __device__ fp8(int n = 0) : bits(__builtin_amdgcn_cvt_pk_fp8_f32(n, 0, 0, false)) {}
};
struct bf8 {
  char bits;
  __device__ bf8(int n = 0) : bits(__builtin_amdgcn_cvt_pk_bf8_f32(n, 0, 0, false)) {}
};
#endif

template <int Side, int Depth, class A, class B, class Packed, class Sum, class Multiply>
__device__ void multiply(float* out, Multiply instruction) {
  constexpr int items = Side * Depth / 64, results = Side * Side / 64;
  constexpr int together = sizeof(Sum) == 8 ? 1 : 4;
  const int own = threadIdx.x % Side, group = threadIdx.x / Side;
  A a[items];
  B b[items];
  for (int n = 0; n < items; n++) a[n] = a_at(own, group * items + n), b[n] = b_at(group * items + n, own);
  vector<Sum, results> sums = 1;
  sums = instruction(__builtin_bit_cast(Packed, a), __builtin_bit_cast(Packed, b), sums);
  for (int n = 0; n < results; n++)
    out[((n / together * (64 / Side) + group) * together + n % together) * Side + own] = sums[n];
  out[1024] = Side, out[1025] = Depth;
}
#define MATRIX(name, side, depth, A, B, Packed, Sum, ...) \
  multiply<side, depth, A, B, Packed, Sum>(out, [](auto a, auto b, auto c) { \
    return __builtin_amdgcn_mfma_##name(a, b, c, 0, 0, 0 __VA_OPT__(,) __VA_ARGS__); });
using half = _Float16;
using half4 = vector<half, 4>; using half8 = vector<half, 8>; using short4v = vector<short, 4>;
using int4v = vector<int, 4>; using int8v = vector<int, 8>; using bfloat8 = vector<__bf16, 8>;
constexpr int kMatrices = 14;

template <int N> __global__ void matrix(float* out) {
  out[1024] = 0;
  if constexpr (N == 0) MATRIX(f32_32x32x8f16, 32, 8, half, half, half4, float)
  if constexpr (N == 1) MATRIX(f32_16x16x16f16, 16, 16, half, half, half4, float)
  if constexpr (N == 2) MATRIX(f32_32x32x2f32, 32, 2, float, float, float, float)
  if constexpr (N == 3) MATRIX(f32_16x16x4f32, 16, 4, float, float, float, float)
  if constexpr (N == 4) MATRIX(f64_16x16x4f64, 16, 4, double, double, double, double)
  if constexpr (N == 5) MATRIX(f32_32x32x8bf16_1k, 32, 8, bfloat, bfloat, short4v, float)
#if defined(__gfx90a__)
  if constexpr (N == 6) MATRIX(i32_32x32x8i8, 32, 8, char, char, int, int)
  if constexpr (N == 7) MATRIX(i32_16x16x16i8, 16, 16, char, char, int, int)
#elif defined(__gfx942__) || defined(__gfx950__)
  if constexpr (N == 6) MATRIX(i32_32x32x16_i8, 32, 16, char, char, long, int)
  if constexpr (N == 7) MATRIX(f32_16x16x32_fp8_fp8, 16, 32, fp8, fp8, long, float)
  if constexpr (N == 8) MATRIX(f32_32x32x16_bf8_fp8, 32, 16, bf8, fp8, long, float)
#endif
#if defined(__gfx950__)
  if constexpr (N == 9) MATRIX(f32_16x16x32_f16, 16, 32, half, half, half8, float)
  if constexpr (N == 10) MATRIX(f32_32x32x16_bf16, 32, 16, bfloat, bfloat, bfloat8, float)
  if constexpr (N == 11) MATRIX(i32_16x16x64_i8, 16, 64, char, char, int4v, int)
  if constexpr (N == 12) MATRIX(scale_f32_16x16x128_f8f6f4, 16, 128, fp8, fp8, int8v, float, 128, 0, 126)
  if constexpr (N == 13) MATRIX(scale_f32_32x32x64_f8f6f4, 32, 64, fp8, fp8, int8v, float, 127, 0, 127)
#endif
}

template <int N> void check_matrices(float* out) {
  matrix<N><<<1, 64>>>(out);
  for (int side = out[1024], place = 0; place < side * side; place++) {
    int right = 1;
    for (int k = 0; k < out[1025]; k++) right += a_at(place / side, k) * b_at(k, place % side);
    expect("matrix", N, out[place], right);
  }
  if constexpr (N + 1 < kMatrices) check_matrices<N + 1>(out);
}

// Each row: what the GPU does with `own`, and the lane whose value `lane` then has, or -1.
#define DPP(control, rows, banks) __builtin_amdgcn_update_dpp(-1, own, control, rows, banks, false)
#define SHUFFLES(ROW) \
  ROW(DPP(0x1b, 15, 15), lane ^ 3) \
  ROW(DPP(0x102, 15, 15), lane % 16 < 14 ? lane + 2 : -1) \
  ROW(DPP(0x113, 15, 5), lane % 16 >= 3 && lane / 4 % 2 == 0 ? lane - 3 : -1) \
  ROW(DPP(0x125, 15, 15), lane / 16 * 16 + (lane + 11) % 16) \
  ROW(DPP(0x138, 15, 15), lane - 1) \
  ROW(DPP(0x134, 15, 15), (lane + 1) % 64) \
  ROW(DPP(0x140, 15, 15), lane / 16 * 16 + 15 - lane % 16) \
  ROW(DPP(0x141, 15, 15), lane / 8 * 8 + 7 - lane % 8) \
  ROW(DPP(0x142, 10, 15), lane / 16 % 2 ? lane / 16 * 16 - 1 : -1) \
  ROW(DPP(0x143, 12, 15), lane >= 32 ? 31 : -1) \
  ROW(DPP(0x153, 15, 15), lane / 16 * 16 + 3) \
  ROW(__shfl_xor(own, 9), lane ^ 9) \
  ROW(__shfl_down(own, 5, 32), lane % 32 < 27 ? lane + 5 : lane) \
  ROW(__builtin_amdgcn_ds_permute((lane + 7) * 4, own), (lane + 57) % 64) \
  ROW(__builtin_amdgcn_ds_swizzle(own, 0x101f), lane ^ 4) \
  ROW(__builtin_amdgcn_ds_swizzle(own, 0x80b1), lane ^ 1) \
  ROW(__builtin_amdgcn_readlane(own, 37), 37) \
  ROW(lane > 20 ? __builtin_amdgcn_readfirstlane(own) : -1, lane > 20 ? 21 : -1) \
  ROW(int(__popcll(__ballot(own % 3 == 0))), 22)

__global__ void shuffle(const int* in, int* out) {
  const int lane = threadIdx.x, own = in[lane];
#define ON_THE_GPU(value, source) out[lane] = value, out += 64;
  SHUFFLES(ON_THE_GPU)
}

__global__ void count(const int* in, int* out, float* sum) {
  __shared__ int bins[8];
  if (threadIdx.x < 8) bins[threadIdx.x] = 0;
  __syncthreads();
  const int own = in[threadIdx.x % 64];
  atomicAdd(&bins[own % 8], own);
  __syncthreads();
  if (threadIdx.x < 8) atomicAdd(&out[threadIdx.x], bins[threadIdx.x]);
  atomicMax(&out[8], own - 70), atomicMin(&out[9], own - 70), atomicOr(&out[10], own);
  out[16 + atomicAdd(&out[11], 1)] = 1;
  atomicAdd(sum, 0.5f);
}

// CK lets the last tile run past the end, and counts on zeros from there.
__global__ void past_the_end(int* data, int* out) {
#ifdef __HIP_DEVICE_COMPILE__
  auto buffer = __builtin_amdgcn_make_buffer_rsrc(data, 0, 40 * 4, 0x20000);
  out[threadIdx.x] = __builtin_amdgcn_raw_buffer_load_b32(buffer, threadIdx.x * 4, 0, 0);
  __builtin_amdgcn_raw_buffer_store_b32(7, buffer, threadIdx.x * 4, 0, 0);
#endif
}

__device__ __attribute__((noinline)) int through_flat(const int* pointer) { return *pointer; }
__device__ int variable = 5;
__global__ void spaces(const int* in, int* out) {
  extern __shared__ int dynamic[];
  int own[3] = {in[1], in[2], in[3]};
  dynamic[threadIdx.x] = 100;
  const int* const pointers[] = {&dynamic[threadIdx.x], &own[threadIdx.x % 3], &variable};
  out[threadIdx.x] = through_flat(pointers[threadIdx.x % 3]);
}

int main() {
  float* reals = shared_array<float>(1026);
  int *in = shared_array<int>(64), *out = shared_array<int>(64 * 32);
  for (int lane = 0; lane < 64; lane++) in[lane] = lane;
  check_matrices<0>(reals);

  shuffle<<<1, 64>>>(in, out);
  int* row = out;
#define ON_THE_PROCESSOR(value, source) \
  for (int lane = 0; lane < 64; lane++) expect(#value, lane, *row++, source);
  SHUFFLES(ON_THE_PROCESSOR)

  memset(out, 0, 64 * 32 * 4), out[8] = -100, reals[0] = 0;
  count<<<3, 128>>>(in, out, reals);
  for (int bin = 0; bin < 8; bin++) expect("bins", bin, out[bin], 6 * (8 * bin + 224));
  const int totals[] = {-7, -70, 63, 384};
  for (int n = 0; n < 4; n++) expect("atomics", n, out[8 + n], totals[n]);
  for (int n = 0; n < 384; n++) expect("tickets", n, out[16 + n], 1);
  expect("sum", 0, reals[0], 192);

  int nine = 9;
  hipMemcpyToSymbol(variable, &nine, sizeof nine);
  spaces<<<1, 64, 256>>>(in, out);
  for (int n = 0; n < 64; n++) expect("flat", n, out[n], n % 3 == 0 ? 100 : n % 3 == 1 ? 2 : 9);

  past_the_end<<<1, 64>>>(in, out);
  for (int n = 0; n < 64; n++) expect("loads", n, out[n], n < 40 ? n : 0);
  for (int n = 0; n < 64; n++) expect("stores", n, in[n], n < 40 ? 7 : n);
  return wrong > 0;
}
