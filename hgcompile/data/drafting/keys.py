"""Finding tables' keys and references: as a database declares them, or by names and values."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import Table, find_name, positions
from hgcompile.data.tables.stores import open_sqlite, stem

ID_WORDS = {"id", "key", "uuid", "sku"}
PAIR_WORDS = {"source", "target", "src", "dst", "from", "to", "head", "tail", "parent", "child"}


@dataclass(frozen=True)
class Reference:
    columns: Key
    table: str
    guess: str = ""  # How it was found, unless it is declared.


@dataclass
class Sheet:
    """A table, and what is known of its part in the graph."""

    origin: str
    table: Table
    key: Key | None = None
    key_is_declared: bool = False
    references: list[Reference] = field(default_factory=list)

    @property
    def words(self) -> list[str]:
        return [singular(word) for word in words(stem(self.origin))]

    @property
    def plain_columns(self) -> list[str]:
        return [c for c, cells in self.table.columns.items() if not pa.types.is_nested(cells.type)]

    def is_unique(self, key: Key) -> bool:
        ids = self.table.ids(key)
        return not ids.null_count and len(pc.unique(ids)) == len(ids)

    def share_in(self, columns: Key, other: "Sheet") -> float:
        """The share of the distinct values of `columns` that are keys of `other`."""
        assert other.key is not None
        values = pc.unique(self.table.ids(columns)).drop_null()
        return (
            float((positions(values, other.table.ids(other.key)) >= 0).mean()) if len(values) else 0
        )


def words(name: str) -> list[str]:
    """`teamIDwinner`, `team_id_winner` -> team, id, winner."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[a-z]ID)(?=[A-Za-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.lower())


def singular(word: str) -> str:
    if word.endswith("ies") and word not in ("movies", "series", "species", "cookies"):
        return f"{word[:-3]}y"
    if word.endswith(("sses", "xes", "ches", "shes", "tuses")):
        return word[:-2]
    keeps = word.endswith(("ss", "us", "is", "series", "species", "news")) or len(word) < 3
    return "person" if word == "people" else word if keeps else word.removesuffix("s")


def subject(column: str) -> list[str]:
    """What a column identifies: its words, without `id` and the like."""
    return [singular(word) for word in words(column) if word not in ID_WORDS]


def names_an_id(column: str) -> bool:
    return bool(ID_WORDS & set(words(column)[-1:]))


def is_numeric(sheet: Sheet, column: str) -> bool:
    """Whether most of the column's cells are numbers."""
    cells = sheet.table.columns[column].drop_null()
    return bool(np.isnan(try_numbers(cells, ".")).sum() <= len(cells) / 2)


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
    for sheet in sheets.values():
        # Of the tables that share a key, the one that is named after it, or the longest, owns it.
        rivals = [other for other in sheets.values() if _same_key(sheet, other)]
        if rivals and not sheet.key_is_declared and max(rivals, key=_claim) is not sheet:
            sheet.key = None
    for sheet in () if declared else sheets.values():
        found = [r for other in sheets.values() for r in _references(sheet, other)]
        found.sort(
            key=lambda r: (
                r.guess != "name",
                -len(r.columns),
                -sheet.share_in(r.columns, sheets[r.table]),
            )
        )
        for reference in found:
            if not any(set(reference.columns) <= set(taken.columns) for taken in sheet.references):
                sheet.references.append(reference)
        first = sheet.plain_columns[:1]
        if len(sheet.references) > 2 and sheet.is_unique(tuple(first)):  # A row number, by chance.
            sheet.references = [r for r in sheet.references if list(r.columns) != first]
    for sheet in sheets.values():
        header = list(sheet.table.columns)
        sheet.references.sort(key=lambda reference: header.index(reference.columns[-1]))


def _same_key(one: Sheet, two: Sheet) -> bool:
    if one.key is None or two.key is None or not any(map(subject, one.key)):
        return False
    return [subject(part) for part in one.key] == [subject(part) for part in two.key]


def _claim(sheet: Sheet) -> tuple[bool, int]:
    return subject((sheet.key or ("",))[-1]) == sheet.words, sheet.table.size


def _possible_keys(sheet: Sheet) -> Iterator[Key]:
    columns = sheet.plain_columns
    own = [c for c in columns if names_an_id(c) and subject(c) in ([], sheet.words)]
    own += [c for c in columns if words(c) == ["".join(sheet.words) + "id"]]
    yield from ((column,) for column in own + columns[:1] if column in own or not _is_end(column))
    for pair in combinations([column for column in columns if names_an_id(column)][:8], 2):
        if set(pair) & set(own):
            yield pair


def _is_end(column: str) -> bool:
    return bool(PAIR_WORDS & set(words(column)))


def _references(sheet: Sheet, other: Sheet) -> Iterator[Reference]:
    if other.key is None:
        return
    *scope, last = other.key
    columns = [c for c in sheet.plain_columns if sheet is not other or c not in other.key]
    shared = [next((c for c in columns if subject(c) == subject(part)), "") for part in scope]
    names = [name for name in (subject(last), other.words) if name]
    for column in columns if all(shared) else ():
        key, about = (*shared, column), subject(column)
        exact = about in names or words(column) == ["".join(other.words) + "id"]
        partly = any(set(name) <= set(about) for name in names) and ID_WORDS & set(words(column))
        if exact or partly:
            guess, enough = "name", 0.5 if exact else 0.9
        elif scope or (column,) == sheet.key:
            continue
        elif is_numeric(sheet, column):  # Small numbers are keys of every table, by chance.
            guess, enough = "values", 1.0 if _is_end(column) or "manager" in about else np.inf
        else:
            guess, enough = "values", 0.95
        if enough <= 1 and sheet.share_in(key, other) >= enough:
            ids = sheet.table.ids(key)
            if (
                sheet is not other
                or pc.equal(ids, other.table.ids(other.key)).true_count < len(ids) / 2
            ):
                yield Reference(key, other.origin, guess)
