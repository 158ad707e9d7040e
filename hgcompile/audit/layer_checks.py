"""Checks of a generated layer on random graphs: its signatures, its values, its equivariance."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from types import ModuleType
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from hgcompile.audit.findings import culprits, differing, gradients, operator_name
from hgcompile.audit.reference import OperatorKey, layer_output
from hgcompile.audit.samples import Sample, random_graphs
from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.compiler.operators import Pair, whole_views

LAYERS = ("EquivariantLayer", "Encoder", "Decoder", "Readout")


def ends_of(kind: str, schema: Schema) -> tuple[Sequence[Relation], Sequence[Relation]]:
    """The types that a kind of layer reads, and those that it writes."""
    everything = schema.nodes + schema.edges
    return {
        "EquivariantLayer": (everything, everything),
        "Encoder": (everything, schema.nodes),
        "Decoder": (schema.nodes, schema.edges),
        "Readout": (everything, ()),
    }[kind]


def expected_keys(kind: str, schema: Schema, pairs: Sequence[Pair]) -> list[OperatorKey]:
    """The keys that the `operator_state()` of a layer with biases should have."""
    sources, targets = ({end.name: end for end in ends} for ends in ends_of(kind, schema))

    def patterns(relation: Relation) -> Sequence[str]:
        return [view.slots for view in whole_views(relation, schema.pruning.diagonals)]

    keys: list[OperatorKey]
    if kind == "Readout":
        keys = [(name, None, f"{p}->") for name, end in sources.items() for p in patterns(end)]
        return [*keys, (None, None, "->")]
    keys = [
        (operator.source, operator.target, operator.signature)
        for pair in pairs
        if pair.source.name in sources and pair.target.name in targets
        for operator in pair.operators
    ]
    return keys + [(None, name, f"->{p}") for name, end in targets.items() for p in patterns(end)]


def signature_faults(package: ModuleType, kind: str, keys: Sequence[OperatorKey]) -> Iterator[str]:
    found, expected = getattr(package, kind)(1, 1).operator_state(), set(keys)
    yield from (f"{operator_name(key)}: missing" for key in keys if key not in found)
    yield from (f"{operator_name(k)}: not in the blueprint" for k in found if k not in expected)


class Bench:
    """One layer, in float64, whose random weights can be switched on a few at a time."""

    def __init__(self, package: ModuleType, kind: str, schema: Schema, pool: str) -> None:
        sources, targets = ends_of(kind, schema)
        # Unequal widths expose a block of a fused matrix that is cut in the wrong place.
        widths = {end.name: 1 + number % 2 for number, end in enumerate(sources)}
        outs = {end.name: 2 - number % 3 // 2 for number, end in enumerate(targets)}
        self.layer = getattr(package, kind)(widths, 2 if kind == "Readout" else outs, pool=pool)
        self.layer.double()
        self.pool = pool
        self.sparse = package.runtime.graph.sparse
        self.weights = {
            key: torch.randn_like(weight) for key, weight in self.layer.operator_state().items()
        }
        self.live: set[OperatorKey] | None = None  # None until weights are first loaded.

        parts = random_graphs(schema)
        self.sample = Sample.join(parts)
        self.graph = package.Graph.from_graphs([part.graph(package) for part in parts])
        self.x = self.sample.features(widths)

    def timed(self, package: ModuleType) -> "Bench":
        """The same layer on the same graph with times. It takes the place of this bench."""
        self.sample = self.sample.timed()
        self.graph = self.sample.graph(package)
        return self

    def switch_on(self, keys: Sequence[OperatorKey]) -> dict[OperatorKey, Tensor]:
        """Set every other weight to 0, and return these."""
        state = {key: self.weights[key] for key in keys}
        if changed := self.weights.keys() if self.live is None else self.live ^ state.keys():
            zeros = cache(partial(torch.zeros, dtype=torch.float64))
            self.layer.load_operator_state(
                {k: state[k] if k in state else zeros(self.weights[k].shape) for k in changed}
            )
        self.live = set(state)
        return state

    def run(self, x: Mapping[str, Tensor], graph: Any) -> dict[str | None, Tensor]:
        # Long pools are summed in pieces. With pieces of 2, small graphs take that path too.
        with patch.object(self.sparse, "LONGEST_BAG", 2):
            y = self.layer(x, graph)
        return {None: y} if isinstance(y, Tensor) else y


def agreement_faults(bench: Bench, keys: Sequence[OperatorKey]) -> Iterator[str]:
    x = {name: value.requires_grad_() for name, value in bench.x.items()}
    keys = [key for key in keys if key in bench.weights]
    weights = {key: bench.weights[key].detach().requires_grad_() for key in keys}

    def outputs(chosen: Sequence[OperatorKey]) -> tuple[dict[Any, Tensor], dict[Any, Tensor]]:
        state = {key: weights[key] for key in bench.switch_on(chosen)}
        expected = layer_output(state, x, bench.sample, bench.pool)
        found = bench.run(x, bench.graph)
        return found, {name: torch.zeros_like(y) for name, y in found.items()} | expected

    def values_differ(chosen: Sequence[OperatorKey]) -> bool:
        with torch.no_grad():
            return bool(differing(*outputs(chosen)))

    def gradients_differ(chosen: Sequence[OperatorKey]) -> bool:
        found, expected = outputs(chosen)
        ours = gradients(found, x, list(bench.layer.parameters()))
        return bool(differing(ours, gradients(expected, x, [weights[key] for key in chosen])))

    differs = f"differs from the reference with pool={bench.pool!r}"
    if values_differ(keys):
        yield from _blame(keys, values_differ, differs)
    elif gradients_differ(keys):
        yield from _blame(keys, gradients_differ, f"its gradient {differs}")


def equivariance_faults(package: ModuleType, bench: Bench) -> Iterator[str]:
    sample, order = bench.sample.shuffled()
    graph, x = sample.graph(package), {name: x[order[name]] for name, x in bench.x.items()}

    @torch.no_grad()
    def fails(chosen: Sequence[OperatorKey]) -> bool:
        bench.switch_on(chosen)
        before = bench.run(bench.x, bench.graph)
        moved = {name: y if name is None else y[order[name]] for name, y in before.items()}
        return bool(differing(bench.run(x, graph), moved))

    swaps = ", or on a swap within a row" * any(edge.unordered for edge in sample.schema.edges)
    if fails(keys := list(bench.weights)):
        yield from _blame(
            keys, fails, f"depends on how nodes or rows are numbered{swaps} (pool={bench.pool!r})"
        )


def _blame(
    keys: Sequence[OperatorKey], fails: Callable[[Sequence[OperatorKey]], bool], problem: str
) -> Iterator[str]:
    """A layer is linear in its weights, so a fault stays when the other weights are set to 0."""
    if fails([]):
        yield f"with every weight at 0, the output {problem.removeprefix('its ')}"
        return
    found = False
    for key in culprits(keys, fails):
        found = True
        yield f"{operator_name(key)}: {problem}"
    if not found:
        yield f"no operator is wrong alone, but their sum {problem.removeprefix('its ')}"
