"""The `data` and `task` sections of a blueprint, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hgcompile.blueprint.forecast import Forecast

Key = tuple[str, ...]  # One column, or several for a composite key.
RELATION_TYPE = "relation"


@dataclass(frozen=True)
class Feature:
    kind: Literal["number", "category", "text", "date", "list", "vector"]
    split: str | None = None  # `{split: "|"}` in a blueprint, which makes the kind "list".


@dataclass(frozen=True)
class Source:
    """Where one type's rows come from. The keys from `dangling` on are inherited from `data`."""

    origin: str | None = None  # `from` in a blueprint.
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
    # In place of a fraction: the date or number at which the part begins, as it was typed.
    valid_from: str | None = None
    test_from: str | None = None


@dataclass(frozen=True)
class TaskSpec:
    predict: Literal["class", "multilabel", "number", "link"]
    target: str | None = None  # None is the whole graph.
    column: str | None = None
    separator: str | None = None  # Between the labels in a multi-label cell.
    corrupt: int = -1  # The parser turns a role or node type into a slot number from 0.
    negatives: Literal["random", "two_hop"] = "random"
    split: Split = field(default_factory=Split)
    forecast: Forecast | None = None
    sees: Literal["past", "part"] = "past"
