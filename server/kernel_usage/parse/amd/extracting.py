"""Takes one kernel, with all that it needs, out of a file of assembly or of LLVM IR."""

from __future__ import annotations

import re

from kernel_usage.model.privacy import with_relative_paths
from kernel_usage.parse.amd.assembly import function_texts, symbols_reached

_FUNCTION_START = re.compile(r"(?m)^(?:\t\.(?:text|section)\b.*\n)?.*; -- Begin function (\S+)\n")
_AFTER_LAST_FUNCTION = re.compile(r"\.AMDGPU\.csdata.*\n(?:(?:;.*)?\n)*")
_FOR_DEBUGGERS = re.compile(
    r"(?m)^\t\.(?:loc|file|cfi_\w+|addrsig\w*)\b.*\n"
    r"|^\t\.section\t\"?\.debug_.*\n(?:(?!\t\.(?:section|text|ident|amdgpu_metadata)\b).*\n)*"
)
_METADATA_ENTRY = re.compile(r"(?m)^  - \.\w+:.*\n(?:    .*\n)*")
_OBJECT = re.compile(
    r"(?m)^(?:\t\.(?:protected|hidden)\s.*\n)?\t\.type\t([\w.$]+),@object.*\n"
    r"(?:(?!\t\.(?:size|comm)\s).*\n)*.*\n"
)
_SECTION = re.compile(r"(?m)^\t\.(?:section\s.*|data|bss)\n")
_SYMBOL = re.compile(r"[\w.$]+")
_STRING = re.compile(r'(\t\.asci[iz]\t)"(.*)"')
_ESCAPE = re.compile(r"\\(?:[0-7]{1,3}|.)")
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
        lambda entry: entry[0] if own_entry.search(entry[0]) else "", text[last.end() :]
    )
    return "".join([text[: starts[0].start()], *kept, _with_data_of("".join(kept), rest)])


def _with_data_of(code: str, rest: str) -> str:
    """The text after the functions, without the variables that only other kernels use."""
    objects = {found[1]: found[0] for found in _OBJECT.finditer(rest)}
    reached = [name for name in dict.fromkeys(_SYMBOL.findall(code)) if name in objects]
    for name in reached:
        used = dict.fromkeys(_SYMBOL.findall(objects[name]))
        reached += [one for one in used if one in objects and one not in reached]

    def kept(found: re.Match[str]) -> str:
        """A later variable may rely on the section that this one opens, unless that is its own."""
        shared = (one for one in _SECTION.findall(found[0]) if found[1] not in one)
        return _STRING.sub(_without_folders, found[0]) if found[1] in reached else "".join(shared)

    return _OBJECT.sub(kept, rest)


def _without_folders(string: re.Match[str]) -> str:
    """As `__FILE__` gives them. Zeros keep the string's length, which the code may rely on."""
    text = with_relative_paths(string[2])
    lost = len(_ESCAPE.sub(".", string[2])) - len(_ESCAPE.sub(".", text))
    return f'{string[1]}"{text}"' + (f"\n\t.zero\t{lost}" if lost else "")


def ir_of(module: str, symbol: str) -> str:
    """Declarations, types and metadata stay, since they cost nothing."""
    entities = {found[1] or found[2]: found[0] for found in _IR_ENTITY.finditer(module)}
    reached = [name for name in (f"@{symbol}", f'@"{symbol}"') if name in entities]
    for name in reached:
        used = dict.fromkeys(_IR_NAME.findall(entities[name]))
        reached += [one for one in used if one in entities and one not in reached]
    text = _IR_ENTITY.sub(
        lambda found: found[0] if (found[1] or found[2]) in reached else "", module
    )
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
