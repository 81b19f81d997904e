"""No answer that an agent gets by default is over 12 kB, whatever the size of the input."""

import json

from classic import add_classic
from kernel_usage.features import TOOL_NAMES, load_tool
from kernel_usage.runs.caller import Caller
from support import add_probe, append, commit_all, edit
from synthetic import write_log

MANY_TARGETS = """foreach(n RANGE 300)
  add_library(many_${n} OBJECT probe.cpp)
  compile_for_gpu(many_${n} probe.cpp)
endforeach()"""
# Their answers have no list whose length depends on the input.
OF_A_FIXED_SIZE = {
    *("verify_repo", "resolve_container", "detect_arch", "inject_flag", "revert_flag"),
    *("occupancy", "lds_budget", "compare_compile_time", "cancel_run"),
}


def test_every_tool_on_a_large_input(project, clang, tmp_path):
    sizes = {}

    def ask(tool, **arguments):
        names = [one.name for one in load_tool(tool).parameters]
        waiting = {"wait_seconds": 600} if "wait_seconds" in names else {}
        answer = load_tool(tool).call(Caller(), arguments | waiting).as_data()
        sizes[tool] = max(sizes.get(tool, 0), len(json.dumps(answer, separators=(",", ":"))))
        return answer

    large, small = (str(write_log(tmp_path / f"{n}.log", n)) for n in (3000, 100))
    deep = "N4wide10DescriptorI" * 3 + "".join(f"N4wide9TransformILi{n}EEE" for n in range(400))
    lines = (tmp_path / "100.log").read_text().splitlines(keepends=True)[:14]
    lines[3] = lines[3].replace(lines[3].split()[4], f"_Z4convI{deep}EEEEEEEvv")
    (tmp_path / "deep.log").write_text("".join(lines))
    budget = tmp_path / "budget.toml"
    budget.write_text("[[rule]]\nmax_vgprs = 1\n")
    ask("report", source=large, arch="gfx942")
    ask("parse_log", source=large, arch="gfx942")
    ask("compare", before=small, after=large, arch="gfx942")
    ask("check_budget", source=large, arch="gfx942", budget=str(budget))
    assert ask("inspect_kernel", source=str(tmp_path / "deep.log"), arch="gfx942")["parameters"]

    place = {"repo": str(project), "local": True, "compiler": clang, "arch": "gfx942"}
    folder = add_classic(project)
    add_probe(project, "#ifndef SIZE\n#define SIZE 1\n#endif")
    append(project / "probe/CMakeLists.txt", MANY_TARGETS)
    commit_all(project)
    ask("list_targets", **place, match="*")
    ask("build", **place, target="many_*", dry_run=True)
    source = ask("analyze", **place, target="classic")["run_id"]
    values = ",".join(str(16 * n) for n in range(1, 13))
    tried = ask("try_edit", source=source, match="MPerBlock=64", vary=[f"NPerBlock={values}"])
    assert len(tried["candidates"]) == 12
    ask("try_flags", **place, target="probe", vary=[f"SIZE={values}"])
    edit(folder / "gemm.hpp", "NPerBlock / 16", "NPerBlock")
    ask("wait_run", run_id=ask("analyze", **place, target="classic", against="HEAD")["run_id"])
    ask("emulate", **place, target="tile_example_attention")
    ask("storage")
    assert sizes.keys() == set(TOOL_NAMES) - OF_A_FIXED_SIZE
    assert {tool: size for tool, size in sizes.items() if size > 12_000} == {}
