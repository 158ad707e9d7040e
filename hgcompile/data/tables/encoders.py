"""Columns to feature matrices. An encoder's state is plain JSON, fitted on training rows only.

Run folders store that state, so what each function makes of a given state must never change.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, hstack

from hgcompile.blueprint.data import Feature
from hgcompile.data.dataset import Matrix
from hgcompile.data.formats.lines import settle
from hgcompile.data.tables.cells import (
    is_list,
    may_be_unix,
    read_dates,
    read_like_times,
    read_lists,
    read_numbers,
    read_vectors,
)
from hgcompile.data.tables.columns import TEXT, Table
from hgcompile.data.tables.dates import DAY
from hgcompile.data.tables.matching import find_ids
from hgcompile.data.tables.spelling import plain_labels, plain_spaces

State = dict[str, Any]

MAX_VALUES = 10_000  # Of one column's categories, list items or words, the commonest are kept.
MAX_DEVIATIONS = 10


def encode(table: Table, states: dict[str, State], train: np.ndarray | None) -> Matrix | None:
    """The table's features side by side, in order of column name.

    With `train`, a mask of rows, the encoders are first fitted on those rows into `states`.
    """
    blocks = [
        _encode_column(table, column, feature, states.setdefault(column, {}), train)
        for column, feature in sorted(table.source.features.items())
    ]
    return side_by_side(blocks)


def encoded_width(state: State) -> int:
    """How many columns of the matrix a fitted encoder fills."""
    if "width" in state or "values" in state:
        return int(state["width"]) if "width" in state else len(state["values"])
    return int(1 + state["gaps"] + 2 * len(state.get("periods", ())))


class DateColumns(NamedTuple):
    """Where dates are among the columns that `encode` makes."""

    slopes: dict[int, float]  # Each date on the clock of the rows' times: its growth in one unit.
    phases: list[int]


def date_columns(states: dict[str, State], in_seconds: bool) -> DateColumns:
    found, first = DateColumns({}, []), 0
    for _, state in sorted(states.items()):
        width = encoded_width(state)
        if "periods" in state:
            found.phases.extend(range(first + 1 + state["gaps"], first + width))
            if bool(state["periods"]) == in_seconds:
                found.slopes[first] = 1 / state["scale"]
        first += width
    return found


def side_by_side(blocks: list[Matrix]) -> Matrix | None:
    if not sum(block.shape[1] for block in blocks):
        return None
    if all(isinstance(block, np.ndarray) for block in blocks):
        return settle(np.hstack(blocks, dtype=np.float32))
    return settle(hstack([csr_array(block, dtype=np.float32) for block in blocks], format="csr"))


def _encode_column(
    table: Table, column: str, feature: Feature, state: State, train: np.ndarray | None
) -> Matrix:
    holds_lists = is_list(table.columns[column])
    if feature.kind == "vector" or (feature.kind == "number" and (holds_lists or "width" in state)):
        vectors = read_vectors(table, column, state.get("width"))
        state["width"] = vectors.shape[1]
        return vectors
    if feature.kind == "number":
        return standardised(read_numbers(table, column), state, train)
    was_empty = (state.get("mean"), state.get("scale")) == (0, 1)
    if feature.kind == "date" and train is None and not was_empty:
        return _dates(
            *read_like_times(table, column, bool(state["periods"]), read_dates), state, None
        )
    if feature.kind == "date":
        return _dates(*read_dates(table, column), state, train)
    if feature.kind == "text":
        return _words(table.text(column), state, train)
    if feature.kind == "list" or holds_lists:
        lists = read_lists(table, column, feature.split or "|")
        rows = pc.list_parent_indices(lists).to_numpy()
        return multi_hot(table.size, rows, pc.list_flatten(lists), state, train)
    return multi_hot(table.size, np.arange(table.size), table.text(column), state, train)


def standardised(numbers: np.ndarray, state: State, train: np.ndarray | None) -> np.ndarray:
    """A missing value becomes the mean and, if training had any, a 1 in a second column."""
    missing = np.isnan(numbers)
    if train is not None:
        seen = numbers[train & ~missing]
        varies = len(seen) and seen.min() < seen.max()
        state["mean"] = float(seen.mean()) if len(seen) else 0.0
        state["scale"] = float(seen.std()) if varies else 1.0
        state["gaps"] = bool(missing[train].any())
    scores = np.where(missing, 0, (numbers - state["mean"]) / state["scale"])
    scores = scores.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS)
    return np.column_stack([scores, missing] if state["gaps"] else [scores])


def _dates(
    seconds: np.ndarray, are_dates: bool, state: State, train: np.ndarray | None
) -> np.ndarray:
    """The time itself, and its phase in the year, the week and (if it has hours) the day."""
    if train is not None:
        seen = seconds[train & ~np.isnan(seconds)]
        state["periods"] = []
        if are_dates or may_be_unix(seen):
            state["periods"] = [365.2425 * DAY, 7 * DAY, *([DAY] if (seen % DAY).any() else [])]
    angles = 2 * np.pi * seconds[:, None] / np.array(state["periods"])
    phases = np.nan_to_num(np.hstack([np.sin(angles), np.cos(angles)]))
    return np.hstack([standardised(seconds, state, train), phases])


def multi_hot(
    size: int, rows: np.ndarray, items: pa.Array, state: State, train: np.ndarray | None
) -> csr_array:
    """A 1 for each of a row's items. An item that training did not see has no column."""
    coded = pc.dictionary_encode(items)
    spellings = plain_spaces(coded.dictionary).cast(TEXT)
    if train is not None:
        codes = coded.indices.filter(train[rows]).drop_null()
        own = spellings.take(pc.unique(codes))  # `1` and `1.0` are one, as training first has it.
        seen = own.take(pc.index_in(plain_labels(spellings), plain_labels(own))).take(codes)
        counts = pa.Table.from_struct_array(pc.value_counts(seen))
        commonest = counts.sort_by([("counts", "descending"), ("values", "ascending")])
        state["values"] = sorted(commonest["values"][:MAX_VALUES].to_pylist())
    found = find_ids(spellings, pa.array(state["values"], TEXT), plain_labels)
    at = np.append(found, -1)[coded.indices.fill_null(-1).to_numpy()]
    entries = np.ones(np.count_nonzero(at >= 0), dtype=bool), (rows[at >= 0], at[at >= 0])
    return csr_array(entries, shape=(size, len(state["values"]))).astype(np.float32)


def _words(texts: pa.Array, state: State, train: np.ndarray | None) -> csr_array:
    """The words that occur, weighted by rarity, in rows of length 1."""
    texts = pc.replace_substring_regex(pc.utf8_lower(texts), r"(\p{Han})", r" \1 ")
    lists = pc.split_pattern_regex(texts, r"[^\pL\pN\pM]+")
    words, rows = pc.list_flatten(lists), pc.list_parent_indices(lists).to_numpy()
    found = multi_hot(len(texts), rows, pc.if_else(pc.equal(words, ""), None, words), state, train)
    if train is not None:
        rarity = (1 + np.count_nonzero(train)) / (1 + found[train].sum(axis=0, dtype=np.float64))
        state["weights"] = (1 + np.log(rarity)).round(4).tolist()
    found.data *= np.array(state["weights"], dtype=np.float32)[found.indices]
    found.data /= np.repeat(np.sqrt(found.power(2).sum(axis=1)), np.diff(found.indptr))
    return found
