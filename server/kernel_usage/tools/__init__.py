"""The tools. Each module here is one, and is named after it; `shared` has what several use.

A module is imported only when its tool is wanted, which keeps a small command quick.
"""

import importlib
import pkgutil

from kernel_usage.tools.shared.declaring import Tool

TOOL_NAMES = [module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg]


def load_tool(name: str) -> Tool:
    """The tool of one of `TOOL_NAMES`."""
    tool = getattr(importlib.import_module(f"{__name__}.{name}"), name, None)
    if not isinstance(tool, Tool):
        raise TypeError(f"tools/{name}.py has no @tool named {name}. Put helpers in tools/shared.")
    return tool


def all_tools() -> list[Tool]:
    """In the order in which they are shown: by group, and there the usual ones first."""
    return sorted(map(load_tool, TOOL_NAMES), key=lambda tool: tool.sort_key)
