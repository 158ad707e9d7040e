"""One `Halo` on one graph: the matrices of its equation, and the loop over its steps."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from ..checks import check_names
from ..kernels import tuned
from ..kernels.choice import back_end
from ..kernels.native.halo import Schedule, can_take, take_steps
from ..kernels.native.halo_layout import MOST_ROWS, Layout
from ..kernels.native.tensors import suits
from ..modes import is_traced, without_autocast
from ..wiring import HaloWiring
from .curvature import row_curvatures
from .recompute import recomputed
from .samples import Balance, is_sample
from .terms import Forces, Matrices, Step, Term, Update, collected
from .weighted import WeightedRows

Values = Mapping[str, Tensor]  # Node type -> [nodes, channels].
Steps = Mapping[str, Step]
Stepper = Callable[[Sequence[str], Values, Values], dict[str, Tensor]]  # (node types, y, f)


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
        balance: Balance | None,
        kept: dict[Any, Any],
    ) -> None:
        """`kept` lasts as long as the graph, and takes what is made for the native kernel."""
        wiring: HaloWiring = halo.wiring
        self._halo, self._wiring, self._dtype, self._tensors = halo, wiring, dtype, tensors
        self._like = like = tensors["graphs"].new_empty(0, dtype=dtype)
        self._kernels = back_end(tensors)
        self._plan = self._kernels.halo_plan(wiring, tensors)
        self._is_native = (
            self._kernels is tuned
            and not hasattr(tensors, "kernels")
            and suits([like, *inputs])
            and max(x.shape[-1] for x in tensors.values()) <= MOST_ROWS
        )
        self.balance, self._kept = balance, kept
        self.y = {node: node for node in wiring.node_types}
        self.degree = {node: degree.to(dtype) for node, degree in self._plan.degree.items()}
        self._slot_degrees: Values = getattr(self._plan, "slot_degrees", {})  # Not of wide types.
        self._rows = None
        if row_weights or is_sample(wiring, tensors):
            self._rows = rows = WeightedRows.of(wiring, tensors, row_weights, balance, like)
            self.degree = {n: rows.degree(n, torch.zeros_like(d)) for n, d in self.degree.items()}
            self._slot_degrees = {
                n: rows.slot_degrees(n, self.degree[n]) for n in self._slot_degrees
            }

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
        return without_autocast(self._like.device)

    def curvature(self, force: Forces, lam: float | Tensor) -> dict[str, Tensor]:
        """For each node type, `[nodes, 1]`: a diagonal matrix that is at least the Hessian."""
        of_row = row_curvatures(force, lam, self._wiring, self._halo.channels, self._like)
        found, steps = {}, {}
        for node, slots in self._wiring.slots.items():
            if node in self._slot_degrees and slots:
                by_slot = torch.cat([of_row[edge] for edge, _ in slots])
                found[node] = 1 + self._slot_degrees[node].to(self._dtype) @ by_slot
            else:  # The same sum is a step from ones, on a single channel.
                terms = [Term((edge, p, p), node, of_row[edge]) for edge, p in slots]
                steps[node] = Step(0, torch.ones_like(self.degree[node]), terms)
        if steps:
            ones = {node: torch.ones_like(degree) for node, degree in self.degree.items()}
            step = self._in_torch(steps, False, self._rows, dict.fromkeys(ones, 1))
            for node, y in step([*steps], ones, ones).items():
                found[node] = y[0 : ones[node].shape[0]]  # It may come in blocks.
        return found

    def descend(
        self, f: Values, steps: Steps, targets: Collection[str] | None = None
    ) -> dict[str, Tensor]:
        """Start from `y = f` and take all the steps."""
        targets = self._wiring.node_types if targets is None else targets
        targets = [targets] if isinstance(targets, str) else targets
        check_names("targets", targets, needed=(), known=self._wiring.node_types)
        steps = {
            node: steps[node]._replace(force=collected(node, steps[node].force, self._wiring))
            for node in self.y
        }
        schedule, relu = self._schedule(targets), self._halo.prox == "relu"
        y = start = {node: values.to(self._dtype) for node, values in f.items()}
        is_native = self._is_native and bool(targets) and can_take(start, steps)
        if self._halo.recompute and schedule and torch.is_grad_enabled() and not is_traced():
            y = self._descend_again(start, steps, schedule, relu, is_native)
        elif is_native and schedule and not self._wiring.wide and not _is_learned(self._rows):
            y = self._natively(steps, relu, self._rows, schedule, start, start)
        else:
            y = _walked(self._stepper(steps, relu, self._rows, is_native), schedule, start, start)
        return {node: y[node].to(f[node].dtype) for node in targets}

    def linear(self, force: Forces) -> Callable[[Values], dict[str, Tensor]]:
        """The force as a function of `y`."""
        steps = {n: Step(0, torch.ones_like(self.degree[n]), force[n]) for n in self.y}
        step = self._in_torch(steps, False, self._rows, self._halo.channels)
        return lambda y: step([*y], y, {n: torch.zeros_like(y[n]) for n in y})

    def _schedule(self, targets: Collection[str]) -> Schedule:
        """For each step, the node types that still reach a target in the steps that are left."""
        schedule: list[list[str]] = []
        for _ in range(self._halo.steps):
            schedule.insert(0, [node for node in self._wiring.node_types if node in targets])
            targets = [n for node in schedule[0] for n in (node, *self._wiring.neighbours[node])]
        return schedule

    def _in_torch(
        self, steps: Steps, relu: bool, rows: WeightedRows | None, channels: Mapping[str, int]
    ) -> Stepper:
        return _stepper_in_torch(
            self._kernels, self._plan, self._wiring, channels, relu, steps, rows
        )

    def _natively(
        self,
        steps: Steps,
        relu: bool,
        rows: WeightedRows | None,
        schedule: Schedule,
        y: Values,
        f: Values,
    ) -> dict[str, Tensor]:
        in_torch = partial(
            _stepper_in_torch, tuned, self._plan, self._wiring, self._halo.channels, relu
        )

        def definition(y: Values, f: Values, steps: Steps) -> Values:
            return _walked(in_torch(steps, rows), schedule, y, f)

        return take_steps(self._layout, y, f, steps, schedule, relu, definition)

    def _stepper(
        self, steps: Steps, relu: bool, rows: WeightedRows | None, is_native: bool
    ) -> Stepper:
        """One step at a time. C takes neither wide node types nor weights that are learned."""
        in_c = [node for node in steps if is_native and node not in self._wiring.wide]
        rest = {node: step for node, step in steps.items() if node not in in_c}
        in_torch = self._in_torch(rest, relu, rows, self._halo.channels)
        learned = rows if _is_learned(rows) else None
        counted, pulled = _parted({node: steps[node] for node in in_c}, learned)

        def step(nodes: Sequence[str], y: Values, f: Values) -> dict[str, Tensor]:
            stepped = in_torch([node for node in nodes if node in rest], y, f)
            if some := [node for node in nodes if node in in_c]:
                stepped |= self._natively(counted, relu, rows, [some], y, pulled(some, y, f))
            return stepped

        return step

    @cached_property
    def _layout(self) -> Layout:
        wiring, rows = self._wiring, self._rows
        if rows is not None:
            return Layout(wiring, self._tensors, self._slot_degrees, rows.by_row)
        if wiring.name not in self._kept:
            self._kept[wiring.name] = Layout(wiring, self._tensors, self._slot_degrees, {})
        layout: Layout = self._kept[wiring.name]
        return layout

    def _descend_again(
        self, f: Values, steps: Steps, schedule: Schedule, relu: bool, is_native: bool
    ) -> dict[str, Tensor]:
        def step(k: int, state: Sequence[Tensor], constants: Sequence[Tensor]) -> list[Tensor]:
            y, rest = dict(zip(f, state, strict=True)), iter(constants)
            start = {node: next(rest) for node in f}
            given = {node: step.with_tensors(rest) for node, step in steps.items()}
            rows = None if self._rows is None else self._rows.with_weights(rest)
            with self.full_precision():
                stepped = self._stepper(given, relu, rows, is_native)(schedule[k], y, start)
            return list((y | stepped).values())

        values = list(f.values())
        constants = [*values, *(x for step in steps.values() for x in step.tensors())]
        constants += [] if self._rows is None else self._rows.weights()
        return dict(zip(f, recomputed(step, len(schedule), values, constants), strict=True))


def _stepper_in_torch(
    kernels: Any,
    plan: Any,
    wiring: HaloWiring,
    channels: Mapping[str, int],
    relu: bool,
    steps: Steps,
    rows: WeightedRows | None,
) -> Stepper:
    counted, pulled = _parted(steps, rows)
    updates = {n: Update.of(n, step, relu, wiring, channels) for n, step in counted.items()}
    return lambda nodes, y, f: kernels.step(
        y, pulled(nodes, y, f), plan, {n: updates[n] for n in nodes}
    )


def _parted(steps: Steps, rows: WeightedRows | None) -> tuple[Steps, Stepper]:
    """The steps without their weighted terms, and a function that adds those to `f`."""
    if rows is None:
        return steps, lambda nodes, y, f: dict(f)
    weighted = {n: [t for t in s.force if t.counts[0] in rows.edges] for n, s in steps.items()}
    counted = {
        node: step._replace(force=[t for t in step.force if t.counts[0] not in rows.edges])
        for node, step in steps.items()
    }
    return counted, lambda nodes, y, f: {n: rows.pulled(n, f[n], y, weighted[n]) for n in nodes}


def _walked(step: Stepper, schedule: Schedule, y: Values, f: Values) -> dict[str, Tensor]:
    for nodes in schedule:
        y = step(nodes, y, f)
    return dict(y)


def _is_learned(rows: WeightedRows | None) -> bool:
    is_tracked = rows is not None and any(w.requires_grad for w in rows.by_row.values())
    return is_tracked and torch.is_grad_enabled()
