"""Turn a layer's wiring into the statements of its `forward`, for the template to lay out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple

from hgcompile.compiler import wording
from hgcompile.compiler.lowering import LayerSpec
from hgcompile.compiler.naming import Names
from hgcompile.runtime.views import View
from hgcompile.runtime.wiring import WHOLE_GRAPH, Carrier, Wiring


class Pool(NamedTuple):
    """`variable = g[type].pool(x[type])`"""

    variable: str
    type: str
    notes: list[str]


class Argument(NamedTuple):
    """`keyword=value`, where the value is a member of a variable, or comes from an input."""

    keyword: str
    note: str
    variable: str = ""
    member: str = ""
    input: str | None = None  # The type whose `x` is read, and pooled if there is a `member`.
    weight: str = ""  # The parameter that multiplies it.


class Mix(NamedTuple):
    variable: str
    carrier: Carrier
    comment: str
    arguments: list[Argument]


class Spread(NamedTuple):
    type: str
    arguments: list[Argument]


@dataclass(frozen=True)
class LayerSource:
    spec: LayerSpec
    wiring: Wiring
    constant: str  # The name of its wiring in wiring.py.
    operators: int
    pools: list[Pool]
    mixes: list[Mix]
    spreads: list[Spread]

    @property
    def is_readout(self) -> bool:
        return WHOLE_GRAPH.type in self.spec.targets


def layer_source(spec: LayerSpec, wiring: Wiring, names: Names) -> LayerSource:
    carriers, types = wiring.carriers.values(), names.schema.types
    pooled = [name for name in spec.sources if name in wiring.contracted]
    return LayerSource(
        spec,
        wiring,
        re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", spec.name).upper(),
        len(wiring.identities) + sum(map(_count, carriers)),
        [_pool(name, wiring, names) for name in pooled if not types[name].is_node],
        [_mix(carrier, names) for carrier in carriers],
        [_spread(name, wiring, names) for name in spec.targets if name in wiring.expanded],
    )


def declaration(name: str, names: Names) -> str:
    """`writes(author, paper)`, in identifiers, which are safe in a comment."""
    return wording.declaration(names.schema.types[name], names.of)


def _pool(name: str, wiring: Wiring, names: Names) -> Pool:
    views = wiring.contracted[name].views
    notes = [f".{names.views[view][0]} {_note(view, 'as_contraction')}" for view in views]
    return Pool(names.pools(name), name, notes)


def _mix(carrier: Carrier, names: Names) -> Mix:
    def argument(view: View) -> Argument:
        key, keyword = names.views[view]
        if not names.schema.types[view.type].is_node:
            return Argument(keyword, _note(view, "as_contraction"), names.pools(view.type), key)
        member = "" if carrier.nodes else key
        return Argument(keyword, view.as_contraction, member=member, input=view.type)

    arguments = list(map(argument, carrier.contractions))
    return Mix(names.messages(carrier.nodes), carrier, _mix_comment(carrier, names), arguments)


def _mix_comment(carrier: Carrier, names: Names) -> str:
    if not carrier.contractions:
        return "The biases alone."
    gaps = f" - {len(carrier.without)}" if carrier.without else ""
    count = _count(carrier)
    arithmetic = f"{len(carrier.contractions)} x {len(carrier.expansions)}{gaps} = {count}"
    ending = " that occurs" if carrier.matched else "" if carrier.nodes else ", with the biases"
    return (
        f"{arithmetic} operator{'s' * (count != 1)} at each {_key(carrier.nodes, names)}{ending}."
    )


def _spread(name: str, wiring: Wiring, names: Names) -> Spread:
    slots = names.schema.types[name].slots

    def argument(keyword: str, view: View) -> Argument:
        variable = names.messages(tuple(slots[slot] for slot in view.key_slots))
        return Argument(keyword, _note(view, "as_expansion"), variable, names.views[view][1])

    arguments = [argument(names.views[view][0], view) for view in wiring.expanded[name].views]
    itself = View(name, "a", "a")
    own = wiring.carriers.get(names.mix((name,))) if slots == (name,) else None
    if own is not None and itself in own.expansions:
        arguments.append(argument("onto", itself))
    if name in wiring.identities:
        note = "{0}->{0}".format(ascii_lowercase[: len(slots)])
        identity = Argument("onto", note, input=name, weight=names.identity(name))
        if name in wiring.contracted:
            identity = identity._replace(variable=names.pools(name), member="own", input=None)
        arguments.append(identity)
    return Spread(name, arguments)


def _note(view: View, half: str) -> str:
    """`ab->a`. An unordered type's view is `ab->a + ab->b`, or its first of many readings."""
    first, *others = (getattr(reading, half) for reading in view.readings)
    return " + ".join([first, *others]) if len(others) < 2 else f"{first} + {len(others)} more"


def _key(nodes: Sequence[str], names: Names) -> str:
    """What one key stands for: `graph`, `paper` or `(author, paper)`."""
    listed = ", ".join(map(names.of, nodes))
    return f"({listed})" if len(nodes) > 1 else listed or "graph"


def _count(carrier: Carrier) -> int:
    return len(carrier.contractions) * len(carrier.expansions) - len(carrier.without)
