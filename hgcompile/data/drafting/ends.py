"""Which of a table's columns name the things that its rows join."""

import numpy as np

from hgcompile.data.drafting.features import may_be_label
from hgcompile.data.drafting.keys import has_own_key, paired
from hgcompile.data.drafting.kinds import names_a_kind
from hgcompile.data.drafting.names import MEASURE_WORDS, names_an_id, says, subject
from hgcompile.data.drafting.sheets import Reference, Sheet
from hgcompile.data.tables.cells import try_numbers

MAX_ENDS = 5
FEW_IDS = 10  # A column with so few values is a category, if the table can do without it.
CODE = r"^[^\s\d]*\d\S*$"


def find_ends(sheet: Sheet) -> list[Reference]:
    """Its references that are filled, and its columns of ids that have no table."""
    table = sheet.table
    ends = [r for r in sheet.references if table.ids(r.columns).null_count <= table.size / 10]
    spare, pair = _spare(sheet), paired(sheet)
    bare = [
        column
        for column in spare
        if names_an_id(column)
        or (column in pair and len(pair) > 1)
        or (subject(column) == sheet.words and not sheet.is_numeric(column))
    ]
    if len(ends) > 1 or has_own_key(sheet):
        bare = [c for c in bare if _is_shared(sheet, c) or (c in pair and len(ends) < 2)]
    elif table.size > FEW_IDS and (ends or len(bare) > 2):
        # A column with nearly a value for each row numbers the rows, or is an alias of an end.
        limit = 0.5 if ends and sheet.is_unique(ends[0].columns) else 0.99
        bare = [c for c in bare if c in pair or len(sheet.distinct(c)) <= limit * table.size]
    if not has_own_key(sheet) and len(ends) + len(bare) < 2:
        gappy = (c for c in _spare(sheet, table.size // 10) if c not in spare and names_an_id(c))
        bare += [column for column in gappy if _is_shared(sheet, column)]
    if not has_own_key(sheet) and len(ends) + len(bare) < 2:
        bare += _unnamed_ends(sheet, [c for c in spare if c not in bare], len(ends) + len(bare))
    ends += [Reference((column,)) for column in bare]
    header = list(table.columns)
    return sorted(ends[:MAX_ENDS], key=lambda end: header.index(end.columns[-1]))


def loose_references(sheet: Sheet) -> list[Reference]:
    """A node's columns of ids that have no table, such as the customer of an order."""
    columns = (c for c in _spare(sheet) if names_an_id(c) and c not in (sheet.key or ()))
    return [Reference((column,)) for column in columns if _is_shared(sheet, column)]


def _spare(sheet: Sheet, gaps: int = 0) -> list[str]:
    taken = {column for r in sheet.references for column in r.columns} | set(sheet.stamps)
    taken |= set(sheet.key or ()) if has_own_key(sheet) else set()
    return [
        column
        for column in sheet.plain_columns
        if column not in taken and sheet.table.columns[column].null_count <= gaps
    ]


def _is_shared(sheet: Sheet, column: str) -> bool:
    return FEW_IDS < len(sheet.distinct(column)) <= sheet.table.size / 2


def _unnamed_ends(sheet: Sheet, spare: list[str], found: int) -> list[str]:
    """Leading columns that hold ids, though their names do not say so."""
    columns = [c for c in sheet.plain_columns if c not in sheet.stamps]
    columns = [c for c in columns if len(columns) < 3 or not names_a_kind(c)]
    leading = [c for c in columns[:2] if c in spare and _may_be_ids(sheet, c)]
    if found:
        leading = [c for c in leading if not may_be_label(sheet, c)]
        is_whole_row = len(columns) == 2
        return [
            column
            for column in leading
            if (
                _numbers_things(sheet, column)
                if sheet.is_numeric(column)
                else is_whole_row or _is_shared(sheet, column)
            )
        ][:1]
    if sheet.key is not None:  # A list of things, unless both columns are codes such as `a17`.
        are_codes = [c for c in leading if sheet.share_like(c, CODE) == 1]
        are_codes = [c for c in are_codes if not sheet.is_numeric(c) or len(columns) == 2]
        return leading if len(are_codes) == 2 else []
    return leading if columns[:1] == leading[:1] else []


def _may_be_ids(sheet: Sheet, column: str) -> bool:
    if sheet.is_numeric(column):
        return not says(column, MEASURE_WORDS) and sheet.share_like(column, r"^[0-9]+$") == 1
    return sheet.share_like(column, r"^(\S+\s+){4}\S") < 0.1


def _numbers_things(sheet: Sheet, column: str) -> bool:
    """Whether the numbers run from 0 or 1 with few gaps, and are about as common as each other."""
    numbers = try_numbers(sheet.table.text(column), ".")
    many = len(sheet.distinct(column))
    is_full = many > FEW_IDS and numbers.min() <= 1 and many >= 0.8 * numbers.max()
    return bool(is_full and np.median(numbers) > numbers.max() / 4)
