"""What is read as it stands, but is probably not what the user meant."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.data.request import Request, count
from hgcompile.data.tables.cells import is_list, read_lists, try_numbers
from hgcompile.data.tables.columns import TEXT, Table, fold
from hgcompile.data.tables.spelling import computed, plain_labels, plain_words, without_point_zero

NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "-", "?")
ROUNDED = r"^[1-9]([.,][0-9]{1,6})?E\+[1-9][0-9]$"
TOTALS = {"total", "totals", "grand total", "sum", "summe", "gesamt", "totaal", "totale", "合计"}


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


def note_spellings(request: Request, name: str, table: Table) -> None:
    """Categories, items of lists or classes that differ only in case, a full stop or the like."""
    for column, feature in table.source.features.items():
        if feature.kind == "list" or (
            feature.kind == "category" and is_list(table.columns[column])
        ):
            lists = read_lists(table, column, feature.split or "|")
            rows = replace(table, columns={}).take(pc.list_parent_indices(lists).to_numpy())
            _note_twin_values(request, rows, column, pc.list_flatten(lists))
        elif feature.kind == "category":
            _note_twin_values(request, table, column, table.columns[column])
    task = request.blueprint.task
    label = task.column if task and task.predict == "class" and task.target == name else None
    if label is not None and label in table.columns:
        _note_twin_values(request, table, label, plain_labels(table.text(label)))


def _note_twin_values(request: Request, table: Table, column: str, cells: pa.Array) -> None:
    if cells.type != TEXT:
        return
    counts = pa.Table.from_struct_array(pc.value_counts(cells.drop_null()))
    values = counts.sort_by([("counts", "descending")])["values"].combine_chunks()
    # The encoders merge accents and spaces anyway.
    exact = pc.replace_substring_regex(pc.utf8_normalize(values, "NFD"), r"[\s\pZ]+", " ")
    first = pc.index_in(words := plain_words(values), words)
    if len(rarer := values.filter(twins := pc.not_equal(exact, exact.take(first)))):
        usual = values.take(first).filter(twins)[0].as_py()
        problem = f"and {usual!r} are different values; if they are one, spell them alike"
        wrong = pc.is_in(cells, rarer[:1]).to_numpy(zero_copy_only=False)
        doubt = table.with_columns({column: cells}).blame(wrong, column, problem)
        request.notes.append(f"warning: {doubt}")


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


def note_twins(request: Request, name: str, ids: pa.Array) -> None:
    """pandas writes a column of whole numbers that has gaps as `7.0`."""
    floats = ids.filter(pc.match_substring(ids, ".0"))
    whole = without_point_zero(floats)
    twins = pc.and_(pc.not_equal(whole, floats), pc.is_in(whole, ids if len(floats) else whole))
    if twins.true_count:
        one, other = (spelt.filter(twins)[0].as_py() for spelt in (whole, floats))
        request.notes.append(
            f"warning: {one!r} and {other!r} are two nodes of {name}, since ids are text; "
            f"if they are one, spell them alike ({count(twins.true_count, 'such pair')})"
        )


def note_damaged_ids(request: Request, name: str, ids: pa.Array) -> None:
    """With no table to check them against, ids that an export has spoilt would merge nodes."""
    rounded = ids.filter(pc.match_substring(ids, "E+"))
    if len(rounded := rounded.filter(pc.match_substring_regex(rounded, ROUNDED))):
        request.notes.append(
            f"warning: {name} has {count(len(rounded), 'id')} like {rounded[0].as_py()!r}, which a "
            "spreadsheet has rounded, so different nodes may be one; export that column as text"
        )
    is_mark = pc.is_in(ids, pa.array(NO_VALUE, TEXT))
    if marks := ids.filter(is_mark).to_pylist():
        numbered = pc.match_substring_regex(ids.filter(pc.invert(is_mark)), "[0-9]")
        if "NULL" in marks or (len(numbered) and not numbered.false_count):
            request.notes.append(
                f"warning: {marks[0]!r} is a node of {name}; if it means no value, "
                f"set `missing: {json.dumps(marks)}` under `data`"
            )
