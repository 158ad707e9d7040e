"""How a text file is laid out: what parts its cells, and whether it begins with a header."""

import csv
import re
from itertools import islice
from pathlib import Path
from typing import Any

from hgcompile.data.formats.lines import is_number, read_lines
from hgcompile.data.tables.delimited import COMMENT, REST

LOOKED_AT = 1000  # Lines.
NEIGHBOURS = ["left", f"right{REST}"]  # The `header` of a node and its neighbours.

Rows = list[list[str]]


def first_rows(path: Path, encoding: str) -> tuple[Rows, str]:
    """The cells of the first lines that are no comments, and what parts them."""
    lines = [text for _, text in islice(read_lines(path, encoding), LOOKED_AT)]
    lines = [line.strip() for line in lines if not COMMENT.match(line)]
    marks = "\t,;|" if ".csv" in path.name.lower() else "\t"
    colons = {line.count("::") for line in lines}
    mark = "::" if len(colons) == 1 and 0 not in colons and "\t" not in lines[0] else None
    mark = mark if marks == "\t" or not re.search(f"[{marks}]", "".join(lines[:1])) else None
    mark = mark or next((mark for mark in marks if mark in "".join(lines[:2])), None)
    mark = mark or next((m for m in ",;|" if all(m in line for line in lines[:2])), " ")
    return [[cell.strip() for cell in _cells(line, mark)] for line in lines], mark


def _cells(line: str, mark: str) -> list[str]:
    if '"' in line and mark in ",;| " and len(line) < csv.field_size_limit():
        return next(csv.reader([line], delimiter=mark, skipinitialspace=True))
    return line.split(None if mark == " " else mark)


def reading_keys(path: Path, encoding: str) -> dict[str, Any]:
    """The `header` and `delimiter` that a text file needs."""
    rows, mark = first_rows(path, encoding)
    first, *rest = rows or [[]]
    keys: dict[str, Any] = {}
    if are_neighbours(rows):
        keys["header"] = NEIGHBOURS
    elif has_no_header(rows):
        keys["header"] = _column_names(rows)
    elif first[1:] and _are_wider(rest, first):  # R gives its column of row names no name.
        is_unnamed = len(rest[0]) == len(first) + 1 and len({r[0] for r in rest}) == len(rest)
        keys["header"] = ["row name", *first] if is_unnamed else [*first[:-1], first[-1] + REST]
    is_spaced = mark == " " and (keys or len({*map(len, rows)}) == 1 < len(first) < len(rows))
    is_spaced = is_spaced and (keys or ".csv" not in path.name.lower())
    return keys | ({"delimiter": mark} if mark == "::" or is_spaced else {})


def are_neighbours(rows: Rows) -> bool:
    """Whether each line is a node, and then any number of its neighbours."""
    widths = {*map(len, rows)}
    if len({row[0] for row in rows}) < len(rows) or len(widths) < 2 or max(widths) < 3:
        return False
    if all(cell.isdigit() for row in rows for cell in row):
        return True
    seconds, later = {row[1] for row in rows if row[1:]}, {c for row in rows for c in row[2:]}
    return len(widths) > 2 and 3 * len(seconds & later) > len(seconds)


def _are_wider(rows: Rows, names: list[str]) -> bool:
    """Whether `rows` have more cells than `names`, and no header of their own."""
    is_wider = all(any(row[len(names) :]) for row in rows)
    return is_wider and not any(map(is_number, names)) and has_no_header(rows)


def has_no_header(rows: Rows) -> bool:
    """Whether a cell of the first row comes again below, or all are made like those below."""
    first, *rest = rows or [[]]
    below = [[row[at] for row in rest if at < len(row)] for at in range(len(first))]
    is_pasted = first in rest and not any(map(_has_digit, first))  # A header, twice.
    if len(first) < 2 or is_pasted or not all(below):
        return False
    if first[0].isdigit() and first[0] != "0" and all(map(str.isdigit, below[0])):
        return True
    if any(cell and cell in column for cell, column in zip(first, below, strict=True)):
        return True
    return all(_is_like(cell, column) for cell, column in zip(first, below, strict=True))


def _column_names(rows: Rows) -> list[str]:
    """Names for the columns of a file that has none."""
    first = rows[0]
    if len(first) == 2:
        return ["source", "target"]
    is_triple = len(first) == 3 and not is_number(first[1])
    if is_triple and len({row[1] for row in rows if row[1:]}) <= len(rows) / 20:
        return ["source", "relation", "target"]
    rest = [f"column_{number}" for number in range(2, len(first) + 1)]
    for at in range(2, len(first)):
        if all(re.fullmatch("([5-9]|1[0-9])[0-9]{8}", "".join(row[at:][:1])) for row in rows):
            rest[at - 1] = "timestamp"
            break
    is_list = len({row[0] for row in rows}) == len(rows)
    return ["id", *rest] if is_list else ["left", "right", *rest[1:]]


def _has_digit(cell: str) -> bool:
    return bool(re.search("[0-9]", cell))


def _is_like(cell: str, column: list[str]) -> bool:
    def start(text: str) -> str:
        return re.split("-?[0-9]", text)[0]

    return (_has_digit(cell) or cell[:1] == "/") and start(cell)[:3] in {
        start(c)[:3] for c in column
    }
