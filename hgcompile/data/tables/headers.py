"""Finding the header among the first rows of a text file or a sheet, below any title."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

from hgcompile.data.tables.columns import NoColumn, fold, pick_columns
from hgcompile.errors import UserError

HEAD_LINES = 50  # The header is looked for in this many lines.


@dataclass(frozen=True)
class Header:
    names: list[str]
    line: int  # The line on which it ends.
    delimiter: str = ","


def filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def find_header(where: str, readings: list[list[Header]], wanted: Sequence[str] | None) -> Header:
    """The first line that names most of the wanted columns, in any reading of the first lines."""
    lines = sorted((line for reading in readings for line in reading), key=lambda line: line.line)
    if not lines:
        raise UserError(f"{where}: there is no header; put the columns' names on the first line")
    sought = set(map(fold, wanted or ()))
    best = max(lines, key=lambda line: len(sought & set(map(fold, line.names))))
    if sought & set(map(fold, best.names)):
        _refuse_rows_above(where, best, [r for r in lines if r.delimiter == best.delimiter])
        return best
    # With no name to go by: the first well-filled line that is as wide as most of the others.
    likely: list[Header] = []
    for reading in filter(None, readings):
        width = Counter(len(line.names) for line in reading).most_common(1)[0][0]
        fits = (
            line for line in reading if len(line.names) >= width and filled(line.names) > width / 2
        )
        likely += islice(fits, width > 1)
    return min(likely, key=lambda line: (line.line, -len(line.names)), default=lines[0])


def _refuse_rows_above(where: str, header: Header, lines: list[Header]) -> None:
    """Sorting or shuffling a file's lines moves its header down. The rows above are no title."""

    def shape(line: Header) -> tuple[str, ...]:
        marks = (re.sub(r"[^\d]+", "a", cell.strip()) for cell in line.names)
        return tuple(re.sub(r"\d+", "0", cell) for cell in marks)

    above = [line for line in lines if line.line < header.line]
    if not above or above[-1].line + 1 < header.line:
        return
    below = {shape(line) for line in lines if line.line > header.line}
    full = [shape(line) for line in above if len(line.names) == len(header.names) > 1]
    full = [row for row in full if filled(row) > max(1, len(row) / 2)]
    alike = [row for row in full if row in below or not below]
    if len(full) == len(above) and (len(alike) > 2 or any("0" in "".join(row) for row in alike)):
        raise UserError(
            f"{where}:{header.line}: the header is here, below lines that look like rows; "
            "move it to the top or, if they are no rows, remove them"
        )


def pick_from(
    where: str, header: Header, wanted: Sequence[str] | None, optional: Sequence[str]
) -> dict[str, int]:
    """`pick_columns`, with a word on files that have no header."""
    try:
        return pick_columns(f"{where}:{max(header.line, 1)}", header.names, wanted, optional)
    except NoColumn as error:
        if wanted and not set(map(fold, wanted)) & set(map(fold, header.names)):
            hint = "if the file has no header, name all its columns with `header: [a, b, ...]`"
            if any(fold(wanted[0]) in fold(name) for name in header.names):
                hint = (
                    'if a line is many cells, set the `delimiter`, such as "::", or " " for spaces'
                )
            raise NoColumn(*error.problems, f"{where}: {hint}", column=error.column) from None
        raise
