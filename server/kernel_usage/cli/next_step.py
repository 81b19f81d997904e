"""The one command that a person is most likely to want after an answer."""

from collections.abc import Mapping
from typing import Any

from kernel_usage.tools.shared.paging import Call

_READING_OPTIONS = ("arch", "container", "compiler")


def next_step(answer: Mapping[str, Any], arguments: Mapping[str, Any]) -> Call | None:
    """`arguments` are those of the command that gave the answer."""
    if surveyed := answer.get("surveyed"):
        options = {"match": surveyed[0], "source_lines": True}
        reading = {name: arguments.get(name) for name in _READING_OPTIONS}
        source = arguments.get("source")
        return Call("inspect_kernel", {"source": source}, options | reading) if source else None
    is_of_a_run = "run_id" in answer and "kernel" not in answer
    source = answer["run_id"] if is_of_a_run else arguments.get("source", arguments.get("after"))
    if source in (None, "-"):
        return None
    if answer.get("detached"):
        return Call("wait_run", {"run_id": source}, {})
    reading = {} if is_of_a_run else {name: arguments.get(name) for name in _READING_OPTIONS}
    if "kernel" in answer:
        return _after_inspection(answer, source, reading)
    if label := _kernel_to_inspect(answer):
        # A baseline can be compiled again as it was, which the checkout of another run cannot.
        against = answer.get("baseline_run_id") if _has_changed(answer, label) else None
        options = {"match": label, "against": against, **reading}
        return Call("inspect_kernel", {"source": source}, options)
    if is_of_a_run and answer.get("counts", {}).get("kernels") and "findings" not in answer:
        return Call("report", {"source": source}, {})
    return None


def _kernel_to_inspect(answer: Mapping[str, Any]) -> str | None:
    """That of the gravest finding, or else the first that is listed."""
    if answer.get("findings"):
        return str(answer["findings"][0]["worst"])
    changes = answer.get("comparison", answer).get("changes", [])
    rows = answer.get("kernels") or [row for row in changes if row["status"] != "removed"]
    return rows[0]["label"] if rows else None


def _has_changed(answer: Mapping[str, Any], label: str) -> bool:
    changes = answer.get("comparison", {}).get("changes", [])
    return any(row["label"] == label and row["status"] != "added" for row in changes)


def _after_inspection(
    answer: Mapping[str, Any], source: str, reading: dict[str, Any]
) -> Call | None:
    if "instructions" not in answer or "excerpt" in answer:
        return None
    options = {"match": answer["kernel"]["label"], **reading}
    has_spills = answer["spills"].get("stores") or answer["spills"].get("loads")
    if "pressure" in answer and source.startswith("run-") and "spill_lines" not in answer:
        return Call("inspect_kernel", {"source": source}, {**options, "source_lines": True})
    where = "spills" if has_spills else "loop"
    return Call("inspect_kernel", {"source": source}, {**options, "excerpt": where})
