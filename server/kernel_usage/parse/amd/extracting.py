"""Takes one kernel, with all that it needs, out of a file of assembly or of LLVM IR."""

from __future__ import annotations

import re

from kernel_usage.parse.amd.assembly import function_texts, symbols_reached

_FUNCTION_START = re.compile(r"(?m)^(?:\t\.(?:text|section)\b.*\n)?.*; -- Begin function (\S+)\n")
_AFTER_LAST_FUNCTION = re.compile(r"\.AMDGPU\.csdata.*\n(?:(?:;.*)?\n)*")
_FOR_DEBUGGERS = re.compile(
    r"(?m)^\t\.(?:loc|file|cfi_\w+|addrsig\w*)\b.*\n"
    r"|^\t\.section\t\"?\.debug_.*\n(?:(?!\t\.(?:section|text|ident|amdgpu_metadata)\b).*\n)*"
)
_METADATA_ENTRY = re.compile(r"(?m)^  - \.\w+:.*\n(?:    .*\n)*")
_IR_ENTITY = re.compile(
    r'(?m)^(?:; Function Attrs:.*\n)?(?:define [^@\n]*(@"[^"]+"|@[\w.$-]+).*\n(?:(?!\}$).*\n)*\}\n'
    r'|(@"[^"]+"|@[\w.$-]+) = .*\n|uselistorder.*\n)'
)
_IR_NAME = re.compile(r'@"[^"]+"|@[\w.$-]+')
_IR_ORIGIN = re.compile(r"(?m)^(?:; ModuleID|source_filename) = .*\n")


def assembly_of(listing: str, symbol: str) -> str:
    """Without line tables. One that no compiler wrote has no marks, and stays whole."""
    parts = re.split(r"(?m)^(?=[ \t]*\.amdgcn_target\s)", listing)
    text = _FOR_DEBUGGERS.sub("", next((part for part in parts if f"\n{symbol}:" in part), listing))
    starts = list(_FUNCTION_START.finditer(text))
    last = starts and _AFTER_LAST_FUNCTION.search(text, starts[-1].end())
    if not last:
        return text
    wanted = symbols_reached(symbol, function_texts(text))
    ends = [*(start.start() for start in starts[1:]), last.end()]
    # A function that is in the same section as the one before it does not name that.
    kept = [
        f"\t.text\n{text[one.start() : end]}" for one, end in zip(starts, ends) if one[1] in wanted
    ]
    own_entry = re.compile(rf"\.symbol: +'?{re.escape(symbol)}\.kd")
    rest = _METADATA_ENTRY.sub(
        lambda entry: entry[0] * bool(own_entry.search(entry[0])), text[last.end() :]
    )
    return "".join([text[: starts[0].start()], *kept, rest])


def ir_of(module: str, symbol: str) -> str:
    """Declarations, types and metadata stay, since they cost nothing."""
    entities = {found[1] or found[2]: found[0] for found in _IR_ENTITY.finditer(module)}
    reached = [name for name in (f"@{symbol}", f'@"{symbol}"') if name in entities]
    for name in reached:
        used = dict.fromkeys(_IR_NAME.findall(entities[name]))
        reached += [one for one in used if one in entities and one not in reached]
    text = _IR_ENTITY.sub(lambda found: found[0] * ((found[1] or found[2]) in reached), module)
    comdats = (found for found in re.finditer(r"(?m)^\$(\S+) = comdat .*\n", text))
    unused = {
        found[0]
        for found in comdats
        if f"@{found[1]}" not in reached and f"(${found[1]})" not in text
    }
    lines = (
        line for line in _IR_ORIGIN.sub("", text).splitlines(keepends=True) if line not in unused
    )
    return re.sub(r"\n{3,}", "\n\n", "".join(lines))
