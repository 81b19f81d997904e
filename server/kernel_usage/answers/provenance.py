"""States what a report is about: its target, GPU, compiler, revision, options and date."""

from __future__ import annotations

from typing import Any, Mapping

from kernel_usage.model.kernel import Evidence

SHORT_REVISION = 12


def provenance_of(evidence: Evidence) -> dict[str, Any]:
    """The fields of an answer's `provenance`."""
    return {
        "target": evidence.target,
        "arch": ", ".join(evidence.archs) or evidence.arch,
        "compiler": evidence.compiler,
        **vars(evidence.origin),
    }


def provenance_lines(now: Mapping[str, Any], before: Mapping[str, Any] | None = None) -> list[str]:
    """A line for each fact, with both sides where they differ, and one for all that is unknown."""
    later = _provenance_in_words(now)
    earlier = _provenance_in_words(before) if before else later
    lines = []
    for name, value in later.items():
        if earlier[name] != value:
            lines.append(f"{name}: {earlier[name] or 'unknown'} → {value or 'unknown'}")
        elif value:
            lines.append(f"{name}: {value}")
    unknown = [name for name in later if not earlier[name] and not later[name]]
    names = ", ".join(name if name.isupper() else name.lower() for name in unknown)
    return [*lines, f"Not known: {names}"] if unknown else lines


def _provenance_in_words(provenance: Mapping[str, Any]) -> dict[str, str | None]:
    revision, options, date = (provenance[name] for name in ("revision", "options", "date"))
    tree = {True: " (dirty)", False: " (clean)", None: ""}[provenance["dirty"]]
    return {
        "Target": provenance["target"],
        "GPU": provenance["arch"],
        "Compiler": provenance["compiler"],
        "Revision": revision and revision[:SHORT_REVISION] + tree,
        "Options": None if options is None else " ".join(options) or "none",
        "Date": date and date.replace("T", " ").replace("Z", " UTC"),
    }
