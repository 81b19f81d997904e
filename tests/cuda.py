"""Where NVIDIA's packages from PyPI put their tools."""

import importlib.util
from pathlib import Path

from support import missing


def toolkit():
    package = importlib.util.find_spec("nvidia") or missing("NVIDIA's compiler")
    return max(Path(package.submodule_search_locations[0]).glob("cu[0-9]*"))
