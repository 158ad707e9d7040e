"""Undoing what an export did to a table's gaps, before anything is guessed from its values."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.drafting.names import names_an_id, sql_name
from hgcompile.data.drafting.sheets import Sheet
from hgcompile.data.tables.columns import TEXT, clean
from hgcompile.data.tables.doubts import NO_VALUE


def mended(sheet: Sheet) -> Sheet:
    return _with_whole_numbers(_with_gaps(sheet))


def _with_gaps(sheet: Sheet) -> Sheet:
    """R writes `NA` for no value, and databases `NULL`: among numbers, dates or numbered ids, that
    is plain. `missing` holds for the whole table, so a mark that may also be an id is kept."""
    gaps, kept = set[str](), set[str]()
    for at, (column, cells) in enumerate(sheet.table.columns.items()):
        if cells.type != TEXT:
            continue
        is_mark = pc.is_in(values := sheet.distinct(column), pa.array(NO_VALUE, TEXT))
        marks, others = values.filter(is_mark).to_pylist(), values.filter(pc.invert(is_mark))
        if not marks or not len(others):
            continue
        digits = "[0-9]" if names_an_id(column) else r"^[-+]?\.?[0-9]"
        if at == 0 and sheet.is_unique((column,)):
            kept.update(marks)
        elif not pc.match_substring_regex(others, digits).false_count:
            gaps.update(marks)
        elif names_an_id(column) or sheet.share_like(column, "^[A-Z]{2,3}$") == 1:  # Namibia.
            kept.update(marks)
    if not (missing := sorted(gaps - kept)):
        return sheet
    source = Source(missing=tuple(missing))
    columns = {column: clean(cells, source) for column, cells in sheet.table.columns.items()}
    table, reading = sheet.table.with_columns(columns), {**sheet.reading, "missing": missing}
    return replace(sheet, table=table, reading=reading, _distinct={})


def _with_whole_numbers(sheet: Sheet) -> Sheet:
    """pandas writes a column of ids that has gaps as `7.0`, which is not the id `7`."""
    columns = {}
    for column, cells in sheet.table.columns.items():
        whole = cells.type == TEXT and pc.match_substring_regex(cells, r"^-?[0-9]{1,15}\.0$")
        if whole and whole.true_count and not whole.false_count:
            columns[column] = pc.utf8_slice_codeunits(cells, 0, -2)
    sql = {column: f"{sql_name(column)}::bigint" for column in columns}
    return replace(sheet, table=sheet.table.with_columns(columns), mended=sql, _distinct={})
