"""One `Halo` on one graph: the matrices of its equation, and the loop over its steps."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checks import check_names
from ..kernels.choice import back_end
from ..modes import is_traced, without_autocast
from ..wiring import HaloWiring
from .recompute import recomputed
from .terms import Forces, Matrices, Step, Update
from .weighted import WeightedRows, WeightedTerm

Values = Mapping[str, Tensor]  # Node type -> [nodes, channels].


class Updates(NamedTuple):
    by_node: dict[str, Update]  # For the back end.
    weighted: list[WeightedTerm]  # The terms that those leave out.


class Descent:
    """The `g` of `Halo.forward`.

    `y` names each node type's state, `matrices` has each edge type's `A`, `D` and `H`, and
    `degree` has each node type's `[nodes, 1]`.
    """

    def __init__(
        self,
        halo: Any,
        tensors: Mapping[str, Tensor],
        inputs: Iterable[Tensor],
        dtype: torch.dtype,
        row_weights: Mapping[str, Tensor],
    ) -> None:
        wiring: HaloWiring = halo.wiring
        self._halo, self._wiring, self._dtype = halo, wiring, dtype
        self._device = tensors["graphs"].device
        like = tensors["graphs"].new_empty(0, dtype=dtype)
        self._kernels = back_end(tensors, [like, *inputs])
        self._plan = self._kernels.halo_plan(wiring, tensors)
        self.y = {node: node for node in wiring.node_types}
        self.degree = {node: degree.to(dtype) for node, degree in self._plan.degree.items()}
        self._rows = WeightedRows(wiring, tensors, row_weights, like) if row_weights else None
        if self._rows is not None:
            self.degree = self._rows.degree

        h: dict[str, dict[tuple[int, int], Tensor]] = {edge: {} for edge in wiring.edge_types}
        learned = halo.compatibility_weights()
        for (edge, p, q), pair in wiring.tied.items():
            h[edge][p, q] = learned[pair].to(dtype)
        self.matrices = {
            edge: Matrices(
                {(p, q): (edge, p, q) for p, q in h[edge]},
                {p: (edge, p, p) for p, _ in h[edge]},
                h[edge],
            )
            for edge in wiring.edge_types
        }

    def full_precision(self) -> AbstractContextManager[Any]:
        """Degrees overflow half precision, so autocast is off within this."""
        return without_autocast(self._device)

    def descend(
        self, f: Values, steps: Mapping[str, Step], targets: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Start from `y = f` and take all the steps."""
        targets = self._wiring.node_types if targets is None else targets
        targets = [targets] if isinstance(targets, str) else targets
        check_names("targets", targets, needed=(), known=self._wiring.node_types)
        schedule, updates = self._schedule(targets), self._updates(steps, self._halo.prox == "relu")
        y = start = {node: values.to(self._dtype) for node, values in f.items()}
        if self._halo.recompute and schedule and torch.is_grad_enabled() and not is_traced():
            y = self._descend_again(start, updates, schedule)
        elif (last := self._all_at_once(start, updates, schedule)) is not None:
            y = last
        else:
            for nodes in schedule:
                y = self._step(nodes, y, start, updates)
        return {node: y[node].to(f[node].dtype) for node in targets}

    def linear(self, force: Forces) -> Callable[[Values], dict[str, Tensor]]:
        """The force as a function of `y`."""
        steps = {n: Step(0, torch.ones_like(self.degree[n]), force[n]) for n in self.y}
        updates = self._updates(steps, relu=False)
        return lambda y: self._step(y, y, {n: torch.zeros_like(y[n]) for n in y}, updates)

    def _updates(self, steps: Mapping[str, Step], relu: bool) -> Updates:
        updates = Updates({}, [])
        for node in self.y:
            keep, rate, force = steps[node]
            if self._rows is not None:
                updates.weighted.extend(self._rows.terms(force))
                force = [term for term in force if term.counts[0] not in self._rows.edges]
            step, channels = Step(keep, rate, force), self._halo.channels
            updates.by_node[node] = Update.of(node, step, relu, self._wiring, channels)
        return updates

    def _step(
        self, nodes: Iterable[str], y: Values, f: Values, updates: Updates
    ) -> dict[str, Tensor]:
        chosen = {node: updates.by_node[node] for node in nodes}
        if self._rows is not None:
            f = self._rows.pulled(f, y, updates.weighted, chosen)
        stepped: dict[str, Tensor] = self._kernels.step(y, f, self._plan, chosen)
        return stepped

    def _all_at_once(
        self, f: Values, updates: Updates, schedule: list[list[str]]
    ) -> dict[str, Tensor] | None:
        """A back end may offer this, which saves adding up the steps' gradients."""
        steps = None if updates.weighted else getattr(self._kernels, "steps", None)
        return None if steps is None else steps(f, self._plan, updates.by_node, schedule)

    def _schedule(self, targets: Collection[str]) -> list[list[str]]:
        """For each step, the node types that still reach a target in the steps that are left."""
        schedule: list[list[str]] = []
        for _ in range(self._halo.steps):
            schedule.insert(0, [node for node in self._wiring.node_types if node in targets])
            targets = [n for node in schedule[0] for n in (node, *self._wiring.neighbours[node])]
        return schedule

    def _descend_again(
        self, f: Values, updates: Updates, schedule: list[list[str]]
    ) -> dict[str, Tensor]:
        def step(k: int, state: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
            y, rest = dict(zip(f, state, strict=True)), iter(constants)
            start = {node: next(rest) for node in f}
            given = Updates(
                {node: update.with_tensors(rest) for node, update in updates.by_node.items()},
                [WeightedTerm(term.pair, next(rest), next(rest)) for term in updates.weighted],
            )
            with self.full_precision():
                return list((y | self._step(schedule[k], y, start, given)).values())

        values = list(f.values())
        constants = [*values, *(x for update in updates.by_node.values() for x in update.tensors())]
        constants += [x for term in updates.weighted for x in (term.weights, term.matrix)]
        return dict(zip(f, recomputed(step, len(schedule), values, constants), strict=True))
