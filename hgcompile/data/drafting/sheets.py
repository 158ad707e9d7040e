"""A table, and what is known of its part in the graph."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.data.dataset import TRAIN
from hgcompile.data.drafting.names import singular, words
from hgcompile.data.drafting.times import Stamps, find_stamps
from hgcompile.data.tables.cells import try_numbers
from hgcompile.data.tables.columns import Table, positions
from hgcompile.data.tables.linking import PART_WORDS


@dataclass(frozen=True)
class Reference:
    """Columns of ids. With no `table`, they are ids of a node type that has none."""

    columns: Key
    table: str = ""
    guess: str = ""  # How it was found, unless it is declared.


@dataclass
class Sheet:
    origin: str  # What comments call it.
    title: str  # What its types are named after.
    table: Table
    reading: dict[str, Any]  # The keys that read it, such as `from`.
    key: Key | None = None
    key_is_declared: bool = False
    references: list[Reference] = field(default_factory=list)
    mended: dict[str, str] = field(default_factory=dict)  # Column -> the SQL that makes it ids.
    parts: dict[str, str] = field(default_factory=dict)  # Its files, if they are a split's.
    _distinct: dict[Key, pa.Array] = field(default_factory=dict)

    @property
    def words(self) -> list[str]:
        return [singular(word) for word in words(self.title)]

    @property
    def plain_columns(self) -> list[str]:
        return [c for c, cells in self.table.columns.items() if not pa.types.is_nested(cells.type)]

    @cached_property
    def stamps(self) -> dict[str, Stamps]:
        """The columns that hold times."""
        return find_stamps(self.table, self.plain_columns)

    @cached_property
    def part_column(self) -> str | None:
        """A column that says of each row whether it is for training, validation or the test."""
        for column in self.plain_columns:
            if 1 < len(values := self.distinct(column)) <= len(PART_WORDS):
                parts = {PART_WORDS.get(value.lower()) for value in values.to_pylist()}
                if None not in parts and TRAIN in parts:
                    return column
        return None

    def distinct(self, *columns: str) -> pa.Array:
        if columns not in self._distinct:
            self._distinct[columns] = pc.unique(self.table.ids(columns)).drop_null()
        return self._distinct[columns]

    def is_unique(self, key: Key) -> bool:
        return len(self.distinct(*key)) == self.table.size

    def share_in(self, columns: Key, other: "Sheet") -> float:
        """The share of the distinct values of `columns` that are keys of `other`."""
        assert other.key is not None
        values = self.distinct(*columns)
        return float((positions(values, other.distinct(*other.key)) >= 0).mean()) if values else 0

    def share_like(self, column: str, pattern: str) -> float:
        """The share of the column's distinct values in which `pattern` is found."""
        values = self.distinct(column)
        return float(pc.match_substring_regex(values, pattern).true_count / max(len(values), 1))

    def is_numeric(self, column: str) -> bool:
        """Whether most of the column's values are numbers."""
        values = self.distinct(column)
        return bool(np.isnan(try_numbers(values, ".")).sum() <= len(values) / 2)

    def rows_in(self, reference: Reference, other: "Sheet") -> np.ndarray:
        """For each row, the row of `other` that it refers to, or -1."""
        assert other.key is not None
        return positions(self.table.ids(reference.columns), other.table.ids(other.key))
