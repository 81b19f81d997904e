"""Seeded programs that compute the same on the processor and on the GPU, and compare the two."""

WHOLE = ("u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64")
FLOATS = ("f16", "f32", "f64")
PRELUDE = r"""
#include <hip/hip_runtime.h>
#pragma clang fp contract(off)
#define BOTH __host__ __device__ inline
using u8 = unsigned char; using u16 = unsigned short; using u32 = unsigned;
using i8 = signed char; using i16 = short; using i32 = int;
using u64 = unsigned long long; using i64 = long long;
using f16 = _Float16; using f32 = float; using f64 = double;
template <class T> using pair = T __attribute__((ext_vector_type(2)));

template <class T> BOTH T whole(u64 bits) { return T(bits); }
template <class T> BOTH T real(u64 bits) { return T(f32(i16(bits)) / f32(1 << (bits >> 16 & 15))); }
template <class T> BOTH u64 bits_of(T value) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &value, sizeof value);
  return value == value && value != 0 ? bits : value == 0;  // NaNs and zeros may differ in sign
}
template <class T> BOTH T quotient(T a, T b) { return b == 0 || b == T(-1) ? a : T(a / b); }
template <class T> BOTH T rest(T a, T b) { return b == 0 || b == T(-1) ? b : T(a % b); }
template <class T, class F> BOTH T cut(F a) { return a >= 0 && a < 127 ? T(a) : T(1); }
template <class T> BOTH T least(T a, T b) { return a < b ? a : b; }
template <class T> BOTH T most(T a, T b) { return a > b ? a : b; }
template <class T> BOTH T packed(T a, T b, T c) {
  pair<T> one{a, b}, other{c, a}, sum = one * other;
  sum += other.yx;
  return T(sum.x - sum.y);
}
__host__ __device__ __attribute__((noinline)) u64 called(u64 a, u32 depth) {
  return depth ? called(a * 3 + depth, depth - 1) ^ a >> 3 : a;
}
__device__ __constant__ const u32 kOnDevice[4] = {3, 0xdeadbeef, 77, 1u << 31};
BOTH u32 looked_up(u32 at) {
#ifdef __HIP_DEVICE_COMPILE__
  return kOnDevice[at & 3];
#else
  const u32 table[4] = {3, 0xdeadbeef, 77, 1u << 31};
  return table[at & 3];
#endif
}
"""
MAIN = r"""
constexpr int kLanes = 150;  // two waves and a part of one
template <int N> __global__ void apply(const u64* in, u64* out, u64 shared) {
  out[threadIdx.x] = function<N>(in[threadIdx.x], in[threadIdx.x + kLanes], shared + blockIdx.x);
}
u64 inputs[2 * kLanes], results[kLanes], *in, *out;
template <int N> int count_wrong() {
  u64 shared = inputs[N % kLanes];
  apply<N><<<1, kLanes>>>(in, out, shared);
  hipMemcpy(results, out, sizeof results, hipMemcpyDeviceToHost);
  int wrong = 0;
  for (int lane = 0; lane < kLanes; lane++) {
    u64 right = function<N>(inputs[lane], inputs[lane + kLanes], shared);
    if (results[lane] != right && !wrong++)
      printf("function %d, lane %d: %llx, not %llx\n", N, lane, results[lane], right);
  }
  if constexpr (N > 0) wrong += count_wrong<N - 1>();
  return wrong;
}
int main() {
  const u64 edges[] = {0, 1, ~0ull, 1ull << 63, 1u << 31, 0x7fffffff, 0x8000, 0xffffff, 64, 255};
  u64 state = SEED;
  for (u64& one : inputs) {
    state = state * 6364136223846793005 + 1442695040888963407;
    one = state >> 61 ? state ^ state >> 29 : edges[(state >> 32) % 10];
  }
  hipMalloc(&in, sizeof inputs), hipMalloc(&out, sizeof results);
  hipMemcpy(in, inputs, sizeof inputs, hipMemcpyHostToDevice);
  return count_wrong<COUNT - 1>() > 0;
}
"""
# In these, `a`, `b` and `c` have the type T of the result. None has undefined behaviour.
_ON_WHOLE = (
    *(f"u64({{a}}) {operator} u64({{b}})" for operator in "+-*&|^"),
    "u32({a}) * u32({b}) + u32({c})",
    "u64(u32({a})) * u32({b}) >> 32",
    "i64(i32({a})) * i32({b}) >> 32",
    "(u32({a}) & 0xffffff) * (u32({b}) & 0xffffff)",
    "u64({a}) << ({b} & sizeof({T}) * 8 - 1)",
    "{a} >> ({b} & sizeof({T}) * 8 - 1)",
    "u32({a}) >> {n} & {mask}",
    "(u64({a}) << {n}) + u64({b})",
    "({a} & {b}) | (~{a} & {c})",
    "quotient({a}, {b})",
    "rest({a}, {b})",
    "{a} / {divisor}",
    "most(least({a}, {b}), {c})",
    "least(least({a}, {b}), {c})",
    "__builtin_popcountll({a})",
    "__builtin_clz(u32({a}) | 1) + __builtin_ctzll(u64({b}) | 1ull << 63)",
    "__builtin_bswap32({a})",
    "__builtin_bitreverse32({a})",
    "__builtin_rotateleft32({a}, {b})",
    "__builtin_elementwise_add_sat(u32({a}), u32({b}))",
    "__builtin_elementwise_sub_sat(i32({a}), i32({b}))",
    "packed<u16>({a}, {b}, {c})",
    "looked_up({a})",
    "called({a}, {b} & 3)",
)
_ON_FLOATS = (
    *(f"{{a}} {operator} {{b}}" for operator in "+-*"),
    "f64({a}) / f64({b})",
    "f32({a}) / f32({b})",
    "-{a}",
    "__builtin_elementwise_abs({a})",
    "__builtin_fmaf({a}, {b}, {c})",
    # Of 0 and -0, either may be the least. The sum is 0 for both.
    *(f"__builtin_{name}({{a}}, {{b}}) + 0.0f" for name in ("fminf", "fmaxf", "fmin")),
    *(f"__builtin_{name}f({{a}})" for name in ("floor", "ceil", "trunc", "rint", "sqrt")),
    "__builtin_ldexpf({a}, {n} - 16)",
    "__builtin_isfinite({a}) ? {b} : {c}",
    "packed<f32>({a}, {b}, {c})",
)


def program(chance, count):
    """It prints each function that differs, and ends with 1 if there is any."""
    functions = [
        f"template <> BOTH u64 function<{n}>(u64 x, u64 y, u64 s) {{\n{_body(chance)}\n}}"
        for n in range(count)
    ]
    head = "template <int N> BOTH u64 function(u64, u64, u64);"
    main = MAIN.replace("SEED", str(chance.getrandbits(31))).replace("COUNT", str(count))
    return "\n".join([PRELUDE, head, *functions, main])


def _body(chance):
    """A third read only `s`, which is the same in all lanes, and so run on the scalar unit."""
    sources = "s" if chance.random() < 0.3 else "xys"

    def bits(depth=3):
        kind = chance.choice(WHOLE + FLOATS)
        return f"bits_of({_expression(chance, kind, depth, sources)})"

    changed = sources[0]
    statements = (
        lambda: f"{changed} ^= {bits()};",
        lambda: f"if ({bits(1)} & 1) {changed} += {bits(2)}; else s -= {bits(2)};",
        lambda: (
            f"for (u32 i = {bits(1)} & 3; i; i--) {{ {changed} += {bits(2)}; if (s & i) break; }}"
        ),
        lambda: (
            f"{{ u32 own[{(size := chance.choice([4, 16, 128]))}] = {{}}; "
            f"own[{bits(1)} % {size}] = {bits(1)}; own[1] += 5; s += own[{changed} % {size}]; }}"
        ),
    )
    lines = [make() for make in chance.choices(statements, weights=[4, 1, 1, 1], k=2)]
    return "\n".join([*lines, f"return {changed} ^ s ^ {bits()};"])


def _expression(chance, kind, depth, sources):
    def of(other=kind):
        return _expression(chance, other, depth - 1, sources)

    roll = chance.random()
    if depth == 0:
        source = f"{chance.choice(sources)} >> {chance.choice([0, 0, 8, 16, 24, 32])}"
        source = source if roll < 0.85 else chance.choice([0, 1, 7, 64, 0x1234_5678])
        return f"{'whole' if kind in WHOLE else 'real'}<{kind}>({source})"
    if roll < 0.15:
        other = chance.choice(WHOLE + FLOATS)
        if kind in WHOLE and other in FLOATS:
            return f"cut<{kind}>({of(other)})"
        return f"{kind}(f32({of(other)}))" if kind == "f16" else f"{kind}({of(other)})"
    if roll < 0.25:
        other, relation = chance.choice(WHOLE + FLOATS), chance.choice(["<", "<=", "==", "!=", ">"])
        return f"({of(other)} {relation} {of(other)} ? {of()} : {of()})"
    form = chance.choice(_ON_WHOLE if kind in WHOLE else _ON_FLOATS)
    operands = {name: of() for name in "abc" if f"{{{name}}}" in form}
    numbers = {"n": chance.randrange(32), "mask": (1 << chance.randrange(1, 20)) - 1}
    text = form.format(T=kind, divisor=chance.choice([3, 7, 10]), **numbers, **operands)
    return f"f16(f32({text}))" if kind == "f16" else f"{kind}({text})"
