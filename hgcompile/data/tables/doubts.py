"""What could be read as it stands, but is probably not what the user meant."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.data.request import Request, count
from hgcompile.data.tables.cells import is_list, read_lists, try_numbers
from hgcompile.data.tables.columns import TEXT, Table, fold, positions
from hgcompile.data.tables.spelling import (
    computed,
    loosely,
    plain_labels,
    plain_spaces,
    plain_words,
    respelling,
    shown_beside,
)

NO_CLASS = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?")
NO_VALUE = (*NO_CLASS, "None", "-")
ROUNDED = r"^[1-9]([.,][0-9]{1,6})?E\+[1-9][0-9]$"
TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale", "合计"}


class Mention(NamedTuple):
    """One end of an edge type, whose node type has no table."""

    edge: str
    table: Table
    end: Key
    nodes: np.ndarray  # Each row's node, once the nodes are numbered.


def ask(
    request: Request, name: str, table: Table, rows: np.ndarray, column: str | Key, problem: str
) -> None:
    """Stop at a doubtful id or class of a type, unless the blueprint says that it is meant.

    A trained run still answers, with a warning.
    """
    if request.source(name).exact_spelling:
        return
    if request.fitting:
        remedy = f"if not, give {name!r} `exact_spelling: true` in `data.types`"
        raise table.blame(rows, column, f"{problem}; {remedy}")
    request.notes.append(f"warning: {table.blame(rows, column, problem)}")


def check_total(request: Request, table: Table, ids: list[str]) -> None:
    """A spreadsheet's last row may sum the others, and would become a node or an edge."""
    last = {column: str(table.columns[column][-1]) for column in ids if table.size > 2}
    named = [column for column, cell in last.items() if fold(cell).rstrip(":") in TOTALS]
    if not named:
        return
    is_last, is_sum = np.arange(table.size) == table.size - 1, False
    for cells in table.columns.values():
        numbers = try_numbers(cells, table.source.decimal)
        is_sum |= bool(numbers[-1] and np.isclose(np.nansum(numbers[:-1]), numbers[-1], rtol=1e-4))
    entry = computed(named[0], f"{{}}::text <> '{last[named[0]]}'", "where")
    remedy = f"remove it, or add `{entry}`"
    if is_sum:
        raise table.blame(is_last, named[0], f"is a row of totals; {remedy}")
    doubt = table.blame(is_last, named[0], f"may be a row of totals; if it is, {remedy}")
    request.notes.append(f"warning: {doubt}")


def check_classes(request: Request, name: str, table: Table) -> None:
    """A class in two spellings, or a mark for no value, would be learned and scored as a class."""
    task = request.task
    if task.predict != "class" or (column := task.column or "") not in table.columns:
        return
    table = table.with_columns({column: (cells := plain_labels(table.text(column)))})
    if twins := _twins(cells, lambda values: values):
        remedy = respelling(*twins, [(name, [column])])
        problem = (
            f"and {shown_beside(*twins[::-1])} would be two classes; if they are one, {remedy}"
        )
        ask(request, name, table, _equal(cells, twins[0]), column, problem)
    marks = pc.unique(cells.filter(pc.is_in(cells, pa.array(NO_CLASS, TEXT)))).to_pylist()
    if marks:
        problem = f"would be a class; {_as_gaps(marks)}"
        ask(request, name, table, _equal(cells, marks[0]), column, problem)


def note_spellings(request: Request, table: Table) -> None:
    """Categories or items of lists that differ only in case, a full stop or the like."""
    for column, feature in () if table.source.exact_spelling else table.source.features.items():
        rows, cells = table, table.columns[column]
        if feature.kind == "list" or (feature.kind == "category" and is_list(cells)):
            lists = read_lists(table, column, feature.split or "|")
            rows = replace(table, columns={}).take(pc.list_parent_indices(lists).to_numpy())
            cells = pc.list_flatten(lists)
        elif feature.kind != "category" or cells.type != TEXT:
            continue
        if twins := _twins(cells, lambda values: plain_labels(plain_spaces(values))):
            problem = f"and {twins[1]!r} are different values; if they are one, spell them alike"
            doubt = rows.with_columns({column: cells}).blame(
                _equal(cells, twins[0]), column, problem
            )
            request.notes.append(f"warning: {doubt}")


def _twins(cells: pa.Array, merged: Callable[[pa.Array], pa.Array]) -> tuple[str, str] | None:
    """A value, and a commoner one that is spelt nearly alike but stays apart under `merged`."""
    counts = pa.Table.from_struct_array(pc.value_counts(cells.drop_null()))
    values = counts.sort_by([("counts", "descending")])["values"].combine_chunks()
    exact, first = merged(values), pc.index_in(words := plain_words(values), words)
    at = pc.index(pc.not_equal(exact, exact.take(first)), True).as_py()
    return None if at < 0 else (values[at].as_py(), values.take(first)[at].as_py())


def _equal(cells: pa.Array, value: str) -> np.ndarray:
    return pc.equal(cells, value).fill_null(False).to_numpy(zero_copy_only=False)


def note_id_features(request: Request, origins: Mapping[str, Mapping[Any, Any]]) -> None:
    """An id as a number tells the model only the order in which ids were given out."""
    for name in origins if request.fitting else ():
        uses = {}
        for other in sorted(origins, key=lambda other: other == name):
            if origins[name].keys() & origins[other].keys():
                source, slots = request.source(other), request.blueprint.schema.types[other].slots
                for key, node in zip(source.ends or filter(None, [source.key]), slots, strict=True):
                    if len(key) == 1:
                        uses[fold(key[0])] = node
        for column, feature in request.source(name).features.items():
            if feature.kind in ("number", "vector") and (node := uses.get(fold(column), "")):
                place = request.blueprint.where("data", "types", name, "features", column)
                request.notes.append(
                    f"warning: {place}: {column!r} is an id of {node}, and as a number it shows "
                    "only their order, which may give labels away; take it out of `features`"
                )


def check_ids(request: Request, name: str, ids: pa.Array, mentions: Sequence[Mention]) -> None:
    """With no table to check them against, ids that an export has spoilt would split a node in
    two, or merge different ones."""

    def doubt(number: int, problem: str) -> None:
        _, table, end, nodes = next(m for m in mentions if (m.nodes == number).any())
        ask(request, name, table, nodes == number, end, problem)

    loose, first = loosely(ids), np.arange(len(ids))
    if not loose.equals(ids):
        first = positions(loose, loose)
    twins = np.flatnonzero(first != np.arange(len(ids)))
    for *_, nodes in mentions if len(twins) else ():  # An export strips all of a column's zeros.
        bare = (pc.utf8_ltrim(ids.take(some), "0") for some in (twins, first[twins]))
        are_codes = np.asarray(pc.equal(*bare)) & np.isin([twins, first[twins]], nodes).all(axis=0)
        twins = twins[~are_codes]
    if len(twins):
        one, other = ids[twins[0]].as_py(), ids[first[twins[0]]].as_py()
        remedy = respelling(one, other, [(m.edge, m.end) for m in mentions])
        problem = f"and {shown_beside(other, one)} would be two nodes of {name}"
        doubt(twins[0], f"{problem} ({count(len(twins), 'such pair')}); if they are one, {remedy}")
    if (rounded := pc.index(pc.match_substring_regex(ids, ROUNDED), True).as_py()) >= 0:
        problem = f"is how a spreadsheet rounds an id, so different nodes of {name} may be one"
        doubt(rounded, f"{problem}; if it was rounded, export that column as text")
    is_mark = pc.is_in(ids, pa.array(NO_VALUE, TEXT))
    if marks := ids.filter(is_mark).to_pylist():
        numbered = pc.match_substring_regex(ids.filter(pc.invert(is_mark)), "[0-9]")
        if "NULL" in marks or (len(numbered) and not numbered.false_count):
            doubt(pc.index(is_mark, True).as_py(), f"would be a node of {name}; {_as_gaps(marks)}")


def _as_gaps(marks: list[str]) -> str:
    return f"if it means no value, set `missing: {json.dumps(marks)}` under `data`"
