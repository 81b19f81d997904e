"""Resource usage of GPU kernels. The names in `__all__` are public, and no module here is."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kernel_usage.faces.api import (
        Comparison,
        Kernel,
        Occupancy,
        Report,
        UsageError,
        analyze,
        compare,
        occupancy,
        read,
    )

__all__ = [
    "Comparison",
    "Kernel",
    "Occupancy",
    "Report",
    "UsageError",
    "analyze",
    "compare",
    "occupancy",
    "read",
]

if not TYPE_CHECKING:  # a type checker would take this to mean that every name exists

    def __getattr__(name):
        """Imports the functions only when one is wanted, since every command imports this file."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from kernel_usage.faces import api

        return getattr(api, name)

    def __dir__():
        return __all__
