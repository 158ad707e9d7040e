"""Lists as programs write them in a cell: `['a', 'b']`, `["a"]`, `['a' 'b']`, `{a,b}`, `(1, 2)`."""

import ast
import json
import re
import warnings
from contextlib import suppress

QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
WRAPPED = re.compile(rf"(?:np|numpy)\.\w+\(({QUOTED}|[^()]*)\)")  # As in `np.str_('a')`.
ITEM = re.compile(rf"[\s,]*+(?:({QUOTED})(?=[\s,]|$)|([^,\[\]{{}}]++)|$)", re.DOTALL)
NUMBERS = re.compile(r"[-+.0-9eE\s,]*")
BRACKETED = r"(?s)^(\[.*\]|\{.*\}|\(.*\)|set\(\))$"
NOTHING = ("None", "null", "NULL", "nan", "NaN")


def bracketed_items(cell: str, separator: str) -> list[str] | None:
    """The items of a cell that matches `BRACKETED`, or None if it is no such list."""
    inside = "" if cell == "set()" else WRAPPED.sub(r"\1", cell[1:-1]).strip()
    if NUMBERS.fullmatch(inside):
        return inside.replace(",", " ").split()
    items, at = [], 0
    while at < len(inside):
        match = ITEM.match(inside, at)
        if match is None or (match[2] and cell[0] == "("):  # `(no genre)` is one item.
            return None
        if match[1]:
            items.append(_unquoted(match[1]))
        elif match[2] and match[2].strip() not in NOTHING:
            items += match[2].split(separator)
        at = match.end()
    return items


def _unquoted(text: str) -> str:
    for parse in (json.loads, ast.literal_eval) if "\\" in text else ():
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return str(parse(text)).encode(errors="replace").decode()
    return text[1:-1]
