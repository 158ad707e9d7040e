"""Python identifiers and literals for users' names, which may be any text."""

import keyword
import re
import unicodedata
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.compiler.operators import NodeTypes, Operator, views_of
from hgcompile.runtime.swaps import peers
from hgcompile.runtime.views import View
from hgcompile.runtime.wiring import WHOLE_GRAPH, ViewNames

LONGEST_STEM = 32
# What `forward` calls other things, and the letters that read as digits.
RESERVED = (
    *("self", "x_dict", "graph", "row_weights", "x", "y", "g", "Tensor", "dict", "str"),
    *("l", "I", "O"),
)

Thing = TypeVar("Thing", bound=Hashable)


def identifier(name: str, longest: int = LONGEST_STEM) -> str:
    """`ml-latest-small` gives `ml_latest_small`. Two names may give the same identifier."""
    normal = unicodedata.normalize("NFKC", name)  # Python compares identifiers in this form.
    stem = "".join(c if f"_{c}".isidentifier() and c.isprintable() else "_" for c in normal)
    stem = re.sub("_+", "_", stem)[:longest].strip("_") or "unnamed"
    stem = stem if stem.isidentifier() else f"n{stem}"
    return f"{stem}_" if keyword.iskeyword(stem) else stem


def package_name(name: str) -> str:
    return identifier(name, longest=60)


def literal(text: str) -> str:
    """A string literal in double quotes, with all that is not printable escaped."""
    escaped = (c if c.isprintable() and c != "\\" else ascii(c)[1:-1] for c in text)
    return '"' + "".join(escaped).replace('"', '\\"') + '"'


class Names:
    """The variables, members and parameters of a schema's generated source.

    Users copy `forward` into subclasses, so these names must stay as they are between releases.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        as_written_first = sorted(schema.types, key=lambda name: identifier(name) != name)
        self._types = _distinct((name, identifier(name)) for name in as_written_first)

    def of(self, name: str) -> str:
        return self._types[name]

    def pools(self, name: str) -> str:
        """The variable for an edge type's contractions: `writes`."""
        return self._variables[name]

    def messages(self, carrier: NodeTypes) -> str:
        """The variable for what a carrier's operators give: `paper`, or `whole` for the graph."""
        return self._variables[carrier]

    def mix(self, carrier: NodeTypes) -> str:
        """The module that holds a carrier's weights: `via_paper`."""
        return self._parameters["via", carrier]

    def identity(self, name: str) -> str:
        """The parameter of an edge type's identity."""
        return self._parameters["identity", name]

    def locate(self, operator: Operator) -> str:
        """The values through which `forward` computes the operator."""
        is_node = self.schema.types[operator.source].is_node
        if operator.is_identity and not is_node:
            return self.identity(operator.source)
        pooled = f"x[{literal(operator.source)}]"
        if not is_node:
            pooled = f"{self.pools(operator.source)}.{self.views[operator.contraction][0]}"
        message = f"{self.messages(operator.carrier)}.{self.views[operator.expansion][1]}"
        return f"{pooled} -> {self.mix(operator.carrier)} -> {message}"

    @cached_property
    def views(self) -> dict[View, ViewNames]:
        """Each view's name among those of its type (`writes.paper`), and among those of its
        carrier (`paper.writes`)."""
        by_type: dict[View, str] = {}
        wanted: dict[NodeTypes, list[tuple[View, str]]] = {(): [(WHOLE_GRAPH, "readout")]}
        for name, views in self._views.items():
            slots = self._slot_names(self.schema.types[name])
            alike = Counter((carrier, view.slots) for carrier, view in views)
            keys = []
            for carrier, view in views:
                diagonal = [view.slots] * view.is_diagonal
                key = [slots[slot] for slot in view.key_slots]
                keys.append((view, "_".join(diagonal + (key or ["graph"]))))
                words = [self.of(name), *diagonal, *key * (alike[carrier, view.slots] > 1)]
                wanted.setdefault(carrier, []).append((view, "_".join(words)))
            by_type |= _distinct(keys, reserved=("onto", "own"))
        return {
            view: (by_type.get(view, "graph"), name)
            for views in wanted.values()
            for view, name in _distinct(views).items()
        }

    @cached_property
    def _views(self) -> dict[str, list[tuple[NodeTypes, View]]]:
        types = self.schema.types.items()
        return {name: list(views_of(relation, self.schema.pruning)) for name, relation in types}

    @cached_property
    def _variables(self) -> dict[str | NodeTypes, str]:
        wanted: dict[str | NodeTypes, str] = {
            (node.name,): self.of(node.name) for node in self.schema.nodes
        }
        wanted |= {edge.name: self.of(edge.name) for edge in self.schema.edges}
        for views in self._views.values():
            wanted |= {nodes: "_".join(map(self.of, nodes)) or "whole" for nodes, _ in views}
        return _distinct(wanted.items(), RESERVED)

    @cached_property
    def _parameters(self) -> dict[tuple[str, Hashable], str]:
        """Checkpoints store these. Each has a fixed word joined on, so none shadows a method."""
        wanted: dict[tuple[str, Hashable], str] = {("via", ()): "via_graph"}
        for name, views in self._views.items():
            wanted["identity", name] = f"{self.of(name)}_identity"
            for carrier, _ in views:
                wanted.setdefault(("via", carrier), "_".join(["via", *map(self.of, carrier)]))
        return _distinct(wanted.items())

    def _slot_names(self, relation: Relation) -> list[str]:
        if relation.roles:
            return [identifier(role) for role in relation.roles]
        groups = [peers(slot, relation.unordered) for slot in range(len(relation.slots))]
        return [
            self.of(node) + ("" if relation.slots.count(node) == len(group) else str(group[0]))
            for node, group in zip(relation.slots, groups, strict=True)
        ]


def _distinct(
    wanted: Iterable[tuple[Thing, str]], reserved: Iterable[str] = ()
) -> dict[Thing, str]:
    names: dict[Thing, str] = {}
    taken = set(reserved)
    for thing, stem in wanted:
        name, number = stem, 1
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
        names[thing] = name
        taken.add(name)
    return names
