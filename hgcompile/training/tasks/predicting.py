"""What the tables of predictions share: the user's own ids, under names that cannot clash."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from hgcompile.blueprint.schema import Relation
from hgcompile.data import Candidates, Dataset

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


def table_of(keys: Mapping[str, Any], results: Mapping[str, Any]) -> pa.Table:
    """A key column that has the name of a result gives way, with `_` after its name."""
    columns = {}
    for name, column in keys.items():
        renamed = name
        while renamed in results or (renamed != name and renamed in keys):
            renamed += "_"
        columns[renamed] = column
    return pa.table(columns | dict(results))
