"""The types of a graph, as frozen values."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter

from hgcompile.runtime.patterns import Cycles, Pattern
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
    derived: Pattern | None = None  # The node type of rings has the `Cycles` of their sides.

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
    def derived(self) -> Mapping[str, Pattern]:
        """The types whose rows a graph finds for itself, each after those that it needs."""
        return in_order_of_need(self.types)

    @cached_property
    def stored(self) -> "Schema":
        """The types that data has rows of: all but the derived ones."""
        nodes, edges = (
            tuple(t for t in kind if not t.derived) for kind in (self.nodes, self.edges)
        )
        return Schema(nodes, edges, self.pruning)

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
        if self.derived:
            facts["derived"] = sorted((name, _facts(p)) for name, p in self.derived.items())
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


def in_order_of_need(types: Mapping[str, Relation]) -> dict[str, Pattern]:
    """The patterns of the derived types. It raises `CycleError` if there is no such order."""
    patterns = {name: relation.derived for name, relation in types.items() if relation.derived}
    needs = {name: pattern.sources for name, pattern in patterns.items()}
    for name, pattern in patterns.items():
        if isinstance(pattern, Cycles) and not types[name].is_node:
            needs[types[name].slots[0]] = (name,)  # Rings are found with their sides.
    order = TopologicalSorter(needs).static_order()
    return {name: patterns[name] for name in order if name in patterns}


def _facts(pattern: Pattern) -> object:
    """A pattern without the names of its variables."""
    if isinstance(pattern, Cycles):
        return pattern
    number = pattern.variables.index
    return sorted((t.type, [*map(number, t.variables)], t.unordered) for t in pattern.terms)
