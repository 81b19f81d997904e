"""Makes an answer fit to be sent to others."""

from functools import lru_cache
from typing import Any

from kernel_usage.answers.answer import Model
from kernel_usage.model.privacy import with_relative_paths

# These hold code, in which a slash divides.
_CODE = ("patch", "generated_patch", "excerpt", "diff", "text", "kernel", "name", "name_tree")


def make_paths_relative(answer: Model) -> None:
    """Changes every text of the answer, however deeply it is nested."""
    relative = lru_cache(maxsize=1 << 12)(with_relative_paths)

    def changed(value: Any) -> Any:
        if isinstance(value, str):
            return relative(value) if "/" in value else value
        if isinstance(value, list):
            return [*map(changed, value)]
        fields = vars(value) if isinstance(value, Model) else value
        for name, inner in fields.items() if isinstance(fields, dict) else ():
            is_code = name in _CODE and not isinstance(inner, dict)
            if not is_code and isinstance(inner, str | list | dict | Model):
                fields[name] = changed(inner)
        return value

    changed(answer)
