"""A kernel's template parameters, for people to read."""

from collections import defaultdict
from collections.abc import Mapping

from kernel_usage.render.document import Document, Heading, Listing

_WIDTH = 96


def parameter_section(parameters: Mapping[str, str]) -> Document:
    """Each template's parameters together. Positions alone say no more than the name does."""
    if all(name.endswith("]") for name in parameters):
        return []
    settings = defaultdict(list)
    for path, value in parameters.items():
        owner, _, name = path.rpartition(".")
        settings[owner].append(f"{name}={value}")
    lines = []
    for owner, own in settings.items():
        lines += [owner, " "] if owner else [" "]
        for setting in own:
            if lines[-1].strip() and len(lines[-1]) + len(setting) >= _WIDTH:
                lines.append(" ")
            lines[-1] += f" {setting}"
    return [Heading("Parameters"), Listing("\n".join(lines))]
