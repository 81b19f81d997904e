"""Lays out any answer as a document: the conclusion, the warnings, then a section for each part."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from kernel_usage.model.kernel import FIGURES, HAZARD_FIGURES
from kernel_usage.model.words import plural
from kernel_usage.render.candidates import candidate_table
from kernel_usage.render.document import Document, Heading, Listing, Paragraph, Table, cell_text
from kernel_usage.render.parameters import parameter_section
from kernel_usage.render.plans import plan_section
from kernel_usage.render.provenance import provenance_lines
from kernel_usage.render.report_files import kernel_table, occupancy_tables
from kernel_usage.render.runs import run_table
from kernel_usage.render.side_by_side import side_by_side
from kernel_usage.render.source_lines import SOURCE_LINE_SECTIONS, advice_section

Answer = Mapping[str, Any]

_HEADINGS = {**FIGURES["amd"], **FIGURES["nvidia"], **HAZARD_FIGURES}
_FOCUS_FIGURES = {
    "vgpr_spill": ["vgpr_spill", "scratch_size"],
    "sgpr_spill": ["sgpr_spill", "total_sgprs"],
    "scratch": ["scratch_size", "vgpr_spill"],
    "occupancy": [],
    "lds": ["lds_size"],
    "registers": ["total_sgprs", "vgpr_spill"],
    "dynamic_stack": ["dynamic_stack", "scratch_size"],
}
# These fields are told by the summary, by a section, or by the footer.
_SHOWN_ELSEWHERE = {
    *("summary", "warnings", "errors", "status", "progress", "more", "left_out", "verdict"),
    *("run_id", "baseline_run_id", "place", "compiler", "slowest_units", "code", "controls"),
    *("format", "complete", "subset", "sample", "target", "arch", "focus", "total", "vgpr_buckets"),
    *("meeting", "undecided", "sort", "changed", "gpus"),
    *("name_tree", "notes", "instructions", "matrix_shapes", "code_bytes"),
    *("spills", "spills_in_loops", "restored"),
    *("before_seconds", "after_seconds", "median_change_percent", "p_value", "significant"),
    *("root", "is_ck", "source", "container", "container_path", "suggested_image"),
    *("occupancy", "limiters", "to_cut", "blocks_per_sm", "warps_per_sm", "percent"),
    *("fits", "footprint", "budget", "capacity", "updated", "detached", "shard"),
    *("provenance", "provenance_before"),
}
# A report is read for its kernels, so it gives these only when asked.
_BOOKKEEPING = ("units", "seconds", "log", "markdown", "csv", "read_with")
_SLOW_UNITS_SHOWN = 5


def layout(answer: Answer, next_command: str | None = None, in_detail: bool = False) -> Document:
    """A field that has no section of its own becomes a table if it holds rows, and else a line."""
    document: Document = [Paragraph(answer["summary"], "lead")]
    document += [Paragraph(warning, "warning") for warning in answer["warnings"]]
    errors = [e for e in answer.get("errors", []) if not any(e in w for w in answer["warnings"])]
    document += [Paragraph(error, "serious") for error in errors]
    for key, section in _SECTIONS.items():
        if answer.get(key):
            document += section(answer)
    in_detail = in_detail or not answer.keys() & {
        "kernels",
        "comparison",
        "targets",
        "total",
        "plan",
    }
    lines = []
    for key, value in answer.items():
        is_wanted = key not in _SECTIONS and key not in _SHOWN_ELSEWHERE
        if is_wanted and _holds_rows(value):
            document.append(_titled_table(value))
        elif is_wanted and value not in (None, [], {}) and (in_detail or key not in _BOOKKEEPING):
            lines.append(f"{key.replace('_', ' ')}: {inline(value)}")
    document += _more(answer)
    if in_detail:
        slowest = answer.get("slowest_units", [])[:_SLOW_UNITS_SHOWN]
        lines += [f"slow unit: {one['seconds']} s, {one['unit']}" for one in slowest]
    lines += _footer(answer, next_command)
    return [*document, Listing("\n".join(lines))] if lines else document


def _footer(answer: Answer, next_command: str | None) -> list[str]:
    """What the figures were made with, the run's id, and where to go on."""
    lines, about = [], answer.get("comparison", answer)
    place = f", in {answer['place']}" if answer.get("place") else ""
    place = place.replace(" in this ", " on this ")
    if "provenance" in about:
        lines = provenance_lines(about["provenance"], about.get("provenance_before"))
        lines = [line + place if line.startswith("Compiler:") else line for line in lines]
    elif answer.get("compiler"):
        lines.append(f"Compiler: {answer['compiler']}{place}")
    if answer.get("run_id"):
        baseline = answer.get("baseline_run_id")
        lines.append(f"Run: {answer['run_id']}" + (f", against {baseline}" if baseline else ""))
    return [*lines, f"Next: {next_command}"] if next_command else lines


def _holds_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def inline(value: Any) -> str:
    """Any value of an answer, on one line."""
    if isinstance(value, dict):
        return ", ".join(f"{name} {inline(part)}" for name, part in value.items())
    return ", ".join(map(inline, value)) if isinstance(value, list) else cell_text(value)


def vendor_of(kernel: Answer) -> str:
    """Whose figures a kernel's row has."""
    return "nvidia" if "registers" in kernel else "amd"


def rows_table(rows: list[Answer]) -> Table:
    """A column for each key that any row has."""
    keys = list(dict.fromkeys(key for row in rows for key in row))
    cells = [[row.get(key, "") for key in keys] for row in rows]
    cells = [
        [inline(cell) if isinstance(cell, dict | list) else cell for cell in row] for row in cells
    ]
    return Table(keys, cells)


def _titled_table(rows: list[Answer]) -> Table:
    table = rows_table(rows)
    return Table([name.replace("_", " ").capitalize() for name in table.headings], table.rows)


def _more(answer: Answer) -> Document:
    if "more" not in answer:
        return []
    # A listing is not wrapped, so its command can be copied.
    return [Listing(f"{answer['left_out']:,} not listed. For more: {answer['more']}")]


def _counts(answer: Answer) -> Document:
    counts = answer["counts"]
    if "kernels" not in counts or not counts["kernels"]:
        return []
    headings = [_HEADINGS.get(name, name.capitalize()).removesuffix(" B") for name in counts]
    if gpus := answer.get("gpus"):
        rows = [[gpu["arch"], *(gpu["counts"].get(name, 0) for name in counts)] for gpu in gpus]
        return [Table(["GPU", *headings], rows)]
    return [Table(headings, [list(counts.values())])]


def _occupancy(answer: Answer) -> Document:
    buckets = [(b["effective_vgprs"], b["waves"], b["kernels"]) for b in answer["vgpr_buckets"]]
    return occupancy_tables(answer["waves"], buckets)


def _findings(answer: Answer) -> Document:
    document: Document = [Heading("Findings")]
    for found in answer["findings"]:
        what = found["title"]
        if "kernel" not in answer:
            what = f"{plural(found['kernels'], 'kernel')} with {what}. Worst: {found['worst']}"
        text = f"{found['severity'].capitalize()}: {what} ({found['evidence']}). {found['advice']}"
        document.append(Paragraph(text, f"finding-{found['severity']}"))
        if found.get("examples"):
            document.append(Listing("\n".join(map(_hazard, found["examples"]))))
    return document


def _hazard(hazard: Answer) -> str:
    where = f" in {hazard['callee']}" if "callee" in hazard else ""
    certainty = "certain" if hazard["certain"] else f"possible, as {hazard.get('doubt')}"
    first = "write" if "missing_constraint" in hazard else "load"
    lines = [
        f"\n  {part} at {hazard[key]}"
        for part, key in ((first, "load_line"), ("use ", "use_line"))
        if key in hazard
    ]
    return (
        f"{hazard['registers']} {hazard['action']}{where}: {certainty}\n"
        f"  {first:5}{hazard['load_at']:6}  {hazard['load']}\n"
        f"  missing      {hazard.get('missing_wait') or hazard.get('missing_constraint')}\n"
        f"  use  {hazard['use_at']:6}  {hazard['use']}{''.join(lines)}"
    )


def _shared_traits(answer: Answer) -> Document:
    lines = [
        f"{' and '.join(one['traits'])}: {one['affected']:,} of {one['kernels']:,} {one['about']}; "
        f"the others: {one['others_affected']:,} of {one['others']:,}."
        for one in answer["shared_traits"]
    ]
    return [Heading("What they share (counts, not causes)"), *map(Paragraph, lines)]


def _kernels(answer: Answer) -> Document:
    kernels, focus = answer["kernels"], answer["focus"]
    vendor, figures = vendor_of(kernels[0]), []
    if focus and vendor == "amd":
        figures = [*_FOCUS_FIGURES[focus], "vgprs", "agprs", "effective_vgprs", "occupancy"]
    heading = "Kernels, worst first" if focus else "Kernels, by their private memory"
    heading = f"Kernels, by {answer['sort']}" if "sort" in answer else heading
    if "gpus" in answer:
        return [Heading(heading), side_by_side(kernels, vendor, figures)]
    table = kernel_table(kernels, vendor, figures)
    columns: dict[str, Callable[[Answer], object]] = {}
    if focus == "lds" and vendor == "amd":
        columns["Of LDS"] = _share_of_lds
    if focus in ("occupancy", "registers") and vendor == "amd":
        columns |= {"Limit": _limiter, "Next wave": lambda kernel: kernel.get("next_wave", "")}
    elif vendor == "amd":
        columns["Limit"] = _limiter
    if any(kernel.get("attributes") for kernel in kernels):
        columns["Attributes"] = lambda kernel: _attributes(kernel.get("attributes", {}))
    for name in dict.fromkeys(name for kernel in kernels for name in kernel.get("parameters", ())):
        if not all(f" {name}=" in kernel["label"] for kernel in kernels):
            columns[name] = partial(_parameter, name)
    rows = [
        [*row, *(cell(kernel) for cell in columns.values())]
        for row, kernel in zip(table.rows, kernels, strict=True)
    ]
    return [Heading(heading), Table([*table.headings, *columns], rows)]


def _parameter(name: str, kernel: Answer) -> str:
    return str(kernel.get("parameters", {}).get(name, "?"))


def _limiter(kernel: Answer) -> str:
    return "?" if kernel["limiters"] is None else " ".join(kernel["limiters"]) or "-"


def _share_of_lds(kernel: Answer) -> str:
    capacity = kernel.get("lds_capacity")
    return f"{kernel['lds_size'] / capacity:.0%} of {capacity // 1024} KiB" if capacity else "?"


def _attributes(attributes: Answer) -> str:
    return " ".join(f"{name}={value}".rstrip("=") for name, value in attributes.items())


def _one_kernel(answer: Answer) -> Document:
    kernel = answer["kernel"]
    keys = ("unit", "copies", "source", "arch", "limiters", "next_wave", "headroom", "attributes")
    facts = [f"{key.replace('_', ' ')}: {inline(kernel[key])}" for key in keys if kernel.get(key)]
    facts += [f"instance row: {row}" for row in kernel.get("instance_rows", ())]
    document: Document = [kernel_table([kernel], vendor_of(kernel)), Listing("\n".join(facts))]
    document += [Heading("Name"), Listing(answer["name_tree"]), Heading("Instructions")]
    if mix := answer.get("instructions"):
        document.append(Table(list(mix), [list(mix.values())]))
    if answer.get("code_bytes"):
        document.append(Paragraph(f"Code size: {answer['code_bytes']:,} B."))
    if shapes := answer.get("matrix_shapes"):
        document.append(Table(["Matrix instruction", "Count"], list(shapes.items())))
    if spills := answer.get("spills"):
        rows = [[kind, count, answer["spills_in_loops"][kind]] for kind, count in spills.items()]
        document.append(Table(["Spill accesses", "All", "In loops"], rows))
    return [*document, *map(Paragraph, answer["notes"])]


def _changes(answer: Answer) -> Document:
    rows = [
        [change["status"], _renamed(change), difference(change)] for change in answer["changes"]
    ]
    return [Table(["Status", "Kernel", "Before → after"], rows)] if rows else []


def _renamed(change: Answer) -> str:
    was = change.get("renamed_from")
    mark = "" if was is None else " (renamed)" if was == change["label"] else f" (was {was})"
    return f"{change['label']}{mark}"


def difference(change: Answer) -> str:
    """What moved in one row of a comparison, with what got worse first."""

    def arrow(*values: object) -> str:
        return " → ".join("none" if value is None else cell_text(value) for value in values)

    worse_first = sorted(change["figures"], key=lambda name: name not in change.get("worse", ()))
    parts = [f"{_HEADINGS[name]} {arrow(*change['figures'][name])}" for name in worse_first]
    parts += [f"{name} {arrow(*values)}" for name, values in change.get("attributes", {}).items()]
    parts += [f"{name} {arrow(*values)}" for name, values in change.get("parameters", {}).items()]
    if "same_code" in change:
        moved = ", ".join(f"{kind} {count:+}" for kind, count in change.get("mix", {}).items())
        parts.append(f"instructions {'identical' if change['same_code'] else moved or 'reordered'}")
    return "; ".join([*parts, change["note"]] if "note" in change else parts)


def _candidates(answer: Answer) -> Document:
    document: Document = [candidate_table(answer["candidates"])]
    for one in answer["candidates"]:
        if "values" in one and one["outcome"] == "changed":
            continue  # in a search, the table says it all
        outcome = ", ".join(filter(None, [one["outcome"].replace("_", " "), one.get("verdict")]))
        document += [Heading(f"{one['candidate']}: {outcome}"), Paragraph(one["detail"])]
        document += _changes(one) if "changes" in one else []
    return document


def _trials(answer: Answer) -> Document:
    times = zip(answer["before_seconds"], answer["after_seconds"], strict=True)
    rows = [[f"trial {number}, seconds", *pair] for number, pair in enumerate(times, 1)]
    rows += [[name.replace("_", " "), *pair] for name, pair in answer["functions"].items()]
    return [Table(["", "Before", "After"], rows)]


_SECTIONS: dict[str, Callable[[Answer], Document]] = {
    "counts": _counts,
    "plan": lambda answer: plan_section(answer["plan"]),
    "kernel": _one_kernel,
    "parameters": lambda answer: parameter_section(answer["parameters"]),
    **SOURCE_LINE_SECTIONS,
    "findings": _findings,
    "advice": advice_section,
    "shared_traits": _shared_traits,
    "waves": _occupancy,
    "kernels": _kernels,
    "comparison": lambda answer: _changes(answer["comparison"]) + _more(answer["comparison"]),
    "changes": _changes,
    "candidates": _candidates,
    "functions": _trials,
    "runs": lambda answer: run_table(answer["runs"]),
    "excerpt": lambda answer: [Heading("Assembly"), Listing(answer["excerpt"])],
}
