"""The command line of scripts/parse_resource_usage.py."""

from __future__ import annotations

import argparse
import contextlib
import glob
import os
import shutil
import subprocess
import sys
from pathlib import Path

from kernel_usage.features.report.files import first_of_the_user, report_paths, report_texts
from kernel_usage.files import write_atomically
from kernel_usage.kernels.copies import merge_copies
from kernel_usage.kernels.cpp_names import MAX_SYMBOL_CHARACTERS
from kernel_usage.kernels.labels import assign_labels
from kernel_usage.kernels.overview import caveats, count_troubles, headline
from kernel_usage.model.errors import UsageError, explain_os_error
from kernel_usage.model.gpus import check_arch
from kernel_usage.model.kernel import Origin, date_text
from kernel_usage.model.symbols import without_unit_suffix
from kernel_usage.parse.logs.remarks import arch_in_log_name, parse_remarks
from kernel_usage.parse.text import text_pieces

_DEMANGLER_SECONDS = 120
_DEMANGLER_BYTES = 512 << 20


def demangle_with_installed_tools(symbols: list[str]) -> dict[str, str]:
    """LLVM's demanglers go first, the newest first: GNU's gives up on many of CK's names."""
    newest_first = sorted(glob.glob("/usr/bin/llvm-cxxfilt-*"), reverse=True)
    commands = [[tool] for tool in ("/opt/rocm/llvm/bin/llvm-cxxfilt", *newest_first)]
    commands += [["llvm-cxxfilt"], ["c++filt", "--no-recurse-limit"]]
    names = {symbol: symbol for symbol in symbols}
    for command in commands:
        mangled = [
            symbol
            for symbol, name in names.items()
            if name.startswith("_Z") and len(symbol) <= MAX_SYMBOL_CHARACTERS
        ]
        if mangled and shutil.which(command[0]):
            names.update(zip(mangled, _demangled_by(command, mangled)))
    return names


def _demangled_by(command: list[str], symbols: list[str]) -> list[str]:
    """A name for each symbol, or none at all if a damaged symbol ended the demangler."""
    try:
        done = subprocess.run(
            command,
            input="\n".join(symbols),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_DEMANGLER_SECONDS,
            preexec_fn=_limit_memory if sys.platform == "linux" else None,
        )
    except subprocess.SubprocessError:
        return []
    names = done.stdout.splitlines()
    return names if len(names) == len(symbols) and done.returncode == 0 else []


def _limit_memory() -> None:
    """A symbol of 300 characters can spell a name of many gigabytes."""
    import resource  # Windows has no such module

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # the limit is lower already
        resource.setrlimit(resource.RLIMIT_AS, (_DEMANGLER_BYTES, _DEMANGLER_BYTES))


def report_on_log(log: str, target: str | None, arch: str | None) -> bool:
    """Prints the counts, writes the two files, and says whether the answer is complete."""
    with open(log, "rb") as stream:
        given = check_arch(arch) if arch else arch_in_log_name(log)
        evidence = parse_remarks(text_pieces(stream), given)
    evidence.target, evidence.origin = target, Origin(date=date_text(os.path.getmtime(log)))
    evidence.kernels = merge_copies(evidence.kernels)
    symbols = [without_unit_suffix(kernel.kernel) for kernel in evidence.kernels]
    names = demangle_with_installed_tools(symbols)
    assign_labels(evidence.kernels, names.__getitem__)
    print(headline(evidence))
    for caveat in caveats(evidence):
        print(f"warning: {caveat}".encode("ascii", "replace").decode(), file=sys.stderr)
    if not evidence.kernels:
        return False
    for name, count in count_troubles(evidence).items():
        print(f"{name}: {'unknown' if count is None else count}")
    paths = [Path(path).absolute() for path in report_paths(log)]
    taken = first_of_the_user(*(path.read_bytes() if path.exists() else b"" for path in paths))
    if taken is not None:
        raise UsageError(f"{paths[taken]} exists, and is no report as we wrote it. Move it away.")
    for path, text in zip(paths, report_texts(evidence)):
        write_atomically(path, text.encode(errors="replace"))
        print(f"wrote {path}")
    return not evidence.gaps


def main() -> int:
    """Returns the exit status: 0 for a complete answer, and otherwise 2."""
    parser = argparse.ArgumentParser(
        prog="parse_resource_usage.py",
        description="Writes <log>_report.md and <log>_report.csv from LLVM's resource remarks.",
    )
    parser.add_argument("log", help="a build log with -Rpass-analysis=kernel-resource-usage")
    parser.add_argument("--target", help="the target's name, for the report's title")
    parser.add_argument("--arch", help="the GPU that the log was built for, such as gfx942")
    arguments = parser.parse_args()
    try:
        return 0 if report_on_log(arguments.log, arguments.target, arguments.arch) else 2
    except (UsageError, OSError) as error:
        message = explain_os_error(error) if isinstance(error, OSError) else error
        print(f"error: {message}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
