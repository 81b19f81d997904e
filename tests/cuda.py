"""Finds and runs the tools of NVIDIA's packages from PyPI."""

import importlib.util
import os
from pathlib import Path

from support import missing, run


def toolkit():
    package = importlib.util.find_spec("nvidia") or missing("NVIDIA's compiler")
    return max(Path(package.submodule_search_locations[0]).glob("cu[0-9]*"))


def nvidia(tool, *arguments):
    """All that the tool prints."""
    path = f"{toolkit()}/bin{os.pathsep}{os.environ['PATH']}"
    done = run(toolkit() / "bin" / tool, *arguments, env={**os.environ, "PATH": path})
    return done.stdout + done.stderr
