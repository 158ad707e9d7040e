"""A type's `where` and `columns`: which rows it has, and columns that are computed from others."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
import pyarrow as pa

from hgcompile.blueprint.data import Data
from hgcompile.blueprint.values import Blueprint
from hgcompile.data.tables.columns import NoColumn, Table, find_name, fold
from hgcompile.data.tables.expressions import Expression, evaluate, parse

WHERE = "\0where"  # The condition is computed like a column, under this name.


class Derived:
    """The expressions of one type. Within its own expression, a name means the stored column."""

    def __init__(self, blueprint: Blueprint, name: str) -> None:
        data = blueprint.data or Data()
        source, keys = data.types.get(name, data.defaults), ("data", "types", name)
        self.expressions: dict[str, Expression] = {
            fold(column): parse(text, blueprint.where(*keys, "columns", column))
            for column, text in source.columns.items()
        }
        if source.where is not None:
            self.expressions[WHERE] = parse(source.where, blueprint.where(*keys, "where"))
        self.uses = {
            column: {*map(fold, expression.columns)} & self.expressions.keys() - {column}
            for column, expression in self.expressions.items()
        }
        try:
            self.order = list(TopologicalSorter(self.uses).static_order())
        except CycleError as error:
            one, other = error.args[1][:2]
            problem = f"and {other!r} are computed from each other; compute one from stored columns"
            raise self.expressions[one].error(problem) from None

    def stored(self, columns: Iterable[str]) -> list[str]:
        """The table's own columns that these are, or are computed from."""
        columns = list(columns)
        read = [column for column in columns if fold(column) not in self.expressions]
        for step in self.steps(columns):
            read += [c for c in self.expressions[step].columns if fold(c) not in self.uses[step]]
        return list(dict.fromkeys(read))

    def steps(self, columns: Iterable[str]) -> list[str]:
        """The derived columns that these need, each after those that it uses."""
        needed = set(map(fold, columns))
        for column in reversed(self.order):
            if column in needed:
                needed |= self.uses[column]
        return [column for column in self.order if column in needed]

    def recipe(self, column: str) -> dict[str, str]:
        """Equal for two columns that are computed alike."""
        return {step: self.expressions[step].text for step in self.steps([column])}

    def read(
        self,
        read: Callable[[list[str], list[str]], Table],
        wanted: Sequence[str],
        optional: Sequence[str] = (),
    ) -> tuple[Table, np.ndarray | None]:
        """Call `read(wanted, optional)` for the stored columns, and make the type's table of them.

        Also returns which of the stored rows it has, or None for all.
        """
        condition = [WHERE] if WHERE in self.expressions else []
        try:
            table = read(self.stored([*wanted, *condition]), self.stored(optional))
        except NoColumn as error:
            for step in self.steps([*wanted, *condition]):
                if error.column in (expression := self.expressions[step]).columns:
                    quoted = f'"{error.column}"' in expression.text
                    hint = " (in SQL, text goes in single quotes)" if quoted else ""
                    raise expression.error(f"cannot be computed{hint}: {error}") from None
            raise
        kept = None
        if condition:
            kept = self._kept(self.add(table, condition).columns[WHERE])
            table = table.take(np.flatnonzero(kept))
        return self.add(table, [*wanted, *optional]), kept

    def add(self, table: Table, columns: Sequence[str]) -> Table:
        """The table with those of these columns that are derived, if it has what they read."""
        header = list(table.columns)
        able = [c for c in columns if all(find_name(read, header) for read in self.stored([c]))]
        for step in self.steps(able):
            values = evaluate(self.expressions[step], table)
            others = {name: cells for name, cells in table.columns.items() if fold(name) != step}
            spellings = [step, *(column for column in able if fold(column) == step)]
            table = replace(table, columns=others | dict.fromkeys(spellings, values))
        return table

    def _kept(self, values: pa.Array) -> np.ndarray:
        is_truth = pa.types.is_boolean(values.type) or pa.types.is_integer(values.type)
        if not is_truth and values.null_count < len(values):
            raise self.expressions[WHERE].error("is not true or false; compare it, as in `a > 0`")
        return values.cast(pa.bool_()).fill_null(False).to_numpy(zero_copy_only=False)
