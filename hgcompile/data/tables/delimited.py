"""CSV and TSV files. DuckDB reads the rows; `csv` finds the header, and the line of a mistake."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.formats.lines import open_text
from hgcompile.data.tables.columns import TEXT, Table, is_known, make_table
from hgcompile.data.tables.engine import MISTAKES, connect, reason
from hgcompile.data.tables.headers import HEAD_LINES, Header, filled, find_header, pick_from
from hgcompile.errors import UserError

DELIMITERS = ",\t;|"
MAX_ROW_BYTES = 2_000_000
RULE = re.compile(r"(?=.*--)[-+:,;|\s]*")  # Under the header, as sqlcmd, psql and Markdown have it.
NO_QUOTES = "if the file's quotes are ordinary characters, set `quotes: false` under `data`"


def read_delimited(
    path: Path, source: Source, wanted: Sequence[str] | None, optional: Sequence[str] = ()
) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    with open_text(path, source.encoding) as stream:
        head = _read_head(path, stream)
        if source.header:
            header = _given_header(path, head, source, source.header)
        else:
            readings = [_reading(head, delimiter, source) for delimiter in DELIMITERS]
            header = find_header(str(path), readings, wanted or optional)
        picked = pick_from(str(path), header, wanted, optional)
        if RULE.fullmatch("".join(head[header.line :][:1])):
            header = replace(header, line=header.line + 1)
        body, has_quotes = io.BytesIO(), False
        text = "".join(head[header.line :]) or stream.read(1)
        while text:
            has_quotes |= '"' in text
            body.write(text.encode(errors="replace"))
            text = stream.read(1 << 22)
    lines = body.getvalue().count(b"\n") + (body.getbuffer()[-1:] != b"\n") if has_quotes else 0
    cells = _read_rows(path, source, header, body, picked.values())
    if source.quotes is None and lines > cells.num_rows:
        _refuse_swallowed_rows(path, source, header)

    def locate(row: int) -> str:
        line, _ = next(islice(_records(path, source, header), row, None), (f"row {row + 1}", []))
        return f"{path}:{line}"

    columns = {name: cells[f"c{at}"] for name, at in picked.items()}
    table = make_table(str(path), columns, cells.num_rows, locate, source)
    _refuse_second_header(table, {name: header.names[at].strip() for name, at in picked.items()})
    return table


def _read_head(path: Path, stream: TextIO) -> list[str]:
    head: list[str] = []
    while len(head) < HEAD_LINES and (line := stream.readline(MAX_ROW_BYTES + 1)):
        if 0 < line.count("\0") < len(line) / 8 and "\0" not in "".join(head):
            raise UserError(f"{path}:{len(head) + 1}: this line holds a NUL character; remove it")
        if "\0" in line:
            raise UserError(
                f"{path}: this is not UTF-8 text; save it as CSV, "
                "or name its encoding in `data.encoding`, such as utf-16-le"
            )
        if len(line) > MAX_ROW_BYTES:
            raise UserError(f"{path}:{len(head) + 1}: this row is over 2 MB; save it as Parquet")
        head.append(line)
    return head


def _reader(lines: Iterable[str], delimiter: str, source: Source, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_NONE if source.quotes is False else csv.QUOTE_MINIMAL
    spaces = delimiter != " "
    return csv.reader(
        lines, delimiter=delimiter, skipinitialspace=spaces, quoting=quoting, strict=strict
    )


def _reading(head: list[str], delimiter: str, source: Source) -> list[Header]:
    reader, rows = _reader(head, delimiter, source), []
    with suppress(csv.Error):  # What came before it may still hold the header.
        for row in filter(filled, reader):
            rows.append(Header(row, reader.line_num, delimiter))
    return rows


def _given_header(path: Path, head: list[str], source: Source, names: Sequence[str]) -> Header:
    """The delimiter is the one that gives the first row as many cells as there are names."""
    comments = len(list(takewhile(lambda line: line.startswith(("# ", "#\n")), head)))
    widths = {}
    for delimiter in "\t,;| " if len(names) > 1 else "\t,;|":
        if rows := _reading(head[comments:], delimiter, source):
            widths[delimiter] = len(rows[0].names)
    # A space parts cells only where nothing else does.
    widths = {mark: n for mark, n in widths.items() if n > 1 and mark != " "} or widths
    fits = [delimiter for delimiter, width in widths.items() if width == len(names)]
    if widths and not fits:
        raise UserError(
            f"{path}: the first row has {max(widths.values())} cells, and `header` has "
            f"{len(names)} names; give it a name for each column"
        )
    return Header(list(names), comments, fits[0] if fits else "\t")


def _read_rows(
    path: Path, source: Source, header: Header, body: io.BytesIO, places: Iterable[int]
) -> pa.Table:
    names = [f"c{at}" for at in range(len(header.names))]
    chosen = [names[at] for at in dict.fromkeys(places)] or names[:1]
    if not body.tell():
        return pa.table({name: pa.array([], TEXT) for name in chosen})
    body.seek(0)
    quote = "" if source.quotes is False else '"'
    with connect() as connection:
        try:
            # A stream, since DuckDB takes `[1]` or `*` in a file's name for a pattern.
            rows = connection.read_csv(
                body,
                header=False,
                auto_detect=False,
                columns=dict.fromkeys(names, "VARCHAR"),
                delimiter=header.delimiter,
                quotechar=quote,
                escapechar=quote,
                store_rejects=True,
                max_line_size=MAX_ROW_BYTES,
            )
            # Most rows are settled by their first character, with no search.
            is_row = f"if(c0 >= '!', true, regexp_matches(concat({', '.join(names)}), '\\S'))"
            cells = rows.filter(is_row).select(*chosen).to_arrow_table()
            rejected = connection.execute(
                "SELECT line, error_message FROM reject_errors "
                "WHERE regexp_matches(csv_line, '[^\\s,;|\"]') ORDER BY line LIMIT 1"
            ).fetchall()
        except MISTAKES as error:
            rejected = [(None, reason(error))]
    if not rejected:
        return cells
    for line, record in _records(path, source, header):
        if len(record) < len(names) or filled(record[len(names) :]):
            swallows = any("\n" in cell or header.delimiter in cell for cell in record)
            raise UserError(
                f"{path}:{line}: this row has {len(record)} of the header's {len(names)} cells: "
                f"{header.delimiter.join(record)[:80]!r}; give it a cell for each column, "
                f"and put quotes round any that holds {header.delimiter!r}"
                + (f"; or, {NO_QUOTES}" if swallows else "")
            )
    [(line, problem)] = rejected
    where = path if line is None else f"{path}:{header.line + line}"
    raise UserError(f"{where}: {problem}; correct the {'file' if line is None else 'row'}")


def _records(path: Path, source: Source, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts. Slower than DuckDB."""
    with open_text(path, source.encoding) as stream:
        reader = _reader(islice(stream, header.line, None), header.delimiter, source, strict=True)
        line = header.line + 1
        try:
            for record in reader:
                if any(map(str.strip, record)):
                    yield line, record
                line = header.line + reader.line_num + 1
        except csv.Error as error:
            stream.seek(0)
            if any('\\"' in text for text in islice(stream, line - 1, line)):
                raise UserError(
                    f'{path}:{line}: this row writes a quote inside a cell as \\"; write it as "", '
                    """as Spark does with `option("escape", '"')`, or save the table as Parquet"""
                ) from None
            raise UserError(
                f"{path}:{line}: this row has unpaired quotes, or is over 2 MB ({error}); "
                f'close each quoted cell, and write a quote inside one as ""; or, {NO_QUOTES}'
            ) from None


def _refuse_swallowed_rows(path: Path, source: Source, header: Header) -> None:
    """Two stray quotes make one cell of the rows between them, which is valid CSV.

    Such a cell's lines are as wide as the header, and have no space after a delimiter as prose has.
    """
    mark, width, swallowed, prose = header.delimiter, len(header.names), [], 0
    with suppress(UserError):  # DuckDB took the file, and allows spaces after a closing quote.
        for line, record in _records(path, source, header) if width > 1 else ():
            if "\n" not in (text := mark.join(record)):
                continue
            lines = [part for part in text.split("\n") if part.strip()]
            parts = (part.replace(", ", "").replace("; ", "") for part in lines)
            if lines[1:] and 2 * sum(part.count(mark) == width - 1 for part in parts) > len(lines):
                swallowed.append((line, line + text.count("\n")))
            elif (prose := prose + 1) > 100 + len(swallowed):
                break
    if swallowed and len(swallowed) >= prose:
        first, last = swallowed[0]
        raise UserError(
            f"{path}:{first}: a quote opens here and closes on line {last}, which makes one cell "
            f"of lines that look like rows; {NO_QUOTES}; if it is one cell, set `quotes: true`"
        )


def _refuse_second_header(table: Table, names: dict[str, str]) -> None:
    """Files that were pasted together would otherwise gain nodes named after the columns."""
    again = None
    for column, name in names.items():
        same = pc.equal(table.columns[column], name)
        again = same if again is None else pc.and_(again, same)
        if not again.true_count:
            return
    if again is not None and (len(names) > 1 or table.source.header):
        wrong = is_known(pc.if_else(again, again, None))
        remedy = "remove this line" + (", or `header`" if table.source.header else "")
        raise table.blame(wrong, next(iter(names)), f"repeats the header; {remedy}")
