"""Columns that say what kind of node or edge a row is, which split a table into several types."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.drafting.names import sql_name, sql_text, subject
from hgcompile.data.drafting.sheets import Reference, Sheet
from hgcompile.data.tables.columns import TEXT, is_known
from hgcompile.data.tuples import row_keys

NODE_WORDS = {"type", "kind", "ntype", "metanode"}
EDGE_WORDS = {"type", "kind", "etype", "metaedge", "relation", "relationship", "rel", "predicate"}
EDGE_WORDS |= {"interaction", "action", "event", "behavior", "behaviour"}
FILLERS = {"edge", "link", "node", "entity", "vertex", "name", "label"}
MAX_KINDS = 40  # The operators grow as the square of the number of types.


@dataclass(frozen=True)
class Kinds:
    """Each row's kind. If `column` is None, the table itself does not say it."""

    values: pa.Array
    column: str | None


@dataclass(frozen=True)
class Group:
    """The rows that make one type."""

    rows: np.ndarray
    values: tuple[str | None, ...]  # Of each of the `Kinds` that the table was split by.
    where: str
    is_exact: bool  # Whether `where` keeps these rows and no others.


def names_a_kind(column: str, among: set[str] = EDGE_WORDS) -> bool:
    said = set(subject(column))
    return bool(said & among) and said <= among | FILLERS


def kind_column(sheet: Sheet, among: set[str], used: Sequence[str] = ()) -> Kinds | None:
    for column in sheet.plain_columns:
        if column not in used and names_a_kind(column, among) and _holds_kinds(sheet, column):
            return Kinds(sheet.table.text(column), column)
    return None


def end_kinds(
    sheet: Sheet, end: Reference, other: Sheet | None, theirs: Kinds | None
) -> Kinds | None:
    """The kind of node in an end: as `other` has it, or as `source_type` is beside `source`."""
    if other is not None and theirs is None:
        return None
    known = None
    if other is not None and theirs is not None:
        rows = sheet.rows_in(end, other)
        known = theirs.values.take(pa.array(rows, mask=rows < 0))
    for column in sheet.plain_columns:
        said = subject(column)
        if said[-1:] and said[-1] in NODE_WORDS and _holds_kinds(sheet, column, fewest=1):
            values = sheet.table.text(column)
            is_beside = known is None and len(said) > 1 and said[:-1] == subject(end.columns[-1])
            if is_beside or (known is not None and not pc.equal(values, known).false_count):
                return Kinds(values, column)
    return None if known is None else Kinds(known, None)


def node_kinds(sheet: Sheet, links: Mapping[str, tuple[Sheet, list[Reference]]]) -> Kinds | None:
    """A table of nodes is split if edges join it to itself, their columns tell which kinds they
    join, and they do not join every kind to every other."""
    if (kinds := kind_column(sheet, NODE_WORDS, sheet.key or ())) is None:
        return None
    for link, ends in links.values():
        found = [end_kinds(link, end, sheet, kinds) for end in ends if end.table == sheet.origin]
        if len(found) > 1:
            relation = kind_column(link, EDGE_WORDS, [c for end in ends for c in end.columns])
            groups = split_rows(link, [relation, *found[:2]])
            relations = len(link.distinct(str(relation.column))) if relation else 1
            everywhere = relations * len(sheet.distinct(str(kinds.column))) ** 2
            if len(groups) < min(everywhere, MAX_KINDS + 1) and all(g.is_exact for g in groups):
                return kinds
    return None


def split_rows(sheet: Sheet, by: Sequence[Kinds | None]) -> list[Group]:
    """One group for each combination of kinds. A row with an unknown kind is in none."""
    given = [kinds for kinds in by if kinds is not None]
    if not given:
        return [Group(np.arange(sheet.table.size), (None,) * len(by), "", True)]
    rows = np.flatnonzero(np.logical_and.reduce([is_known(kinds.values) for kinds in given]))
    codes = [np.asarray(kinds.values.take(rows).dictionary_encode().indices) for kinds in given]
    keys = row_keys(codes)
    order = np.argsort(keys, kind="stable")
    parts = np.split(rows[order], np.flatnonzero(np.diff(keys[order])) + 1) if len(rows) else []
    found = {
        tuple(kinds.values[part[0]].as_py() if kinds else None for kinds in by): part
        for part in parts
    }

    def where(values: tuple[str | None, ...]) -> str:
        stated = {k.column: v for k, v in zip(by, values, strict=True) if k and k.column}
        return " AND ".join(_equals(sheet, column, str(v)) for column, v in stated.items())

    conditions = [where(values) for values in found]
    return [
        Group(found[values], values, where(values), conditions.count(where(values)) == 1)
        for values in sorted(found, key=str)
    ]


def _holds_kinds(sheet: Sheet, column: str, fewest: int = 2) -> bool:
    cells = sheet.table.columns[column]
    is_plain = cells.type == TEXT or pa.types.is_integer(cells.type)
    many = len(sheet.distinct(column))
    return is_plain and not cells.null_count and fewest <= many <= min(MAX_KINDS, len(cells) / 2)


def _equals(sheet: Sheet, column: str, value: str) -> str:
    is_number = sheet.share_like(column, r"^(0|[1-9][0-9]{0,8})$") == 1
    return f"{sql_name(column)} = {value if is_number else sql_text(value)}"
