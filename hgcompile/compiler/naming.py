"""Python identifiers and literals for users' names, which may be any text."""

import keyword
import re
import unicodedata
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import TypeVar

from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.compiler.operators import NodeTypes, Operator, views_of
from hgcompile.runtime.views import View

LONGEST_STEM = 32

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
    """The variables of a schema's generated source. No two are equal.

    All but the types' own identifiers have a fixed word joined on (`_by_`, `_from_`, `via_`), so
    they cannot shadow a keyword, a module attribute or an import.
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        as_written_first = sorted(schema.types, key=lambda name: identifier(name) != name)
        self._types = _distinct((name, identifier(name)) for name in as_written_first)

    def of(self, name: str) -> str:
        return self._types[name]

    def pooled(self, view: View) -> str:
        """The result of a contraction: `writes_by_paper`."""
        return self._variables["by", view]

    def message(self, view: View) -> str:
        """What an expansion spreads: `writes_from_paper`."""
        return self._variables["from", view]

    def mix(self, carrier: NodeTypes) -> str:
        """The module that holds a carrier's weights: `via_paper`."""
        return self._variables["via", carrier]

    def identity(self, name: str) -> str:
        """The parameter of an edge type's identity, and the variable for its result."""
        return self._variables["identity", name]

    def locate(self, operator: Operator) -> str:
        """The variables through which `forward` computes the operator."""
        is_node = self.schema.types[operator.source].is_node
        if operator.is_identity and not is_node:
            return self.identity(operator.source)
        is_direct = is_node and operator.carrier
        pooled = (
            f"x[{literal(operator.source)}]" if is_direct else self.pooled(operator.contraction)
        )
        return f"{pooled} -> {self.mix(operator.carrier)} -> {self.message(operator.expansion)}"

    @cached_property
    def _variables(self) -> dict[tuple[str, Hashable], str]:
        # Parameters are named first: checkpoints store their names, which roles must not change.
        parameters: dict[tuple[str, Hashable], str] = {("via", ()): "via_graph"}
        values: dict[tuple[str, Hashable], str] = {}
        for name, relation in self.schema.types.items():
            parameters["identity", name] = f"{self.of(name)}_identity"
            slots = self._slot_names(relation)
            for carrier, view in views_of(relation, self.schema.pruning):
                stem = f"{self.of(name)}_{view.slots}" if view.is_diagonal else self.of(name)
                key = "_".join(slots[slot] for slot in view.key_slots) or "graph"
                values["by", view] = f"{stem}_by_{key}"
                values["from", view] = f"{stem}_from_{key}"
                parameters.setdefault(("via", carrier), "_".join(["via", *map(self.of, carrier)]))
        return _distinct((parameters | values).items())

    def _slot_names(self, relation: Relation) -> list[str]:
        if relation.roles:
            return [identifier(role) for role in relation.roles]
        return [
            self.of(node) if relation.slots.count(node) == 1 else f"{self.of(node)}{slot}"
            for slot, node in enumerate(relation.slots)
        ]


def _distinct(wanted: Iterable[tuple[Thing, str]]) -> dict[Thing, str]:
    names: dict[Thing, str] = {}
    taken: set[str] = set()
    for thing, stem in wanted:
        name, number = stem, 1
        while name in taken:
            number += 1
            name = f"{stem}_{number}"
        names[thing] = name
        taken.add(name)
    return names
