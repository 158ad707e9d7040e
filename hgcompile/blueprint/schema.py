"""The types of a graph, as frozen values."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from hgcompile.runtime.swaps import Groups

MAX_SLOTS = 13  # A signature has up to twice as many letters, and the alphabet has 26.


@dataclass(frozen=True)
class Relation:
    """A node type or an edge type. A node type has one slot, of itself, and one row per node."""

    name: str
    slots: tuple[str, ...]
    features: int | None = None
    roles: tuple[str, ...] | None = None
    symmetric: bool = False
    unordered: Groups = ()

    @property
    def is_node(self) -> bool:
        return self.slots == (self.name,)


@dataclass(frozen=True, order=True)
class Drop:
    """Operators to leave out. An empty field stands for any."""

    source: str = ""
    target: str = ""
    signature: str = ""


@dataclass(frozen=True)
class Pruning:
    diagonals: bool = True
    max_shared: int | None = None
    drop: frozenset[Drop] = frozenset()
    max_operators: int = 250_000


@dataclass(frozen=True)
class Schema:
    """Types are held in order of name, so that the order in a blueprint never matters."""

    nodes: tuple[Relation, ...]
    edges: tuple[Relation, ...]
    pruning: Pruning = field(default_factory=Pruning)

    def __post_init__(self) -> None:
        for kind in ("nodes", "edges"):
            ordered = sorted(getattr(self, kind), key=lambda relation: relation.name)
            object.__setattr__(self, kind, tuple(ordered))

    @cached_property
    def types(self) -> Mapping[str, Relation]:
        """Node types, then edge types, by name."""
        return {relation.name: relation for relation in self.nodes + self.edges}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of what decides a weight's meaning. Checkpoints store it: keep it stable."""
        facts: dict[str, object] = {
            "types": [(relation.name, relation.slots) for relation in self.types.values()],
            "diagonals": self.pruning.diagonals,
            "max_shared": self.pruning.max_shared,
            "drop": [(d.source, d.target, d.signature) for d in sorted(self.pruning.drop)],
        }
        if unordered := {edge.name: edge.unordered for edge in self.edges if edge.unordered}:
            facts["unordered"] = unordered
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
