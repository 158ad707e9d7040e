"""What each generated module costs, as formulas in the width and in the rows of each type.

The report evaluates them as its reader types. A term `[factor, limit, ...]` stands for `factor`
times the least of its limits, and a limit (a list of types) for the product of their rows.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from itertools import permutations
from operator import or_
from typing import Any

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.families import architecture
from hgcompile.compiler.lowering import lower, lower_halo, standard_layers
from hgcompile.compiler.naming import Names
from hgcompile.compiler.operators import Pair
from hgcompile.runtime.views import View
from hgcompile.runtime.wiring import WHOLE_GRAPH, Carrier, Wiring, is_direct

Limit = tuple[str, ...]
Terms = Counter[frozenset[Limit]]
Cost = tuple[int, int, Terms, Terms]


def module_costs(
    blueprint: Blueprint, pairs: Sequence[Pair], with_model: bool
) -> list[dict[str, Any]]:
    """For each module: its `[width, width]` matrices and its biases, the rows that a matrix
    multiplies, and the rows that are held in memory."""
    schema, names = blueprint.schema, Names(blueprint.schema)
    numbers = {name: number for number, name in enumerate(schema.types)}
    costs = {}
    if with_model and blueprint.task is not None and blueprint.train.learns:
        costs["Model, its layers"] = _model(blueprint, pairs, names)
    costs |= {s.name: _layer(lower(schema, pairs, names, s)) for s in standard_layers(schema)}
    costs["Halo, one step"] = _halo(schema)

    def listed(terms: Terms) -> list[list[Any]]:
        return [
            [factor, *([numbers[name] for name in limit] for limit in sorted(limits))]
            for limits, factor in terms.items()
        ]

    return [
        {
            "name": name,
            "matrices": matrices,
            "biases": biases,
            "multiplied": listed(multiplied),
            "held": listed(held),
        }
        for name, (matrices, biases, multiplied, held) in costs.items()
    ]


def _model(blueprint: Blueprint, pairs: Sequence[Pair], names: Names) -> Cost:
    """The layers that the task's model keeps, each as often as it is used, and any HALO."""
    schema, plan = blueprint.schema, architecture(blueprint)
    used = filter(None, (plan.start, *plan.hidden, plan.encoder, *plan.decoder))
    costs = [_layer(lower(schema, pairs, names, spec)) for spec in used]
    if blueprint.train.model == "halo":
        matrices, biases, multiplied, held = _halo(schema)
        multiplied = Counter({rows: n * blueprint.train.steps for rows, n in multiplied.items()})
        costs.append((matrices, biases, multiplied, held))
    return (
        sum(cost[0] for cost in costs),
        sum(cost[1] for cost in costs),
        sum((cost[2] for cost in costs), Terms()),
        reduce(or_, (cost[3] for cost in costs), Terms()),  # One layer's values at a time.
    )


def _layer(wiring: Wiring) -> Cost:
    matrices, biases = len(wiring.identities), 0
    multiplied = _rows(wiring.identities)
    held = _rows([*wiring.sources, *wiring.targets])
    for carrier in wiring.carriers.values():
        biases += 0 if carrier.nodes else len(carrier.expansions)
        sources = [_keys(carrier, view) for view in carrier.contractions]
        targets = [_keys(carrier, view) for view in carrier.expansions]
        gaps = set(carrier.without)
        matrices += len(sources) * len(targets) - len(gaps)
        multiplied.update(
            source | target
            for i, source in enumerate(sources)
            for j, target in enumerate(targets)
            if not (carrier.matched and (i, j) in gaps)  # A dense mix multiplies its gaps too.
        )
        views = zip(carrier.contractions + carrier.expansions, sources + targets, strict=True)
        held.update(keys for view, keys in views if not is_direct(view, carrier))
    return matrices, biases, multiplied, held


def _keys(carrier: Carrier, view: View) -> frozenset[Limit]:
    """A dense carrier has a key for every node; a matched one only those that the rows hold."""
    if not carrier.matched:
        return frozenset([carrier.nodes])
    return frozenset([carrier.nodes, (view.type,)])


def _halo(schema: Schema) -> Cost:
    """A step multiplies once for each slot, and once for each pair of slots on its smaller side."""
    edges = [edge for edge in schema.edges if len(edge.slots) > 1]
    ends = [pair for edge in edges for pair in permutations(edge.slots, 2)]
    multiplied = _rows(slot for edge in edges for slot in edge.slots)
    multiplied.update(frozenset([(first,), (second,)]) for first, second in ends)
    held = multiplied + _rows(3 * [node.name for node in schema.nodes])  # `f`, `y` and the result.
    return len(lower_halo(schema).learned), 0, multiplied, held


def _rows(types: Iterable[str]) -> Terms:
    return Counter(frozenset([() if name == WHOLE_GRAPH.type else (name,)]) for name in types)
