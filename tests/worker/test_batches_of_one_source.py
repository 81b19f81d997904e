"""Units that share one source and differ by an `-include`, as those of CK's tile_engine do."""

import os
import re
import shutil
from typing import NamedTuple

import pytest

from batch_checks import assert_as_alone, batch_sizes, build
from batch_traps import HEADER, UNITS, own_code
from kernel_usage.model.compiling import CompileRequest, Roots, Unit
from kernel_usage.worker.batching.members import Headers
from kernel_usage.worker.toolchains.hip_stages import find_stages
from support import SAMPLE, append, write

GENERATED = """#pragma once
#include "{name}.hpp"
using DataType = {data_type};
constexpr const char* KERNEL_NAME = "kernel";
struct Selected {{
    static constexpr int number = {n};
    static const void* launch() {{ return {name}::launch<{name}::Kernel<number>>(); }}
}};
"""
TARGET = """add_library({target} OBJECT {source})
compile_for_gpu({target} {source})
target_compile_options({target} PRIVATE -include {header})
"""
USES_THE_UNIT = """
class Profiler {
  public:
    template <typename F> const char* time(F f) { return f() ? KERNEL_NAME : nullptr; }
};
int main() { return !Profiler().time([] { return Selected::launch(); }); }
"""


class Case(NamedTuple):
    source: str
    reason: str = ""  # why units cannot share it
    size: str = "8"
    shared: str = ""
    data_types: tuple = ("float",) * UNITS


CASES = {
    "plain": Case(
        "const void* reference() { return plain::launch<plain::Kernel<99, DataType>>(); }",
        size="8 + N",
    ),
    "other_types": Case(
        "__attribute__((global)) void fill(DataType* out) { *out = *out * *out; }",
        data_types=("float", "double") * 4,
    ),
    "kernel_of_the_source": Case(
        "__attribute__((global)) void fill(int* out) { *out = Selected::number; }",
        "uses `Selected` outside a host function",
    ),
    "specialisation": Case(
        "template <> struct specialisation::Size<void> { enum { value = 1 + Selected::number }; };",
        "uses `Selected` outside a host function",
        shared="template <typename> struct Size { enum { value = 8 }; };",
        size="Size<Tag>::value",
    ),
    "constant_function": Case(
        "constexpr int size() { return 1 + Selected::number; }\n"
        "__attribute__((global)) void fill(int* out) { constexpr int n = size(); *out = n; }",
        "uses `Selected` outside a host function",
    ),
    "local_type": Case(
        "inline const void* start() { struct Local { enum { value = 1 + Selected::number }; };\n"
        "return local_type::launch<local_type::Kernel<99, Local>>(); }",
        "has device code from `start`",
        shared="template <typename T> constexpr int size = T::value;\n"
        "template <> constexpr int size<void> = 8;",
        size="size<Tag>",
    ),
    "launch_by_the_source": Case(
        "const void* start() { using namespace launch_by_the_source;\n"
        "return launch<Kernel<50 + Selected::number>>(); }",
        "has kernels whose names differ in a batch",
    ),
}


def add_case(project, name, case):
    """Returns files that compile as its units do, under the names of those units."""
    folder, whole_units = project / "engine", []
    header = HEADER.format(name=name, shared=case.shared, size=case.size, extra=0)
    write(folder / f"{name}.hpp", header)
    source = write(folder / f"{name}.cpp", f'#include "{name}.hpp"\n{case.source}{USES_THE_UNIT}')
    for number, data_type in enumerate(case.data_types):
        target = f"engine_{name}_{number}"
        text = own_code(GENERATED.replace("{data_type}", data_type), name, number)
        header = write(folder / f"{target}.hpp", text)
        cmake = TARGET.format(target=target, source=source, header=header)
        append(folder / "CMakeLists.txt", cmake)
        both = f'#include "{header}"\n#include "{source}"\n'
        whole_units.append(write(folder / f"{target}.cpp", both))
    return whole_units


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    project = shutil.copytree(SAMPLE, folder / "project")
    append(project / "CMakeLists.txt", "add_subdirectory(engine)")
    write(project / "engine/CMakeLists.txt", "")
    sources = {name: add_case(project, name, case) for name, case in CASES.items()}
    home = {**os.environ, "KERNEL_USAGE_HOME": str(folder / "home")}
    built = build(project, target="engine_*", env=home)
    built.sources = sources
    built.by_unit = {
        re.search(r"engine_\w+", unit)[0] + ".cpp": kernels
        for unit, kernels in built.by_unit.items()
    }
    return built


@pytest.mark.parametrize("name", CASES)
@pytest.mark.thorough(beyond=1)
def test_each_unit_has_the_code_that_it_has_alone(name, built):
    assert_as_alone(built, built.sources[name])
    assert "other code in a batch" not in str(built.answer["warnings"])
    reasons = re.findall(rf"engine_{name}_\d.* is not batched: (.*)", built.log)
    assert bool(reasons) == bool(CASES[name].reason)
    assert all(CASES[name].reason in reason for reason in reasons), reasons


def test_units_with_other_data_types_are_in_other_batches(built):
    batches = [line for line in built.log.splitlines() if "a batch of" in line]
    assert batch_sizes("".join(line for line in batches if "other_types" in line)) == [4, 4]


def test_precompiled_headers_go_when_no_unit_needs_them(clang, tmp_path):
    source = str(write(tmp_path / "unit.cpp", ""))
    unit = Unit(
        "unit.cpp", "unit", source, str(tmp_path), "unit.o", [clang, "-nogpuinc", "-nogpulib"]
    )
    request, roots = CompileRequest(unit, "gfx942", [], None), Roots(*[str(tmp_path)] * 3)
    stages = find_stages(request, roots, is_linked=False, needs_modules=True)
    headers = Headers("struct Shared {};", "", stages, tmp_path)
    precompiled = headers.precompile_for_listing()
    assert precompiled.exists()
    del headers
    assert not precompiled.exists()
