"""Finding tables' keys and references: as a database declares them, or by names and values."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.data.drafting.names import ID_WORDS, PAIR_WORDS, names_an_id, says, subject, words
from hgcompile.data.drafting.sheets import Reference, Sheet
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import find_name
from hgcompile.data.tables.sqlite import open_sqlite

# A table with such a name says more about the rows of another.
ANNEX_WORDS = {"label", "target", "feature", "class", "split", "train", "valid", "test"}
NODE_WORDS = {"node", "vertex", "atom", "index", "idx"}
SELF_WORDS = {"manager", "boss", "supervisor"}


def declare_keys(database: Path, sheets: Mapping[str, Sheet]) -> None:
    with open_sqlite(database) as connection:
        for sheet in sheets.values():
            query = "SELECT name FROM pragma_table_info(?) WHERE pk ORDER BY pk"
            key = tuple(name.strip() for (name,) in connection.execute(query, [sheet.origin]))
            if key and sheet.is_unique(key):
                sheet.key, sheet.key_is_declared = key, True
        for sheet in sheets.values():
            declared: dict[tuple[int, str], dict[str, str]] = {}
            query = (
                'SELECT id, "table", "from", "to" FROM pragma_foreign_key_list(?) ORDER BY id, seq'
            )
            for number, table, own, theirs in connection.execute(query, [sheet.origin]):
                declared.setdefault((number, table), {})[own.strip()] = (theirs or "").casefold()
            for (_, table), pairs in declared.items():
                other = next(
                    (sheets[list(sheets)[i]] for i in find_name(table, list(sheets))), None
                )
                if other is None or other.key is None or len(other.key) != len(pairs):
                    continue
                own_of = {theirs: own for own, theirs in pairs.items()}
                columns = [own_of.get(part.casefold(), "") for part in other.key]
                if all(columns) or not any(own_of):
                    sheet.references.append(
                        Reference(tuple(columns if all(columns) else pairs), other.origin)
                    )


def guess_keys(sheets: Mapping[str, Sheet]) -> None:
    declared = any(sheet.references for sheet in sheets.values())
    for sheet in sheets.values():
        sheet.key = sheet.key or next(filter(sheet.is_unique, _possible_keys(sheet)), None)
    for sheet in sorted(sheets.values(), key=_claim):
        # Of the tables that share a key, the one that is named after it, or the longest, owns it.
        owners = (other for other in sheets.values() if other is not sheet)
        owner = next((other for other in owners if _borrows_key(sheet, other)), None)
        if owner is not None and sheet.key is not None:
            if not subject(sheet.key[-1]):
                sheet.references.append(Reference(sheet.key, owner.origin, "values"))
            sheet.key = None
    for sheet in sheets.values():
        sheet.references = [r for r in sheet.references if sheets[r.table].key]
    for sheet in () if declared else sheets.values():
        found = [r for other in sheets.values() for r in _references(sheet, other)]
        found.sort(
            key=lambda r: (
                r.guess != "name",
                -len(r.columns),
                -sheet.share_in(r.columns, sheets[r.table]),
                sheets[r.table] is sheet and len(paired(sheet)) > 1,  # Edges that are numbered.
            )
        )
        for reference in found:
            if not any(set(reference.columns) <= set(taken.columns) for taken in sheet.references):
                sheet.references.append(reference)
        # The molecule that two atoms are numbered in is no third end of their bond.
        sheet.references = [
            r
            for r in sheet.references
            if sum(set(r.columns) < set(other.columns) for other in sheet.references) < 2
        ]
        first = sheet.plain_columns[:1]
        if len(sheet.references) > 2 and sheet.is_unique(tuple(first)):  # A row number, by chance.
            sheet.references = [r for r in sheet.references if list(r.columns) != first]
    for sheet in sheets.values():
        header = list(sheet.table.columns)
        sheet.references.sort(key=lambda reference: header.index(reference.columns[-1]))


def has_own_key(sheet: Sheet) -> bool:
    """Whether the key is declared or named as one, and is not just a first column."""
    return sheet.key is not None and (sheet.key_is_declared or sheet.key[-1] in _own_ids(sheet))


def _borrows_key(sheet: Sheet, other: Sheet) -> bool:
    if sheet.key is None or other.key is None or sheet.key_is_declared:
        return False
    if any(map(subject, sheet.key)) and [*map(subject, sheet.key)] == [*map(subject, other.key)]:
        return True
    if len(sheet.key) > 1 or len(other.key) > 1:
        return False
    if not subject(sheet.key[0]):
        is_annex = not ANNEX_WORDS.isdisjoint(sheet.words) or not sheet.is_numeric(sheet.key[0])
        return is_annex and sheet.share_in(sheet.key, other) >= 0.95
    refers = (r.columns == sheet.key for r in _references(sheet, other, even_its_key=True))
    return not has_own_key(sheet) and any(refers)


def _claim(sheet: Sheet) -> tuple[bool, bool, bool, int]:
    is_named = subject((sheet.key or ("",))[-1]) == sheet.words
    return is_named, has_own_key(sheet), ANNEX_WORDS.isdisjoint(sheet.words), sheet.table.size


def _own_ids(sheet: Sheet) -> list[str]:
    own = [c for c in sheet.plain_columns if names_an_id(c) and subject(c) in ([], sheet.words)]
    return own + [c for c in sheet.plain_columns if words(c) == ["".join(sheet.words) + "id"]]


def _possible_keys(sheet: Sheet) -> Iterator[Key]:
    columns, own = sheet.plain_columns, _own_ids(sheet)
    yield from ((column,) for column in own)
    for first in columns[:1]:
        is_date = first in sheet.stamps and sheet.stamps[first].scale == "date"
        if not says(first, PAIR_WORDS) and not (is_date and any(map(names_an_id, columns))):
            yield (first,)
    for pair in combinations([column for column in columns if names_an_id(column)][:8], 2):
        if set(pair) & set(own):
            yield pair
    if columns[1:] and _is_numbered_within(sheet, columns[0], columns[1]):
        yield columns[0], columns[1]


def _is_numbered_within(sheet: Sheet, scope: str, column: str) -> bool:
    """Whether `column` counts the nodes of each graph from 0 or 1, as `atom_index` does."""
    if not says(column, NODE_WORDS) or sheet.table.columns[scope].null_count:
        return False
    graphs = np.asarray(sheet.table.text(scope).dictionary_encode().indices)
    numbers = try_numbers(sheet.table.text(column), ".")
    return bool(len(graphs) and (numbers - numbers.min() < np.bincount(graphs)[graphs]).all())


def _references(sheet: Sheet, other: Sheet, even_its_key: bool = False) -> Iterator[Reference]:
    if other.key is None:
        return
    *scope, last = other.key
    columns = [c for c in sheet.plain_columns if sheet is not other or c not in other.key]
    shared = [next((c for c in columns if subject(c) == subject(part)), "") for part in scope]
    names = [name for name in (subject(last), other.words) if name]
    for column in columns if all(shared) else ():
        key, about = (*shared, column), subject(column)
        exact = about in names or words(column) == ["".join(other.words) + "id"]
        stems = {word.rstrip("0123456789") for word in about} if scope else set()
        partly = any(set(name) <= {*about, *stems} for name in names)
        partly = partly and (says(column, ID_WORDS) or bool(scope))
        if exact or partly:
            guess, enough = "name", 0.5 if exact else 0.9
        elif scope and column not in shared and column in paired(sheet):
            guess, enough = "values", 1.0
        elif scope or column in sheet.stamps or (key == sheet.key and not even_its_key):
            continue
        elif sheet.is_numeric(column):  # Small numbers are keys of every table, by chance.
            guess, enough = "values", 1.0 if _hints_at(sheet, column, other) else np.inf
        else:
            guess, enough = "values", 0.95
        if enough <= 1 and sheet.share_in(key, other) >= enough:
            ids = sheet.table.ids(key)
            if (
                sheet is not other
                or pc.equal(ids, other.table.ids(other.key)).true_count < len(ids) / 2
            ):
                yield Reference(key, other.origin, guess)


def _hints_at(sheet: Sheet, column: str, other: Sheet) -> bool:
    """Whether a column of numbers is named as an end, or after `other` in short, as `cust` is."""
    if says(column, SELF_WORDS) or (says(column, PAIR_WORDS) and len(paired(sheet)) > 1):
        return True
    short = "".join(subject(column)).rstrip("0123456789")
    is_short = short and "".join(other.words).startswith(short) and sheet is not other
    is_leading = column in sheet.plain_columns[:2] or names_an_id(column)
    return bool(is_short and is_leading and len(sheet.distinct(column)) > 2)


def paired(sheet: Sheet) -> list[str]:
    """The columns with names such as `source` and `target`."""
    return [c for c in sheet.plain_columns if says(c, PAIR_WORDS) and c not in sheet.stamps]
