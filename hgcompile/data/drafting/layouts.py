"""Whether a text file begins with a header or with data."""

import re
from itertools import islice
from pathlib import Path

from hgcompile.data.formats.lines import is_number, read_lines

LOOKED_AT = 1000  # Lines.

Rows = list[list[str]]


def first_rows(path: Path, encoding: str) -> Rows:
    """The cells of the first lines that are no comments. Quotes are not heeded."""
    lines = [text for _, text in islice(read_lines(path, encoding), LOOKED_AT)]
    lines = [line for line in lines if not line.startswith("# ") and line != "#"]
    marks = "\t,;|" if ".csv" in path.name.lower() else "\t"
    mark = next((mark for mark in marks if mark in "".join(lines[:2])), None)
    mark = mark or next((m for m in ",;|" if all(m in line for line in lines[:2])), None)
    return [[cell.strip() for cell in line.strip().split(mark)] for line in lines]


def has_no_header(rows: Rows) -> bool:
    """Whether a cell of the first row comes again below, or all are made like those below."""
    first, *rest = rows or [[]]
    below = [[row[at] for row in rest if at < len(row)] for at in range(len(first))]
    is_pasted = first in rest and not any(map(_has_digit, first))  # A header, twice.
    if len(first) < 2 or is_pasted or not all(below):
        return False
    if any(cell and cell in column for cell, column in zip(first, below, strict=True)):
        return True
    return all(_is_like(cell, column) for cell, column in zip(first, below, strict=True))


def column_names(rows: Rows) -> list[str]:
    """Names for the columns of a file that has none."""
    first = rows[0]
    if len(first) == 2:
        return ["source", "target"]
    is_triple = len(first) == 3 and not is_number(first[1])
    if is_triple and len({row[1] for row in rows if row[1:]}) <= len(rows) / 20:
        return ["source", "relation", "target"]
    rest = [f"column_{number}" for number in range(2, len(first) + 1)]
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
