"""A data set without some of its rows or columns."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from hgcompile.data import Dataset
from hgcompile.data.dataset import Matrix
from hgcompile.data.tables.encoders import encoded_width


def without_edges(dataset: Dataset, name: str, gone: np.ndarray, targets: Sequence[str]) -> Dataset:
    """`gone` marks rows of an edge type. The rows of `targets` are the examples too."""
    changes: dict[str, Any] = {"edges": {**dataset.edges, name: dataset.edges[name][:, ~gone]}}
    for field in ("features", "times", "seen", "period"):
        if name in (by_type := getattr(dataset, field)):
            changes[field] = {**by_type, name: by_type[name][np.flatnonzero(~gone)]}
    if name in targets and (target := dataset.target) is not None:
        sizes = {other: dataset.edges[other].shape[1] for other in targets}
        kept = np.concatenate([~gone if n == name else np.ones(sizes[n], bool) for n in targets])
        each = {field.name: getattr(target, field.name) for field in fields(target)}
        del each["test_negatives"]
        each = {key: rows[kept] for key, rows in each.items() if isinstance(rows, np.ndarray)}
        renumbered = np.append(np.where(kept, kept.cumsum() - 1, -1), -1)
        own = {edge: renumbered[owners] for edge, owners in target.own.items()}
        changes["target"] = replace(target, **each, own=own)
    elif dataset.target is not None and name in (own := dict(dataset.target.own)):
        changes["target"] = replace(dataset.target, own=own | {name: own[name][~gone]})
    return replace(dataset, **changes)


def blanked(matrix: Matrix, axis: int, gone: np.ndarray) -> Matrix:
    """Zeros in the rows (axis 0) or columns marked `gone`: the mean, or no category or word."""
    kept = np.expand_dims(~gone, 1 - axis).astype(np.float32)
    return csr_array(csr_array(matrix).multiply(kept)) if issparse(matrix) else matrix * kept


def columns_of(dataset: Dataset, name: str) -> tuple[list[str], np.ndarray]:
    """The user's columns of a type, and the one that each column of its matrix comes from."""
    width = dataset.features[name].shape[1]
    states: Mapping[str, Any] = dataset.fitted.get("encoders", {}).get(name, {})
    widths = [encoded_width(states[column]) for column in sorted(states)]
    if sum(widths) != width:  # A benchmark's features have only numbers.
        return [str(number) for number in range(width)], np.arange(width)
    return sorted(states), np.repeat(np.arange(len(widths)), widths)
