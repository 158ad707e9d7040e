"""One `Halo` on one graph: the matrices of its equation, and the loop over its steps."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from ..checks import check_names
from ..kernels.choice import back_end
from ..modes import is_traced, without_autocast
from ..wiring import HaloWiring
from .recompute import recomputed
from .terms import Forces, Matrices, Step, Update

Values = Mapping[str, Tensor]  # Node type -> [nodes, channels].


class Descent:
    """The `g` of `Halo.forward`.

    `y` names each node type's state, `matrices` has each edge type's `A`, `D` and `H`, and
    `degree` has each node type's `[nodes, 1]`.
    """

    def __init__(
        self, halo: Any, tensors: Mapping[str, Tensor], inputs: Iterable[Tensor], dtype: torch.dtype
    ) -> None:
        wiring: HaloWiring = halo.wiring
        self._halo, self._wiring, self._dtype = halo, wiring, dtype
        self._device = tensors["graphs"].device
        self._kernels = back_end(tensors, [tensors["graphs"].new_empty(0, dtype=dtype), *inputs])
        self._plan = self._kernels.halo_plan(wiring, tensors)
        self.y = {node: node for node in wiring.node_types}
        self.degree = {node: degree.to(dtype) for node, degree in self._plan.degree.items()}

        h: dict[str, dict[tuple[int, int], Tensor]] = {edge: {} for edge in wiring.edge_types}
        for (edge, p, q), matrix in zip(wiring.pairs, halo.compatibility, strict=True):
            h[edge][p, q] = matrix.to(dtype)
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

    def _updates(self, steps: Mapping[str, Step], relu: bool) -> dict[str, Update]:
        return {n: Update.of(n, steps[n], relu, self._wiring, self._halo.channels) for n in self.y}

    def _step(
        self, nodes: Iterable[str], y: Values, f: Values, updates: Mapping[str, Update]
    ) -> dict[str, Tensor]:
        chosen = {node: updates[node] for node in nodes}
        stepped: dict[str, Tensor] = self._kernels.step(y, f, self._plan, chosen)
        return stepped

    def _all_at_once(
        self, f: Values, updates: Mapping[str, Update], schedule: list[list[str]]
    ) -> dict[str, Tensor] | None:
        """A back end may offer this, which saves adding up the steps' gradients."""
        steps = getattr(self._kernels, "steps", None)
        return None if steps is None else steps(f, self._plan, updates, schedule)

    def _schedule(self, targets: Collection[str]) -> list[list[str]]:
        """For each step, the node types that still reach a target in the steps that are left."""
        schedule: list[list[str]] = []
        for _ in range(self._halo.steps):
            schedule.insert(0, [node for node in self._wiring.node_types if node in targets])
            targets = [n for node in schedule[0] for n in (node, *self._wiring.neighbours[node])]
        return schedule

    def _descend_again(
        self, f: Values, updates: Mapping[str, Update], schedule: list[list[str]]
    ) -> dict[str, Tensor]:
        def step(k: int, state: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
            y, rest = dict(zip(f, state, strict=True)), iter(constants)
            start = {node: next(rest) for node in f}
            given = {node: update.with_tensors(rest) for node, update in updates.items()}
            with self.full_precision():
                return list((y | self._step(schedule[k], y, start, given)).values())

        values = list(f.values())
        constants = [*values, *(x for update in updates.values() for x in update.tensors())]
        return dict(zip(f, recomputed(step, len(schedule), values, constants), strict=True))
