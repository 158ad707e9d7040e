"""What the tables of predictions share: the user's own ids, under names that cannot clash."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hgcompile.blueprint.schema import Relation
from hgcompile.data import Candidates, Dataset
from hgcompile.data.targets.moments import Clock, extent

Columns = dict[str, Any]


def slot_names(relation: Relation) -> list[str]:
    slots = relation.slots
    numbered = [n if slots.count(n) == 1 else f"{n}_{i}" for i, n in enumerate(slots)]
    return list(relation.roles or numbered)


def ends_of(relation: Relation, dataset: Dataset, index: np.ndarray) -> Columns:
    ends = zip(slot_names(relation), relation.slots, index, strict=True)
    return {column: dataset.ids[name].take(nodes) for column, name, nodes in ends}


def own_columns(asked: Candidates) -> Columns:
    return dict(zip(asked.table.column_names, asked.table.columns, strict=True))


def warn_outside(dataset: Dataset, first: float, last: float = -np.inf) -> None:
    """Say so if the first time asked about is before the data, or the last one after it."""
    (start, end), show = extent(*dataset.times.values()), Clock.of(dataset.fitted).show
    warn = logging.getLogger("hgcompile").warning
    if first < start:
        warn(f"warning: {show(first)} is before the data, which starts at {show(start)}")
    if last > end:
        warn(
            f"warning: the data ends at {show(end)}, so a forecast from {show(last)} takes it that "
            "nothing happened in between; pass newer data with --data"
        )


def table_of(keys: Mapping[str, Any], results: Mapping[str, Any]) -> pa.Table:
    """A key column that has the name of a result gives way, with `_` after its name."""
    columns = {}
    for name, column in keys.items():
        renamed = name
        while renamed in results or (renamed != name and renamed in keys):
            renamed += "_"
        columns[renamed] = column
    return pa.table(columns | dict(results))
