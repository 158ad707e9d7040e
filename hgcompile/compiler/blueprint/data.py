"""The `data` and `task` sections of a blueprint, as frozen values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Key = tuple[str, ...]  # One column, or several for a composite key.


@dataclass(frozen=True)
class Feature:
    kind: Literal["number", "category", "text", "date", "list", "vector"]
    split: str | None = None  # `{split: "|"}` in a blueprint, which makes the kind "list".


@dataclass(frozen=True)
class Source:
    """Where one type's rows come from. `encoding`, `decimal` and `dangling` are already inherited."""

    origin: str | None = None  # `from` in a blueprint.
    key: Key | None = None
    ends: tuple[Key, ...] | None = None
    time: str | None = None
    features: Mapping[str, Feature] = field(default_factory=dict)
    dangling: Literal["error", "drop"] = "error"
    encoding: str = "utf-8-sig"
    decimal: str = "."


@dataclass(frozen=True)
class Data:
    path: str | None = None  # Relative to the blueprint.
    format: Literal["tables", "hgb", "tu", "rdf"] = "tables"
    types: Mapping[str, Source] = field(default_factory=dict)


@dataclass(frozen=True)
class Split:
    """A fraction left as None takes the format's own split, or else the default."""

    valid: float | None = None
    test: float | None = None
    by: Literal["time"] | None = None
    group: str | None = None
    folds: int | None = None
    files: Mapping[Literal["train", "valid", "test"], str] | None = None


@dataclass(frozen=True)
class Task:
    predict: Literal["class", "multilabel", "number", "link"]
    target: str | None = None  # None is the whole graph.
    column: str | None = None
    corrupt: int = -1  # The parser turns a role or node type into a slot number from 0.
    negatives: Literal["random", "two_hop"] = "random"
    split: Split = field(default_factory=Split)
