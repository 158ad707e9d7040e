"""Turn a layer's wiring into the statements of its `forward`, for the template to lay out."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple

from hgcompile.compiler.lowering import LayerSpec
from hgcompile.compiler.naming import Names, literal
from hgcompile.runtime.views import View
from hgcompile.runtime.wiring import WHOLE_GRAPH, Carrier, Wiring


class Line(NamedTuple):
    code: str
    note: str = ""


@dataclass(frozen=True)
class Call:
    """`results = function(arguments)`, under a comment."""

    comment: str
    results: list[Line]
    function: str
    arguments: list[Line]


@dataclass(frozen=True)
class LayerSource:
    spec: LayerSpec
    wiring: Wiring
    constant: str  # The name of its wiring in wiring.py.
    operators: int
    contractions: list[Call]
    mixes: list[Call]
    expansions: list[Call]

    @property
    def reads_input(self) -> bool:
        return self.operators > 0

    @property
    def is_readout(self) -> bool:
        return WHOLE_GRAPH.type in self.spec.targets


def layer_source(spec: LayerSpec, wiring: Wiring, names: Names) -> LayerSource:
    carriers = wiring.carriers.values()
    return LayerSource(
        spec,
        wiring,
        re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", spec.name).upper(),
        len(wiring.identities) + sum(map(_count, carriers)),
        [_contraction(name, wiring, names) for name in spec.sources if name in wiring.contracted],
        [_mix(carrier, names) for carrier in carriers],
        [_expansion(name, wiring, names) for name in spec.targets if name in wiring.expanded],
    )


def declaration(name: str, names: Names) -> str:
    """`writes(author, paper)`, in identifiers, which are safe in a comment."""
    relation = names.schema.types[name]
    slots = ", ".join(map(names.of, relation.slots))
    return names.of(name) if relation.is_node else f"{names.of(name)}({slots})"


def _contraction(name: str, wiring: Wiring, names: Names) -> Call:
    views = wiring.contracted[name].views
    results = [Line(names.pooled(v), f"{v.as_contraction}  {_shape(v, names)}") for v in views]
    arguments = [f"x[{literal(name)}]", f"plan.sources[{literal(name)}]", "self.pool"]
    if name in wiring.identities:
        letters = _letters(name, names)
        note = f"{letters}->{letters}  [rows, out], row by row"
        results.insert(0, Line(names.identity(name), note))
        arguments.append(f"self.{names.identity(name)}")
    return Call(declaration(name, names), results, "contract", [Line(a) for a in arguments])


def _mix(carrier: Carrier, names: Names) -> Call:
    arguments = [
        Line(
            f"x[{literal(view.type)}]" if carrier.nodes == (view.type,) else names.pooled(view),
            view.as_contraction,
        )
        for view in carrier.contractions
    ]
    if carrier.matched:
        arguments.append(Line(f"matches=plan.matches[{literal(carrier.name)}]"))
    if not carrier.contractions:
        arguments.append(Line("graphs=plan.num_graphs"))
    results = [
        Line("readout", "[graph, out]")
        if view == WHOLE_GRAPH
        else Line(names.message(view), view.as_expansion)
        for view in carrier.expansions
    ]
    return Call(_mix_comment(carrier, names), results, f"self.{carrier.name}", arguments)


def _mix_comment(carrier: Carrier, names: Names) -> str:
    if not carrier.contractions:
        return "the biases alone."
    gaps = f" - {len(carrier.without)}" if carrier.without else ""
    count = _count(carrier)
    arithmetic = f"{len(carrier.contractions)} x {len(carrier.expansions)}{gaps} = {count}"
    ending = " that occurs" if carrier.matched else "" if carrier.nodes else ", with the biases"
    return (
        f"{arithmetic} operator{'s' * (count != 1)}, at each {_key(carrier.nodes, names)}{ending}."
    )


def _expansion(name: str, wiring: Wiring, names: Names) -> Call:
    arguments = [Line(f"plan.targets[{literal(name)}]")]
    arguments += [Line(names.message(v), v.as_expansion) for v in wiring.expanded[name].views]
    function = "expand"
    itself = View(name, "a", "a")
    own = wiring.carriers.get(names.mix((name,))) if names.schema.types[name].is_node else None
    if own is not None and itself in own.expansions:
        function = f"{names.message(itself)} + expand"
    if name in wiring.identities:
        has_contractions = name in wiring.contracted
        identity = names.identity(name)
        onto = identity if has_contractions else f"x[{literal(name)}] @ self.{identity}"
        arguments.append(Line(f"onto={onto}", "{0}->{0}".format(_letters(name, names))))
    return Call(declaration(name, names), [Line(f"y[{literal(name)}]")], function, arguments)


def _shape(view: View, names: Names) -> str:
    slots = names.schema.types[view.type].slots
    return f"[{_key([slots[slot] for slot in view.key_slots], names)}, in]"


def _key(nodes: Sequence[str], names: Names) -> str:
    """What one key stands for: `graph`, `paper` or `(author, paper)`."""
    listed = ", ".join(map(names.of, nodes))
    return f"({listed})" if len(nodes) > 1 else listed or "graph"


def _letters(name: str, names: Names) -> str:
    return ascii_lowercase[: len(names.schema.types[name].slots)]


def _count(carrier: Carrier) -> int:
    return len(carrier.contractions) * len(carrier.expansions) - len(carrier.without)
