"""CSV and TSV files. DuckDB reads the rows; `csv` finds the header, and the line of a mistake."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.formats.lines import open_text
from hgcompile.data.tables.columns import (
    TEXT,
    Table,
    connect,
    find_name,
    is_known,
    make_table,
    pick_columns,
)
from hgcompile.errors import UserError

DELIMITERS = ",\t;|"
HEAD_LINES = 50  # The header is looked for in this many lines.
MAX_ROW_BYTES = 2_000_000


@dataclass(frozen=True)
class Header:
    names: list[str]
    delimiter: str
    line: int  # The line on which it ends.


def read_delimited(
    path: Path, source: Source, wanted: Sequence[str] | None, optional: Sequence[str] = ()
) -> Table:
    with open_text(path, source.encoding) as stream:
        head = list(islice(stream, HEAD_LINES))
        header = _find_header(path, head, wanted)
        picked = pick_columns(f"{path}:{header.line}", header.names, wanted, optional)
        body = io.BytesIO()
        body.write("".join(head[header.line :]).encode())
        while text := stream.read(1 << 22):
            body.write(text.encode())
    cells = _read_rows(path, source, header, body, picked.values())

    def locate(row: int) -> str:
        line, _ = next(islice(_records(path, source, header), row, None), (f"row {row + 1}", []))
        return f"{path}:{line}"

    columns = {name: cells[f"c{at}"] for name, at in picked.items()}
    table = make_table(str(path), columns, cells.num_rows, locate, source)
    _refuse_second_header(table, {name: header.names[at].strip() for name, at in picked.items()})
    return table


def _find_header(path: Path, head: list[str], wanted: Sequence[str] | None) -> Header:
    """The first line that names the wanted columns, which also settles the delimiter."""
    if any("\0" in line for line in head):
        raise UserError(
            f"{path}: this is not UTF-8 text; save it as CSV, "
            "or name its encoding in `data.encoding`, such as utf-16-le"
        )
    readings = []
    for delimiter in DELIMITERS:
        reader = csv.reader(
            (line[:100_000] for line in head), delimiter=delimiter, skipinitialspace=True
        )
        try:
            readings.append([Header(r, delimiter, reader.line_num) for r in reader if _filled(r)])
        except csv.Error:
            continue
    lines = sorted((line for reading in readings for line in reading), key=lambda line: line.line)
    if not lines:
        raise UserError(f"{path}: there is no header; put the columns' names on the first line")

    def matches(line: Header) -> int:
        return sum(bool(find_name(name, line.names)) for name in wanted or ())

    if matches(best := max(lines, key=matches)):
        return best
    # With no name to go by: the first well-filled line that is as wide as most of the others.
    likely: list[Header] = []
    for reading in filter(None, readings):
        width = Counter(len(line.names) for line in reading).most_common(1)[0][0]
        fits = (
            line for line in reading if len(line.names) >= width and _filled(line.names) > width / 2
        )
        likely += islice(fits, width > 1)
    return min(likely, key=lambda line: (line.line, -len(line.names)), default=lines[0])


def _filled(cells: Iterable[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _read_rows(
    path: Path, source: Source, header: Header, body: io.BytesIO, places: Iterable[int]
) -> pa.Table:
    names = [f"c{at}" for at in range(len(header.names))]
    chosen = [names[at] for at in dict.fromkeys(places)]
    if not body.tell():
        return pa.table({name: pa.array([], TEXT) for name in chosen})
    body.seek(0)
    with connect() as connection:
        try:
            # A stream, since DuckDB takes `[1]` or `*` in a file's name for a pattern.
            rows = connection.read_csv(
                body,
                header=False,
                auto_detect=False,
                columns=dict.fromkeys(names, "VARCHAR"),
                delimiter=header.delimiter,
                quotechar='"',
                escapechar='"',
                store_rejects=True,
                max_line_size=MAX_ROW_BYTES,
            )
            # Most rows are settled by their first character, with no search.
            filled = f"if(c0 >= '!', true, regexp_matches(concat({', '.join(names)}), '\\S'))"
            cells = rows.filter(filled).select(*chosen).to_arrow_table()
            rejected = connection.execute(
                "SELECT line, error_message FROM reject_errors "
                "WHERE regexp_matches(csv_line, '[^\\s,;|\"]') ORDER BY line LIMIT 1"
            ).fetchone()
        except duckdb.Error as error:
            rejected = (1, str(error).partition("\n")[0])
    if rejected is None:
        return cells
    for line, record in _records(path, source, header):
        if len(record) < len(names) or _filled(record[len(names) :]):
            raise UserError(
                f"{path}:{line}: this row has {len(record)} of the header's {len(names)} cells: "
                f"{header.delimiter.join(record)[:80]!r}; give it a cell for each column, "
                f"and put quotes round any that holds {header.delimiter!r}"
            )
    raise UserError(f"{path}:{header.line + rejected[0]}: {rejected[1]}; correct the row")


def _records(path: Path, source: Source, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts. Slow: only for errors."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with open_text(path, source.encoding) as stream:
        lines = islice(stream, header.line, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        line = header.line + 1
        try:
            for record in reader:
                if _filled(record):
                    yield line, record
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            raise UserError(
                f"{path}:{line}: this row has unpaired quotes, or is over 2 MB ({error}); "
                'close each quoted cell, and write a quote inside one as ""'
            ) from None


def _refuse_second_header(table: Table, names: dict[str, str]) -> None:
    """Files that were pasted together would otherwise gain nodes named after the columns."""
    again = None
    for column, name in names.items():
        same = pc.equal(table.columns[column], name)
        again = same if again is None else pc.and_(again, same)
        if not again.true_count:
            return
    if again is not None and len(names) > 1:
        wrong = is_known(pc.if_else(again, again, None))
        raise table.blame(wrong, next(iter(names)), "repeats the header; remove this line")
