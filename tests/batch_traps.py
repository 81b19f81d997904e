"""Groups of units in which one could change another, if they were simply included into one file."""

from typing import NamedTuple

from support import append, write

UNITS = 6

# Each unit's kernel has `Size<N>::value` floats of LDS, so the figures show what the compiler saw.
HEADER = """#pragma once
#include "mini_tile/launch.hpp"
namespace {name} {{
{shared}
template <int N, typename Tag = void> struct Kernel {{
    __device__ static void run(mini_tile::Arguments a) {{
        __shared__ float tile[{size}];
        tile[mini_tile::lane()] = a.in[N];
        __builtin_amdgcn_s_barrier();
        a.out[0] = tile[a.count] + {extra};
    }}
}};
template <typename K> const void* launch() {{ return (const void*)mini_tile::kentry<64, 1, K>; }}
}}
"""
LAUNCH = "template const void* {name}::launch<{name}::Kernel<{n}>>();\n"


class Trap(NamedTuple):
    """`first` is code of the first unit alone, and `each` of every unit."""

    shared: str = ""
    size: str = "8"
    extra: str = "0"
    before_include: str = ""
    first: str = ""
    each: str = LAUNCH
    alone: int = 0  # how many of the units cannot be in a batch


LONG_SUM = "".join(f"sum = sum * p[{n}] + p[{n} * count];" for n in range(120))
# It counts its own instantiations, which no look at a unit's own code can reveal.
COUNTER = """
template <int I> struct Slot { friend constexpr auto taken(Slot); };
template <int I> struct Take { friend constexpr auto taken(Slot<I>) { return I; } };
template <int N, int I = 0> constexpr int count(long) { return sizeof(Take<I + 0 * N>) * 0 + I; }
template <int N, int I = 0, int = taken(Slot<I + 0 * N>{})>
constexpr int count(int) { return count<N, I + 1>(0); }
"""
TRAPS = {
    "aliases": Trap(
        each="using K = {name}::Kernel<{n}>;\ntemplate const void* {name}::launch<K>();\n"
    ),
    "system_header_below_aliases": Trap(
        each="using Tag = void;\n#include <stdarg.h>\nusing List = va_list;\n"
        "template const void* {name}::launch<{name}::Kernel<{n}, Tag>>();\n"
    ),
    "leaked_macro": Trap(
        first="#define OFFSET 100\n",
        each="#ifndef OFFSET\n#define OFFSET 0\n#endif\n"
        "template const void* {name}::launch<{name}::Kernel<{n} + OFFSET>>();\n",
    ),
    "macro_before_include": Trap(
        shared="#ifndef SIZE\n#define SIZE 8\n#endif",
        size="SIZE",
        before_include="#define SIZE 64\n",
        alone=1,
    ),
    "pragma": Trap(
        size="sizeof(Tag)",
        first="#pragma pack(1)\n",
        each="struct Pair{number} {{ char c; double d; }};\n"
        "template const void* {name}::launch<{name}::Kernel<{n}, Pair{number}>>();\n",
        alone=1,
    ),
    "specialisation": Trap(
        shared="template <typename> struct Size { static constexpr int value = 8; };",
        size="Size<Tag>::value",
        first="template <> struct {name}::Size<void> {{ static constexpr int value = 64; }};\n",
        alone=1,
    ),
    "overload": Trap(
        shared="template <int> struct Key {};\n"
        "template <typename T> constexpr int size(T) { return 8; }",
        size="size(Key<N>{})",
        first="namespace {name} {{\n"
        "template <int N> constexpr int size(Key<N>) {{ return 64; }} }}\n",
        alone=1,
    ),
    "anonymous_names": Trap(
        size="Tag::value",
        each="namespace {{ struct Own {{ static constexpr int value = 8 + {n}; }}; }}\n"
        "const void* use{number}() {{ return {name}::launch<{name}::Kernel<0, Own>>(); }}\n",
        alone=UNITS,
    ),
    "static_names": Trap(
        each="#pragma clang diagnostic push\nstatic constexpr int n = {n};\n"
        "template const void* {name}::launch<{name}::Kernel<n>>();\n"
    ),
    # Too long to be inlined into several callers, but always inlined into its only one.
    "inlining": Trap(
        shared="__device__ static float sum_of(const float* p, int count)\n"
        f"{{ float sum = 0; {LONG_SUM} return sum; }}",
        extra="sum_of(a.in, a.count)",
    ),
    # LDS of a function that several kernels call is placed for the module as a whole.
    "lds_layout": Trap(
        shared="template <int N> __device__ __attribute__((noinline)) float swap(float x) {"
        "__shared__ float slots[N]; slots[mini_tile::lane()] = x; return slots[int(x)]; }",
        extra="(N % 2 ? swap<64>(a.in[1]) : swap<256>(a.in[1])) + swap<16>(a.in[2])",
    ),
    "same_kernel": Trap(
        each=LAUNCH
        + "const void* common{number}() {{ return {name}::launch<{name}::Kernel<99>>(); }}\n"
    ),
    "no_kernel": Trap(each="#if {number} % 2\n" + LAUNCH + "#endif\n"),
    # In the rest, the first unit is the witness, and is the same either way.
    # A variable that the host never names is folded to its first value.
    "host_takes_an_address": Trap(
        shared="static __attribute__((constant)) int level;",
        extra="(N && level ? a.in[level] * a.in[2 * level] : 0)",
        first="const void* address() {{ return &{name}::level; }}\n",
        alone=UNITS - 1,
    ),
    "address_taken_for_host_and_device": Trap(
        shared="static __attribute__((constant)) int level;\n"
        "template <int N> __attribute__((host, device)) int read() { return level + N; }\n"
        "template <int N> __device__ int get()"
        "{ if constexpr(N == 0) return read<N>(); else return level; }",
        extra="a.in[get<N>()]",
        alone=UNITS,
    ),
    # A function whose address is taken stays, so it is not inlined into its only caller.
    "function_pointer": Trap(
        shared="__device__ static float sum_of(const float* p, int count)\n"
        f"{{ float sum = 0; {LONG_SUM} return sum; }}\n"
        "template <int> __device__ float (*pointer)(const float*, int) = sum_of;",
        extra="sum_of(a.in, a.count)",
        first="const void* address() {{ return &{name}::pointer<0>; }}\n",
        alone=UNITS,
    ),
    "counter": Trap(
        shared=COUNTER + "template <int N> constexpr int late()"
        "{ if constexpr(N == 0) return 0; else return count<N>(0); }",
        size="8 + late<N>()",
        alone=UNITS,
    ),
    "idle_counter_and_ordinary_friends": Trap(
        shared=COUNTER + "template <int N> struct Pair { int a = N;"
        " friend constexpr int first(const Pair& p) { return p.a; }"
        " friend __device__ int plain(Slot<N>) { return 1; } };\n"
        "struct Plain { friend constexpr int size(Slot<-1>) { return 1; } };",
        size="8 + first(Pair<N>{})",
    ),
    "kernel_in_a_kernel": Trap(
        shared="template <int N> __global__ void inner(float* p) { p[N] = 1; }\n"
        "template <int N> constexpr bool names_inner() { return N && (inner<N>, true); }\n"
        "template <int N> constexpr int size()"
        "{ if constexpr(N == 0) return 8; else return 8 + names_inner<N>(); }",
        size="size<N>()",
        alone=UNITS,
    ),
}


def own_code(text, name, number):
    """`{n}` is the number without digits, because units count as alike by their digits."""
    return text.format(name=name, number=number, n=f'(sizeof("{"." * number}") - 1)')


def add_group(project, name, trap, units=UNITS):
    """Adds the trap's header and units to the target `traps`, and returns the sources."""
    folder = project / "traps"
    if not folder.exists():
        cmake = "file(GLOB sources *.cpp)\nadd_library(traps OBJECT ${sources})\n"
        write(folder / "CMakeLists.txt", cmake + "compile_for_gpu(traps ${sources})\n")
        append(project / "CMakeLists.txt", "add_subdirectory(traps)")
    header = HEADER.format(name=name, shared=trap.shared, size=trap.size, extra=trap.extra)
    write(folder / f"{name}.hpp", header)
    sources = []
    for number in range(units):
        start, first = ("", "") if number else (trap.before_include, trap.first)
        own = own_code(first + trap.each, name, number)
        text = f'{start}#include "{name}.hpp"\n{own}'
        sources.append(write(folder / f"{name}_{number:02}.cpp", text))
    return sources
