"""Small projects with the traps of real ones, edits of every kind, and their plain compile."""

import random
import re
import subprocess
from dataclasses import dataclass

from support import FLAG, compiler_says, write

FLAGS = "-x hip --offload-arch=gfx942 -nogpulib -nogpuinc -O3 -std=c++17"
TRAPS = ("shared_lds", "call", "counter", "whole_list", "link", "lto")
# Each target's source, and the value of WIDTH in it.
TARGETS = {"rows": ("rows.cpp", 1), "wide": ("rows.cpp", 2), "other": ("other.cpp", 1)}

POLICY = """#pragma once
template <int Rows> struct Tile {};
template <class T> struct Policy {
#ifdef DEFINED_LATER
  static constexpr int columns = 64;
#else
  static constexpr int columns = 4;
#endif
  static constexpr int live = 8;
};
template <class T> constexpr int extra(T) { return 0; }
"""
KERNEL = """#pragma once
#define DEFINED_LATER 1
#define GPU __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void*, dim3, dim3, void**, unsigned long, void*);
@HELPERS@
template <int Id, int Rows, bool Reads> struct Grid {
  using P = Policy<Tile<Rows>>;
  static constexpr int live = (P::live + extra(Tile<Rows>{})) * WIDTH@MORE_LIVE@;
  GPU __attribute__((always_inline)) static void run(float* out, int n) {
    __attribute__((shared)) float tile[Rows * P::columns];
    const int x = __builtin_amdgcn_workitem_id_x();
    float kept[live];
#pragma unroll
    for (int i = 0; i < live; i++) kept[i] = out[i * 64 + x];
    for (int round = 0; round < n; round++) {
      tile[x] = kept[0];
      __builtin_amdgcn_s_barrier();
#pragma unroll
      for (int i = 0; i < live; i++) kept[i] = kept[i] * kept[(i + 1) % live] + tile[x ^ 1];
    }
    @USE@
#pragma unroll
    for (int i = 0; i < live; i++) out[i * 64 + x] = kept[i]; // the result
  }
};
template <class G> __attribute__((global)) __attribute__((amdgpu_waves_per_eu(8)))
void entry(float* out, int n) {
  G::run(out, n);
}
template <int Id, int Rows, bool Reads> struct Device {
  static void add(void** to) { *to = (void*)entry<Grid<Id, Rows, Reads>>; }
};
template <class... Devices> struct List {
  static constexpr int size = sizeof...(Devices);
  static void add(void** to) { (Devices::add(to++), ...); }
};
"""
# For each trap: what the header declares, what a kernel does, and what adds to its registers.
PARTS = {
    "shared_lds": (
        "static GPU inline __attribute__((always_inline)) float* stage() {\n"
        "  __attribute__((shared)) float shared[4096]; return (float*)shared; }",
        "stage()[x] = kept[1]; if (Reads) kept[2] = stage()[n];",
        "",
    ),
    "call": (
        "static GPU __attribute__((noinline)) float scale(int n) { return 1.f / n; }",
        "kept[3] *= scale(Rows);",
        "",
    ),
    "counter": (
        "template <int N> struct Flag { friend auto is_set(Flag); };\n"
        "template <int N> struct Set { friend auto is_set(Flag<N>) {} static const int n = N; };\n"
        "template <class T, int N = 0, class = decltype(is_set(Flag<N>{}))>\n"
        "constexpr int count(int);\n"
        "template <class T, int N = 0> constexpr int count(long) { return Set<N>::n; }\n"
        "template <class T, int N, class> constexpr int count(int) { return count<T, N + 1>(0); }",
        "",
        " + count<Grid>(0)",
    ),
    "whole_list": (
        "template <class T> struct Crowd;",
        "",
        " + Crowd<Grid>::size",
    ),
}


@dataclass
class Project:
    root: object
    traps: set
    rows: list  # the Rows of each row; the first is the one that is tried

    @property
    def flags(self):
        return FLAGS + " -foffload-lto -flto-partitions=1" * ("lto" in self.traps)


def make_project(root, traps, seed):
    chance = random.Random(seed)
    project = Project(root, set(traps), chance.sample([64, 96, 128, 160, 192, 256], 4))
    parts = [PARTS[trap] for trap in sorted(traps) if trap in PARTS]
    kernel = KERNEL
    for mark, texts in zip(
        ("@HELPERS@", "@USE@", "@MORE_LIVE@"), zip(("", "", ""), *parts, strict=True), strict=True
    ):
        kernel = kernel.replace(mark, ("" if "LIVE" in mark else "\n").join(texts))
    folder = "linked" if "link" in traps else "include"
    write(root / "include/policy.hpp", POLICY)
    write(root / "include/kernel.hpp", kernel)
    for number in range(100):  # a unit with few headers is too quick for a precompiled one
        write(root / f"include/part{number}.hpp", f"#pragma once\nstruct Part{number};\n")
    if "link" in traps:
        (root / folder).symlink_to("include" if seed % 2 else root / "include")
    names = [*(f"part{number}" for number in range(100)), "policy", "kernel"]
    write(root / "all.hpp", "".join(f'#include "{folder}/{name}.hpp"\n' for name in names))
    rows = [f"  Device<{n}, {size}, {str(n == 2).lower()}>" for n, size in enumerate(project.rows)]
    rows.append(rows.pop(0))  # it comes last, so that a counter has counted the others
    crowd = "template <class T> struct Crowd { static constexpr int size = Instances::size; };\n"
    write(
        root / "list.hpp",
        '#include "all.hpp"\n// more\nusing Instances = List<\n{}>;\n'.format(",\n".join(rows))
        + crowd * ("whole_list" in traps),
    )
    write(
        root / "rows.cpp",
        '#include "list.hpp"\nvoid list_rows(void** to) { Instances::add(to); }\n',
    )
    other = "template <class T> struct Crowd { static constexpr int size = 0; };\n"
    write(
        root / "other.cpp",
        f'#include "all.hpp"\n{other}void add(void** to) {{ Device<9, 32, true>::add(to); }}\n',
    )
    lines = ["cmake_minimum_required(VERSION 3.21)", "project(rows CXX)"]
    lines.append(f'set(CMAKE_CXX_FLAGS "{project.flags}")')
    for name, (source, width) in TARGETS.items():
        lines.append(f"add_library({name} OBJECT {source})")
        lines.append(f"target_compile_definitions({name} PRIVATE WIDTH={width})")
    write(root / "CMakeLists.txt", "\n".join([*lines, ""]))
    return project


def edits_of(project, seed):
    """The arguments of try_edit for each kind of edit."""
    chance, own, neighbour = random.Random(seed), project.rows[0], project.rows[1]
    many = chance.choice([72, 80, 96])  # more registers than eight waves have

    def replace(file, old, new):
        return {"replace": [{"file": file, "old": old, "new": new}]}

    def policy(rows):
        return f"template <> struct Policy<Tile<{rows}>> {{ {members} }};"

    members = f"static constexpr int columns = 8, live = {many};"
    partial = f"template <int N> struct Policy<Tile<N>> {{ {members} }};"
    return {
        "a value": {"set": [f"Rows={chance.choice([32, 48, 512])}"]},
        "a row's text": replace("list.hpp", f"<0, {own}, false>", f"<0, {own * 2}, true>"),
        "another row": replace("list.hpp", f"<2, {project.rows[2]}, true>", "<2, 16, false>"),
        "a specialisation": replace("list.hpp", "// more", policy(own)),
        "a partial specialisation": replace("list.hpp", "// more", partial),
        "an overload": replace(
            "list.hpp", "// more", f"constexpr int extra(Tile<{own}>) {{ return {many}; }}"
        ),
        "a header": replace("include/policy.hpp", "live = 8", f"live = {chance.choice([6, 12])}"),
        "a comment": replace("include/policy.hpp", "#pragma once", "#pragma once // a comment"),
        "spills in a neighbour": replace("list.hpp", "// more", policy(neighbour)),
        "spills in another target": replace("include/policy.hpp", "live = 8", "live = 40"),
        "a broken neighbour": replace(
            "include/kernel.hpp", "  using P =", '  static_assert(Id != 1, "");\n  using P ='
        ),
        "a broken unit": replace(
            "include/kernel.hpp", "  using P =", '  static_assert(Id != 9, "");\n  using P ='
        ),
        "no stores": replace("include/kernel.hpp", "out[i * 64 + x] = kept[i]; // the result", ";"),
        "a CMake file": replace("CMakeLists.txt", "rows PRIVATE WIDTH=1", "rows PRIVATE WIDTH=3"),
    }


def compile_plainly(project, root, clang):
    """For each target, its kernels' figures by their Id. None for one that does not compile."""
    widths = re.findall(r"WIDTH=(\d)", (root / "CMakeLists.txt").read_text())
    found = {}
    for (name, (source, _)), width in zip(TARGETS.items(), widths, strict=True):
        stop = ["-c"] if "lto" in project.traps else ["--cuda-device-only", "-S"]
        command = [clang, *project.flags.split(), f"-DWIDTH={width}", FLAG, *stop, source]
        done = subprocess.run(
            [*command, "-o", root.parent / "plain.out"],
            cwd=root,
            capture_output=True,
            text=True,
            check=False,
        )
        kernels = {} if done.returncode else compiler_says(done.stdout + done.stderr)
        found[name] = {
            int(re.search(r"GridILi(\d)", s)[1]): one for s, one in kernels.items()
        } or None
    return found
