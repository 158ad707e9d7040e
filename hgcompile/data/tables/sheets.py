"""A sheet of a workbook. Calamine reads the cells, and gives a formula's saved value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import TEXT, Table, find_name, make_table
from hgcompile.data.tables.frames import as_text
from hgcompile.data.tables.headers import HEAD_LINES, Header, filled, find_header, pick_from
from hgcompile.errors import UserError, suggest

SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Rows = list[list[Any]]


def sheet_names(path: Path) -> list[str]:
    """The sheets that are shown and hold cells."""
    with _open(path) as book:
        return [
            sheet.name
            for sheet in book.sheets_metadata
            if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            and book.get_sheet_by_name(sheet.name).height
        ]


def read_sheet(
    path: Path, source: Source, wanted: Sequence[str] | None, optional: Sequence[str] = ()
) -> Table:
    sheet = _choose(path, source, wanted)
    where, rows = f"{path}[{sheet}]", _rows(path, sheet)
    header = _header(where, rows, source, wanted or optional)
    picked = pick_from(where, header, wanted, optional)
    lines = [
        line
        for line in range(header.line, len(rows))
        if any(not isinstance(cell, str) or cell.strip() for cell in rows[line])
    ]
    columns = {name: _column([rows[line][at] for line in lines]) for name, at in picked.items()}
    return make_table(where, columns, len(lines), lambda row: f"{where}:{lines[row] + 1}", source)


@contextmanager
def _open(path: Path) -> Iterator[CalamineWorkbook]:
    try:
        yield CalamineWorkbook.from_path(path)
    except (UserError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in Rust is no `Exception`.
        problem = f"cannot be read as a workbook ({error})"
        raise UserError(f"{path}: {problem}; save it again, as .xlsx or as CSV") from None


def _choose(path: Path, source: Source, wanted: Sequence[str] | None) -> str:
    """The sheet that is named, or else the only one, or else the only one with these columns."""
    if source.sheet is not None:
        with _open(path) as book:
            names = book.sheet_names
        if not (found := find_name(source.sheet, names)):
            remedy = suggest(source.sheet, names)
            raise UserError(f"{path}: there is no sheet {source.sheet!r}; {remedy}")
        return names[found[0]]
    if not (names := sheet_names(path)):
        raise UserError(f"{path}: the workbook has no cells; check the file")
    fitting = []
    for name in names if names[1:] and wanted else ():
        head = _head(_rows(path, name))
        if any(all(find_name(column, row.names) for column in wanted or ()) for row in head):
            fitting.append(name)
    if len(choices := fitting or names) > 1:
        remedy = f"keep one, or name it in the type's entry, as in `sheet: {choices[0]}`"
        raise UserError(f"{path}: the table may be any of the sheets {choices}; {remedy}")
    return choices[0]


def _rows(path: Path, name: str) -> Rows:
    with _open(path) as book:
        sheet = book.get_sheet_by_name(name)
        rows: Rows = sheet.to_python(skip_empty_area=False)
        is_ods = path.suffix.lower() == ".ods"
        merged = [*_merged_in_ods(path, name)] if is_ods else sheet.merged_cell_ranges or []
    for (top, left), (bottom, right) in merged:  # Cells merged downwards share a value.
        for row in rows[top + 1 : bottom + 1] if left == right < len(rows and rows[0]) else ():
            row[left] = rows[top][left]
    return rows


def _merged_in_ods(path: Path, name: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The corners of a sheet's merged cells, which Calamine does not give for this format."""

    def number(element: ElementTree.Element, of: str) -> int:
        return int(element.get(f"{ODS}number-{of}", 1))

    with ZipFile(path) as archive, archive.open("content.xml") as content:
        sheet, top = None, 0
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if (event, element.tag) == ("start", f"{ODS}table"):
                sheet, top = element.get(f"{ODS}name"), 0
            elif (event, element.tag) == ("end", f"{ODS}table-row"):
                left = 0
                for cell in element if sheet == name else ():
                    down, across = number(cell, "rows-spanned"), number(cell, "columns-spanned")
                    if down > 1:
                        yield (top, left), (top + down - 1, left + across - 1)
                    left += number(cell, "columns-repeated")
                top += number(element, "rows-repeated")
                element.clear()


def _head(rows: Rows) -> list[Header]:
    texts = ([text or "" for text in as_text(row)] for row in rows[:HEAD_LINES])
    return [Header(names, line) for line, names in enumerate(texts, 1) if filled(names)]


def _header(where: str, rows: Rows, source: Source, wanted: Sequence[str] | None) -> Header:
    if not source.header:
        return find_header(where, [_head(rows)], wanted)
    if rows and len(rows[0]) != len(source.header):
        problem = f"there are {len(rows[0])} columns, and `header` has {len(source.header)} names"
        raise UserError(f"{where}: {problem}; give it a name for each column")
    return Header(list(source.header), 0)


def _column(cells: list[Any]) -> pa.Array:
    """Numbers if all cells are. Dates among other cells become ISO 8601 text."""
    cells = [None if cell == "" else cell for cell in cells]
    if set(map(type, cells)) <= {int, float, type(None)}:
        return pa.array(cells, pa.float64())
    if set(map(type, cells)) <= {bool, type(None)}:
        return pa.array(cells, pa.bool_())
    return pa.array(as_text(cells), TEXT)
