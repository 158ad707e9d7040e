"""The `data` and `task` sections of a blueprint, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hgcompile.blueprint.forecast import Forecast, Span
from hgcompile.blueprint.schema import Schema
from hgcompile.runtime.swaps import positions

Key = tuple[str, ...]  # One column, or several for a composite key.
RELATION_TYPE = "relation"
TimeUnit = Literal["seconds", "milliseconds", "microseconds", "nanoseconds", "days", "excel"]


@dataclass(frozen=True)
class Feature:
    kind: Literal["number", "category", "text", "date", "list", "vector"]
    split: str | None = None  # `{split: "|"}` in a blueprint, which makes the kind "list".


@dataclass(frozen=True)
class Source:
    """Where one type's rows come from. The keys from `dangling` on are inherited from `data`."""

    origin: str | None = None  # `from` in a blueprint.
    others: tuple[str, ...] = ()  # The rest of `from`, if that is a list.
    sheet: str | None = None
    header: Key | None = None  # The columns of a file that does not name them.
    key: Key | None = None
    ends: tuple[Key, ...] | None = None
    time: str | None = None
    features: Mapping[str, Feature] = field(default_factory=dict)
    where: str | None = None  # A SQL condition on rows.
    columns: Mapping[str, str] = field(default_factory=dict)  # Name -> SQL expression.
    dangling: Literal["error", "drop"] = "error"
    encoding: str = "utf-8-sig"
    decimal: str = "."
    missing: tuple[str, ...] = ()  # Cells that mean "no value", beside an empty one and `\N`.
    date_format: str | None = None  # As for `strptime`; ISO 8601 needs none.
    time_unit: TimeUnit | None = None  # Of dates that are written as numbers.
    time_zone: str | None = None  # Of the times that name none.
    quotes: bool | None = None  # None: they are read as in CSV, unless they seem to swallow rows.
    delimiter: str | None = None  # None: the header shows it.
    exact_spelling: bool = False  # Whether ids and classes that only look alike are meant so.

    @property
    def origins(self) -> tuple[str, ...]:
        return () if self.origin is None else (self.origin, *self.others)


@dataclass(frozen=True)
class Data:
    path: str | None = None  # Relative to the blueprint.
    format: Literal["tables", "hgb", "tu", "rdf", "facts"] = "tables"
    types: Mapping[str, Source] = field(default_factory=dict)
    defaults: Source = field(default_factory=Source)  # For a type with no entry in `types`.
    relation_column: int | None = None  # Of facts, from 1. None: the values show it.

    @property
    def relation_type(self) -> str | None:
        """The name of the node type whose nodes are the facts' relations, if there can be one."""
        return RELATION_TYPE if self.format == "facts" else None


@dataclass(frozen=True)
class Split:
    """A fraction left as None takes the format's own split, or else the default."""

    valid: float | None = None
    test: float | None = None
    by: Literal["time"] | None = None
    group: str | None = None
    folds: int | None = None
    files: Mapping[Literal["train", "valid", "test"], str] | None = None
    column: str | None = None  # Of the target's table, with each row's part.
    # In place of a fraction: the date or number at which the part begins, as it was typed.
    valid_from: str | None = None
    test_from: str | None = None

    @property
    def is_given(self) -> bool:
        """Whether the user's data says which rows each part has."""
        return bool(self.files or self.column)


@dataclass(frozen=True)
class TaskSpec:
    predict: Literal["class", "multilabel", "number", "link"]
    target: str | None = None  # None is the whole graph. Of a list of targets, the first.
    column: str | None = None  # Of a list of columns, the first.
    separator: str | None = None  # Between the labels in a multi-label cell.
    # The parser turns a role or node type into a slot number from 0, or one for each target.
    corrupt: int | tuple[int, ...] | Literal["all"] = -1
    negatives: Literal["random", "two_hop"] = "random"
    split: Split = field(default_factory=Split)
    forecast: Forecast | None = None
    sees: Literal["past", "part"] = "past"
    more_targets: tuple[str, ...] = ()
    more_columns: tuple[str, ...] = ()
    trusted: tuple[str, ...] = ()  # Types, and columns as `type.column`.
    known_after: Span | str | None = None  # A span, or a column of the target's table.
    has_times: bool = field(default=False, compare=False)  # If a target, or an end, has a `time`.

    @property
    def is_timed(self) -> bool:
        """Whether the examples have times, and each is predicted from its own past."""
        return self.sees == "past" and (self.has_times or self.forecast is not None)

    @property
    def has_timed_labels(self) -> bool:
        """Whether the labels are a table's cells, which do not say when they became known."""
        return self.is_timed and self.forecast is None and self.predict != "link"

    @property
    def hides_labels(self) -> bool:
        return self.has_timed_labels and self.known_after is None

    @property
    def known_column(self) -> str | None:
        return self.known_after if isinstance(self.known_after, str) else None

    @property
    def columns(self) -> tuple[str, ...]:
        return () if self.column is None else (self.column, *self.more_columns)

    @property
    def targets(self) -> tuple[str, ...]:
        return () if self.target is None else (self.target, *self.more_targets)

    def open_slots(self, schema: Schema, but: str | None = None) -> list[tuple[str, int]]:
        """The targets and slots that links are ranked in. `all` passes over the node type `but`."""
        found = []
        for number, name in enumerate(self.targets):
            types = schema.types[name].slots
            if self.corrupt == "all":
                lasts = (group[-1] for group in positions(len(types), schema.types[name].unordered))
                slots = [at for at in lasts if types[at] != but] or [0]
            else:
                slots = [self.corrupt if isinstance(self.corrupt, int) else self.corrupt[number]]
            found += [(name, slot % len(types)) for slot in slots]
        return found
