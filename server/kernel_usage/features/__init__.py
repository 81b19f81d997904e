"""A folder for each feature, with its tools, their answers, its analysis and its rendering.

The modules beside the folders are what all features use. A tool is imported only when it is
wanted, which keeps a small command quick.
"""

import importlib
from typing import cast

from kernel_usage.features.declaring import Tool

# The module of each tool, in the order in which they are shown.
_MODULES = {
    "analyze": "analyze.analyze",
    "list_targets": "analyze.list_targets",
    "report": "report.report",
    "inspect_kernel": "inspect.inspect_kernel",
    "try_edit": "trials.try_edit",
    "emulate": "emulate.emulate",
    "compare": "compare.compare",
    "check_budget": "budget.check_budget",
    "try_flags": "trials.try_flags",
    "compare_compile_time": "compare.compile_time",
    "occupancy": "occupancy.occupancy",
    "lds_budget": "occupancy.lds_budget",
    "wait_run": "runs.wait_or_cancel",
    "cancel_run": "runs.wait_or_cancel",
    "storage": "runs.storage",
    "resolve_container": "setup.resolve_container",
    "verify_repo": "setup.checks",
    "detect_arch": "setup.checks",
    "inject_flag": "setup.remark_flag",
    "build": "analyze.analyze",
    "parse_log": "report.parse_log",
    "revert_flag": "setup.remark_flag",
}
TOOL_NAMES = list(_MODULES)


def load_tool(name: str) -> Tool:
    return cast(Tool, getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name))


def all_tools() -> list[Tool]:
    """In the order in which they are shown."""
    return list(map(load_tool, TOOL_NAMES))
