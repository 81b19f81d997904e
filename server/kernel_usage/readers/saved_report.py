"""Reads our own JSON report, also when it was pasted inside a Markdown code fence."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from kernel_usage.model.errors import UsageError, check_format
from kernel_usage.model.kernel import Evidence, Kernel, Origin
from kernel_usage.model.kernel_checks import FIELD_CHECKS, is_list_of_texts, is_text
from kernel_usage.model.shards import Shard, parse_shard
from kernel_usage.readers.input_file import InputFile
from kernel_usage.readers.request import NoKernelsError, ReadOptions
from kernel_usage.readers.triton import is_triton_metadata

REPORT_FORMAT = 1

_JSON_START = re.compile(r"\s*(?:\[\s*)?\{")
_OPENING_FENCE = re.compile(r"^[ \t]*(```|~~~)[^\n{]*\n(?=\s*\{)", re.MULTILINE)


def read_json_report(file: InputFile, options: ReadOptions) -> Evidence | None:
    """The kernels of a saved report. Other JSON is refused with a word on what it is."""
    text = _json_in(file)
    if text is None:
        return None
    try:
        report = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"It is not valid JSON ({error}). Save the report again.") from None
    if not isinstance(report, dict) or not isinstance(report.get("kernels"), list):
        raise NoKernelsError(_what_else_it_is(report))
    check_format(report.get("format"), REPORT_FORMAT, "It")
    return _evidence_of(report)


def _json_in(file: InputFile) -> str | None:
    if _JSON_START.match(file.start):
        # A log may start with a line of JSON too, but then goes on outside it.
        first_line, _, rest = file.first_piece.strip().partition("\n")
        return None if rest and first_line.rstrip().endswith(("}", "}]")) else file.text()
    fence = _OPENING_FENCE.search(file.start)
    if fence is None:
        return None
    fenced = file.text()[fence.end() :]
    content = re.split(rf"\n[ \t]*{fence[1]}", fenced, maxsplit=1)[0]
    return content if '"kernels"' in content else None


def _what_else_it_is(value: Any) -> str:
    first = value[0] if isinstance(value, list) and value else None
    if isinstance(first, dict) and {"directory", "file"} <= first.keys():
        return "It is a compilation database, which has commands but no figures. Use `analyze`."
    if is_triton_metadata(value):
        return "It is the launch data of a Triton kernel. Give the cache folder that it lies in."
    return "It is JSON, but no saved report. Save one with `report --format json`."


def _evidence_of(report: dict[str, Any]) -> Evidence:
    kernels = [_kernel_of(entry, number) for number, entry in enumerate(report["kernels"], 1)]
    if len({kernel.vendor for kernel in kernels}) > 1:
        raise UsageError("It mixes AMD and NVIDIA kernels. Save the report again.")
    evidence = Evidence(kernels, subset=report.get("subset") is True)
    evidence.target = str(report.get("target") or "") or None
    evidence.compiler = str(report.get("compiler") or "") or None
    evidence.origin = _origin_of(report.get("provenance"))
    evidence.shard = _shard_of(report.get("shard"))
    evidence.is_sample = (
        report.get("sample", evidence.subset and evidence.origin.has_sample) is True
    )
    if report.get("complete") is not True:
        evidence.gaps.append("The saved report was itself incomplete.")
    if report.get("total") != len(kernels):
        evidence.gaps.append(
            f"The saved report lists {len(kernels)} of {report.get('total')} kernels: "
            "it was made with a limit, a focus or a match."
        )
    if evidence.subset:
        evidence.notes.append("The saved report covers only a sample or selection of units.")
    return evidence


def _origin_of(stated: Any) -> Origin:
    """What a report does not state, or not soundly, is unknown."""
    stated = stated if isinstance(stated, dict) else {}
    checks: dict[str, Callable[[Any], bool]] = {
        "revision": is_text,
        "dirty": lambda value: isinstance(value, bool),
        "options": is_list_of_texts,
        "date": is_text,
    }
    return Origin(
        **{name: stated[name] for name, is_sound in checks.items() if is_sound(stated.get(name))}
    )


def _shard_of(stated: Any) -> Shard | None:
    if stated is None:
        return None
    stated = stated if isinstance(stated, dict) else {}
    try:
        shard = parse_shard(f"{stated.get('number')}/{stated.get('count')}")
    except UsageError:
        raise UsageError("Its `shard` is damaged. Save the report again.") from None
    texts = {
        name: stated[name] for name in ("arch", "division", "edits") if is_text(stated.get(name))
    }
    return replace(shard, is_of_subset=stated.get("is_of_subset") is not False, **texts)


def _kernel_of(entry: Any, number: int) -> Kernel:
    if not isinstance(entry, dict) or not isinstance(entry.get("kernel"), str):
        raise UsageError(f"Kernel {number} has no symbol. Save the report with `names`.")
    fields = {name: entry[name] for name in FIELD_CHECKS if entry.get(name) is not None}
    for name, value in fields.items():
        if not FIELD_CHECKS[name](value):
            raise UsageError(
                f"Kernel {number} has {value!r:.60} for {name}. Save the report again."
            )
    return Kernel(**fields, vendor="nvidia" if "registers" in entry else "amd")
