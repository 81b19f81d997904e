"""The variables that AMD assembly defines, such as constant tables, with their first values."""

from __future__ import annotations

import hashlib
import re
from typing import Iterable

from kernel_usage.model.code import UNKNOWN_DATA

UNNAMED_DATA = "some_data"  # stands for an address of which a disassembly tells no more

_OBJECT = re.compile(
    r"\.type[ \t]+([\w.$]+),[ \t]*@object\b(.*?)(?:\n[ \t]*\.size\s|\Z)", re.DOTALL
)
_VALUE = re.compile(
    r"^[ \t]*(\.(?:[248]?byte|short|long|quad|asci[iz]|base64|zero|fill)\b.*)", re.M
)
_COMMENT = re.compile(r'(".*")|[ \t]*;.*')
_RELOCATION = re.compile("@(?:rel|gotpcrel|abs)")  # far quicker to search for than what follows
_ADDRESSED = re.compile(rf"(?<![\w.$])([\w.$]+){_RELOCATION.pattern}")
_POINTED_TO = re.compile(r"\.quad[ \t]+([A-Za-z_.$][\w.$]*)")
# __FILE__ differs between two checkouts of the same code.
_FOLDERS_OF_A_SOURCE = re.compile(r'"/[^"]*/(?=[^"/]+\.(?:[ch]pp|h|hip|cu|cc|inc)")')


class ConstantData:
    """The constants of one assembly file."""

    def __init__(self, assembly: str) -> None:
        self._values = {
            symbol: "\n".join(_COMMENT.sub(r"\1", line) for line in _VALUE.findall(body))
            for symbol, body in (_OBJECT.findall(assembly) if "@object" in assembly else ())
        }

    def digest_for(self, functions: Iterable[str]) -> str | None:
        """Of all that these functions' texts refer to, directly or not. None if that is nothing."""
        texts = (text for text in functions if _RELOCATION.search(text))
        reached = list(dict.fromkeys(name for text in texts for name in _ADDRESSED.findall(text)))
        if UNNAMED_DATA in reached:
            return UNKNOWN_DATA
        values = []
        for symbol in reached:
            if symbol in self._values:
                values.append(_FOLDERS_OF_A_SOURCE.sub('"', self._values[symbol]))
                reached += [one for one in _POINTED_TO.findall(values[-1]) if one not in reached]
        return hashlib.sha256("\0".join(values).encode()).hexdigest()[:20] if values else None
