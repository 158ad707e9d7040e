"""The tables that `predict` reads and writes."""

import os
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from hgcompile.compiler.blueprint.data import Data, Key
from hgcompile.compiler.blueprint.values import Blueprint
from hgcompile.compiler.schema import Relation
from hgcompile.data.cells import NUMBER, is_list
from hgcompile.data.dataset import TEST, Dataset, Matrix
from hgcompile.data.encoders import encode
from hgcompile.data.stores import read_file, read_frame
from hgcompile.data.table import (
    JOINT,
    TEXT,
    Table,
    find_name,
    is_known,
    joined_ids,
    parted_ids,
    positions,
)
from hgcompile.errors import UserError

SHOWN_JOINT = "|"
FORMULA = r"^'*[=+\-@\t\r\n]"  # With the apostrophes, so that the escape can always be undone.


@dataclass(frozen=True)
class Candidates:
    table: pa.Table  # The rows as they were given.
    index: np.ndarray  # int64 [slots, rows], into the nodes of `dataset`.
    features: Matrix | None  # The target's edge features. An absent column counts as missing.
    known: np.ndarray  # bool [rows]: whether the data had every end.
    dataset: Dataset  # With a new node, with no edges, for each id that the data lacked.


def read_candidates(given: Any, blueprint: Blueprint, dataset: Dataset) -> Candidates:
    """Rows of the task's edge type to score, from a file or a data frame.

    A node type with no table takes new ids. For any other type, an unknown id is an error.
    """
    data, name = blueprint.data or Data(), blueprint.task and blueprint.task.target
    if not name or blueprint.schema.types[name].is_node:
        raise UserError(
            "candidates are rows of an edge type, and the task predicts none; omit them"
        )
    edge, source = blueprint.schema.types[name], data.types.get(name, data.defaults)
    if isinstance(given, str | PathLike):
        table = read_file(Path(given), source, None)
    else:
        table = read_frame("the candidates", given, source, None)
    ends = _ends(table, edge, dataset)
    index, known = np.zeros((len(ends), table.size), np.int64), np.ones(table.size, dtype=bool)
    sizes = {node_type: len(ids) for node_type, ids in dataset.ids.items()}
    for slot, (node_type, end) in enumerate(zip(edge.slots, ends, strict=True)):
        ids, nodes = table.ids(end), dataset.ids[node_type]
        if ids.null_count:
            raise table.blame(~is_known(ids), end, "is missing; give an id, or remove the row")
        if len(end) < _width(nodes):
            ids = pc.replace_substring(ids, SHOWN_JOINT, JOINT)
        index[slot] = positions(ids, joined_ids(nodes))
        if (new := index[slot] < 0).any():
            has_table = data.format != "tables" or data.types.get(node_type, data.defaults).key
            misshapen = pc.count_substring(ids, JOINT).to_numpy() != _width(nodes) - 1
            if has_table or misshapen.any():
                problem = f"is no {node_type!r} of the data; add it there, or remove the row"
                raise table.blame(new if has_table else misshapen, end, problem)
            dataset = _with_nodes(dataset, node_type, pc.unique(ids.filter(new)))
            index[slot] = positions(ids, joined_ids(dataset.ids[node_type]))
        known &= index[slot] < sizes[node_type]
    features = _edge_features(table, name, dataset)
    return Candidates(pa.table(dict(table.columns)), index, features, known, dataset)


def write_predictions(path: str | PathLike[str], table: pa.Table) -> None:
    """Write a CSV file, whole or not at all, in which no text is a formula to a spreadsheet."""
    path = Path(path)
    names = _inert(pa.array(table.column_names, TEXT)).to_pylist()
    flat = pa.table([_flat(column.combine_chunks()) for column in table.columns], names=names)
    # A device or a pipe, such as /dev/stdout, cannot be replaced.
    in_place = path.exists() and not path.is_file()
    partial = path if in_place else path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as stream:
                pyarrow.csv.write_csv(flat, stream)
            if not in_place:
                partial.replace(path)
        finally:
            if not in_place:
                partial.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path}: cannot be written ({error.strerror}); choose another") from None


def _flat(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_struct(cells.type):
        cells = joined_ids(cells, SHOWN_JOINT)
    elif is_list(cells):
        cells = pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar(SHOWN_JOINT, TEXT))
    return _inert(cells) if cells.type in (pa.string(), TEXT) else cells


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run. A signed number is left alone."""
    escaped = pc.replace_substring_regex(texts, f"({FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, escaped)


def _width(ids: pa.Array) -> int:
    return ids.type.num_fields or 1


def _ends(table: Table, edge: Relation, dataset: Dataset) -> list[Key]:
    """Each slot's columns: by the names of the ends, roles or node types, or else by position."""
    header, widths = list(table.columns), [_width(dataset.ids[slot]) for slot in edge.slots]
    singles = [[(name,) for name in names] for names in (edge.roles or (), edge.slots)]
    for ends in (table.source.ends, *singles):
        found = [[find_name(name, header) for name in end] for end in ends or ()]
        if found and len(set(ends or ())) == len(widths) and all(map(all, found)):
            return [tuple(header[at[0]] for at in end) for end in found]
    if len(header) < len(widths):
        raise UserError(
            f"{table.name}: the header is {header}; give a column for each of {list(edge.slots)}"
        )
    widths = widths if len(header) >= sum(widths) else [1] * len(widths)
    placed = [
        tuple(header[stop - n : stop]) for n, stop in zip(widths, np.cumsum(widths), strict=True)
    ]
    as_ids = (pa.array([JOINT.join(end)], TEXT) for end in placed)
    if all(
        positions(ids, joined_ids(dataset.ids[slot]))[0] >= 0
        for ids, slot in zip(as_ids, edge.slots, strict=True)
    ):
        raise UserError(
            f"{table.name}: the first line holds ids, not a header; "
            f"add a line above it, such as {','.join(edge.roles or edge.slots)}"
        )
    return placed


def _with_nodes(dataset: Dataset, node_type: str, new: pa.Array) -> Dataset:
    ids = dataset.ids[node_type]
    key = tuple(field.name for field in ids.type) if pa.types.is_struct(ids.type) else ("id",)
    times, period = dict(dataset.times), dict(dataset.period)
    for values, latest in ((times, np.inf), (period, TEST)):
        if node_type in values:
            values[node_type] = np.pad(values[node_type], (0, len(new)), constant_values=latest)
    grown = {**dataset.ids, node_type: pa.concat_arrays([ids, parted_ids(new, key)])}
    return replace(dataset, ids=grown, times=times, period=period)


def _edge_features(table: Table, name: str, dataset: Dataset) -> Matrix | None:
    if name not in dataset.features:
        return None
    if not table.source.features:  # A benchmark's weights, which a candidate does not have.
        return np.ones((table.size, dataset.features[name].shape[1]), dtype=np.float32)
    header, columns = list(table.columns), {}
    for column in table.source.features:
        found = find_name(column, header)
        columns[column] = table.columns[header[found[0]]] if found else pa.nulls(table.size, TEXT)
    return encode(table.with_columns(columns), dict(dataset.fitted["encoders"][name]), None)
