"""Generates units that share a header in many ways, and holds batches against plain compiles."""

import random

import pytest

from batch_checks import assert_as_alone, batch_sizes, build
from batch_traps import COUNTER, LONG_SUM, Trap, add_group, own_code
from support import append, need

SHARED = f"""
#define __constant__ __attribute__((constant))
#define BOTH __attribute__((host, device))
{COUNTER}
static __constant__ int level;
static __device__ int calls;
template <int> __constant__ int setting = 3;
static constexpr float weights[8] = {{1, 2, 3, 5, 8, 13, 21, 34}};
__device__ static float long_sum(const float* p, int count)
{{ float sum = 0; {LONG_SUM} return sum; }}
template <int N> __device__ float long_twice(const float* p) {{ return long_sum(p, N) + p[N]; }}
template <int N> __device__ __attribute__((noinline)) float apart(float x) {{ return x * N + 1; }}
template <int N> __device__ __attribute__((noinline)) float swap(float x)
{{ __shared__ float slots[N]; slots[mini_tile::lane()] = x; return slots[int(x)]; }}
template <int N> BOTH int read_level() {{ return level + N; }}
template <int N> __device__ int remembered() {{ static int value = N; return value++; }}
template <int N> __device__ __attribute__((used)) float kept(float* p) {{ return long_sum(p, N); }}
template <int> __device__ float (*pointer)(const float*, int) = long_sum;
template <int N> __global__ void inner(float* p) {{ p[N] = 1; }}
template <int N> constexpr auto address = inner<N>;
template <int N> struct Base {{ __device__ virtual float get() const {{ return N; }} }};
template <int N> __device__ float through(const Base<N>& base) {{ return base.get(); }}
template <int N> __device__ float table(int i) {{ const float own[] = {{N, 7, 9}}; return own[i]; }}
template <int N> __device__ float idle(const float* p) {{ return pointer<N>(p, N); }}
template <int N> __device__ float term(mini_tile::Arguments a);
"""
# What a kernel may add up. `N` is its unit's number, and `M` a number that all units share.
ORDINARY_TERMS = [
    "(level ? a.in[level] * a.in[2 * level] : 0)",
    "a.in[calls]",
    "a.in[setting<M>]",
    "weights[a.count]",
    "long_sum(a.in, a.count)",
    "long_twice<M>(a.in)",
    "apart<M>(a.in[1])",
    "apart<N>(a.in[2])",
    "swap<16 + M>(a.in[1])",
    "swap<64 + N>(a.in[2])",
    "remembered<M>()",
    "through(Base<M>{})",
    "table<M>(a.count)",
    "[&] { return a.in[N] * 2; }()",
    "calls++",
]
RARE_TERMS = [
    "count<N>(0)",
    "a.in[read_level<N>()]",
    "kept<N>(a.out)",
    "(pointer<M> != nullptr)",
    "sizeof(address<N>)",
    '"text"[a.count]',
]
RARE_OWN_CODE = [
    "const void* at{number}() {{ return &{name}::level; }}",
    "const void* at{number}() {{ return &{name}::calls; }}",
    "const void* at{number}() {{ return &{name}::setting<0>; }}",
    "const void* at{number}() {{ return &{name}::pointer<0>; }}",
    "template __device__ float {name}::long_twice<0>(const float*);",
    "template __device__ float {name}::apart<0>(float);",
    "template __device__ float {name}::idle<0>(const float*);",
    "static_assert({name}::count<{n} + sizeof(long)>(0) >= 0);",
]
UNITS, GROUPS = 5, 4


def add_random_group(project, name, chance):
    """One unit in each may do something rare. It is never the first, which is the witness."""
    odd, rare = chance.randrange(1, UNITS), chance.choice([None, RARE_TERMS, RARE_OWN_CODE])
    branches = []
    for number in range(UNITS):
        terms = chance.sample(ORDINARY_TERMS, 4)
        if rare is RARE_TERMS and number in (odd, UNITS - 1):
            terms.append(chance.choice(rare))
        branches.append(f"if constexpr(N == {number}) return {' + '.join(terms)};")
    body = "constexpr int M = 0 * N;" + " else ".join(branches)
    term = f"template <int N> __device__ float term(mini_tile::Arguments a) {{ {body} }}"
    sources = add_group(project, name, Trap(SHARED + term, extra="term<N>(a)"), UNITS)
    if rare is RARE_OWN_CODE:
        # Without digits, since units count as alike by those.
        append(sources[odd], own_code(chance.choice(rare).replace("0", "int{{}}"), name, odd))
    return sources


@pytest.mark.parametrize(("seed", "compiler"), [(1, "clang++-19"), (2, "clang++-22")])
@pytest.mark.thorough(beyond=1)
def test_generated_units_are_as_alone(seed, compiler, project):
    chance = random.Random(seed)
    groups = [add_random_group(project, f"group{n}", chance) for n in range(GROUPS)]
    built = build(project, compiler=need(compiler))
    assert built.answer["complete"], built.answer["warnings"]
    assert batch_sizes(built.log)
    assert "other code in a batch" not in str(built.answer["warnings"])
    for sources in groups:
        assert_as_alone(built, sources, compiler)
