"""What is special to Composable Kernel."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Mapping, Sequence

from kernel_usage.files import write_atomically
from kernel_usage.model.compiling import Unit
from kernel_usage.worker.projects.rules import ProjectRules
from kernel_usage.worker.shortcuts.cuts import inlines_all_at_once
from kernel_usage.worker.toolchains.toolchain import Compiler

# Those of script/cmake-ck-dev.sh, which we never run: it builds inside the checkout.
_FLAGS = "-ftemplate-backtrace-limit=0 -fPIE -Wno-gnu-line-marker -fbracket-depth=1024"
# CK makes a clang-tidy target for each source, which swells build.ninja to gigabytes. Trees from
# 2025 on have an option against that; for older ones, this module is found before theirs.
_WITHOUT_TIDY_TARGETS = b"""include("${CMAKE_SOURCE_DIR}/cmake/ClangTidy.cmake")
function(clang_tidy_check)
endfunction()
"""
# The folder above the instance libraries names the objects of each, and fails if one is missing.
_STAND_IN_SCRIPT = """
if(folder MATCHES "/tensor_operation_instance/gpu/([^/]+)$")
  kernel_usage_stand_in(device_${CMAKE_MATCH_1}_instance)
endif()
"""
_TILE_ENGINE_LIST = re.compile(r"\w+_(DATATYPE|LAYOUT)")
# Under CK's flag, one FMHA unit was stopped after ten times its usual time on clang 21 and on 23.
# CK is dropping the flag: https://github.com/ROCm/rocm-libraries/issues/11183
_HANG_ON_FMHA, _HANG_ON_TILE_ENGINE = (21, 22, 23), (21, 22)
_HANG_ADVICE = (
    "Upstream clang {major} {what} under CK's "
    "-amdgpu-early-inline-all. To get round it, give `extra_flags` "
    "'-mllvm -amdgpu-early-inline-all=false', which changes the figures; or use ROCm's own "
    "compiler."
)
# The part of a source's name, the GPUs for which CK's wrappers keep it, and how to say so.
_SOURCES_FOR_SOME_GPUS = (
    ("_wmma", ("gfx11", "gfx12"), "WMMA kernels need a gfx11 or gfx12 `arch`"),
    ("_xdl", ("gfx9", "gfx11", "gfx12"), "XDL kernels need an `arch` with matrix cores"),
    ("_mx", ("gfx950",), "MX kernels need `arch` gfx950"),
)


class CkRules(ProjectRules):
    """See `ProjectRules` for what each method answers."""

    can_leave_out_folders = True
    harmless_functions = ("enable_cppcheck", "enable_clang_tidy", "clang_tidy_check")
    plain_target = "utility"

    def cache_settings(self, root: str, tree: Path, arch: str) -> dict[str, str]:
        """A developer's build, without the targets of the static checkers."""
        settings = {"CMAKE_CXX_FLAGS": _FLAGS, "BUILD_DEV": "ON", "ENABLE_CLANG_CPP_CHECKS": "OFF"}
        # rocm-cmake would spend two seconds to learn that the compiler builds for this GPU. Where
        # it does not, the compile says so, and gives no figures either way.
        if arch.isalnum():
            settings[f"COMPILER_HAS_TARGET_ID_{arch}"] = "1"
        if Path(root, "cmake/ClangTidy.cmake").exists():
            write_atomically(tree / "modules/ClangTidy.cmake", _WITHOUT_TIDY_TARGETS)
            settings["CMAKE_MODULE_PATH"] = str(tree / "modules")
        return settings

    def stand_in_script(self) -> str:
        """An empty library for each instance library that is left out."""
        return _STAND_IN_SCRIPT

    def narrowing(self, name: str, lists: Mapping[str, Sequence[str]]) -> dict[str, str]:
        """tile_engine makes thousands of targets for each type and layout, named after both."""
        words = name.split("_")
        settings = {}
        for variable, items in lists.items():
            # The name may be only the start of one, so `rcr` must not rule out `rcrr`.
            fitting = [item for item in items if any(item.startswith(w) for w in words if w)]
            if _TILE_ENGINE_LIST.fullmatch(variable) and len(fitting) == 1 and fitting[0] in words:
                settings[variable] = fitting[0]
        return settings

    def costly_folders(self, options: Mapping[str, str]) -> dict[str, str]:
        """tile_engine has three quarters of all targets, and a generator's run for each."""
        is_asked_for = options.get("BUILD_CK_TILE_ENGINE", "").upper() in ("ON", "1", "TRUE", "YES")
        remedy = "Give a `target` in it, or -D BUILD_CK_TILE_ENGINE=ON for all of it."
        return {} if is_asked_for else {"tile_engine": remedy}

    def guess_seconds(self, unit: Unit) -> float:
        """A unit of an instance library holds up to hundreds of kernels."""
        return 300.0 if "tensor_operation_instance/" in unit.name else 30.0

    def hang_risk(self, unit: Unit, flags: Sequence[str], compiler: Compiler) -> str | None:
        """Inlining everything before the optimiser runs can take it for ever."""
        if not inlines_all_at_once(flags):
            return None
        is_fmha, major = re.match(r"fmha_(fwd|bwd)_d\d", unit.short_name), compiler.major
        is_gemm = unit.name.startswith("tile_engine/ops/gemm/")
        hangs = major in (_HANG_ON_FMHA if is_fmha else _HANG_ON_TILE_ENGINE if is_gemm else ())
        advice = _HANG_ADVICE.format(major=major, what="does not finish such units")
        return advice if hangs and "AMD" not in compiler.version else None

    def slowness(self, flags: Sequence[str], compiler: Compiler) -> str | None:
        """CK Tile's GEMMs and the classic units do end under that flag, but after many minutes."""
        is_upstream = compiler.major >= _HANG_ON_FMHA[0] and "AMD" not in compiler.version
        if not is_upstream or not inlines_all_at_once(flags):
            return None
        return _HANG_ADVICE.format(major=compiler.major, what="can take many minutes for a unit")

    def gains_from_a_batch(self, unit: Unit) -> bool:
        """A unit of an instance library has up to hundreds of kernels, and takes gigabytes."""
        return "tensor_operation_instance/" not in unit.name

    def why_a_wrapper_skips(self, words: Sequence[str], arch: str) -> list[str]:
        """They drop the sources whose names do not suit the GPU."""
        return [
            need
            for part, gpus, need in _SOURCES_FOR_SOME_GPUS
            if any(part in word for word in words) and not arch.startswith(gpus)
        ]
