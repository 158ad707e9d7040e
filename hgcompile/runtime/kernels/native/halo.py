"""HALO's steps as one node of autograd, so that each state and each gradient is written once.

A term `A_pq @ y_q @ M` is multiplied on the side with fewer nodes. If that is q, the term is
`early`: a first sweep over q computes `y_q @ M`, and the sweep over p sums it. If not, the sweep
over p sums `y_q` and then multiplies. The gradient has the same two stages, with the roles swapped.
"""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...halo.plans import HaloPlan
from ...halo.terms import Update
from .. import tuned
from ..bags import multiply
from ..plain import States
from .gradients import Gradients, by_torch
from .sweeps import Later, Output, Sums, Term, can_read, empty, reaches, sweep

Updates = Mapping[str, Update]
Schedule = Sequence[Sequence[str]]  # The node types that each step updates.


def steps(f: States, plan: HaloPlan, updates: Updates, schedule: Schedule) -> States | None:
    """All steps from `y = f`, or None if they must be taken one by one."""
    if not schedule or not _suits(f, plan, updates) or not all(map(_is_fused, updates.values())):
        return None
    return _Run(f, plan, updates, schedule).apply(f, f)


def step(y: States, f: States, plan: HaloPlan, updates: Updates) -> dict[str, Tensor]:
    if not updates or not _suits(y, plan, updates):
        return tuned.step(y, f, plan, updates)
    pulls, sums = dict(f), dict(updates)
    for node, update in updates.items():
        for other, matrices in update.stacks.items():
            terms = plan.occurrences[node, other]
            products = terms.times(multiply(terms.sums, y[other]), matrices)
            pulls[node] = pulls[node] + multiply(terms.target, products)
        if not _is_fused(update):  # The kernels add up `f + force`, and torch does the rest.
            rate = torch.ones_like(update.rate)
            sums[node] = update._replace(keep=0, rate=rate, relu=False, stacks={})
    stepped = _Run(y, plan, sums, [list(updates)]).apply(y, pulls)
    for node, update in updates.items():
        if sums[node] is not update:
            moved = update.keep * y[node] + update.rate * stepped[node]
            stepped[node] = moved.relu() if update.relu else moved
    return stepped


def _suits(y: States, plan: HaloPlan, updates: Updates) -> bool:
    for node, update in updates.items():
        if update.rate.shape != (len(y[node]), 1) or not can_read([y[node], *update.tensors()]):
            return False
    return all(map(reaches, plan.adjacency.values()))


def _is_fused(update: Update) -> bool:
    return not (update.keeps or update.rate.requires_grad or update.stacks)


class _Link(NamedTuple):
    """A term `weights * (A @ y[source]) @ matrix` of the force on `node`."""

    node: str
    source: str
    rows: Sums
    columns: Sums
    weights: Tensor | None
    matrix: Tensor
    early: bool


class _Run:
    """The sweeps of some steps. Links are known by their place in `links`."""

    def __init__(self, y: States, plan: HaloPlan, updates: Updates, schedule: Schedule) -> None:
        self.types, self.plan, self.updates, self.schedule = list(y), plan, updates, schedule
        self.links: list[_Link] = []
        self.degrees: dict[str, Sequence[Tensor]] = {}  # D_0, D_1, ...
        self.own: dict[str, Sequence[Tensor]] = {}  # and the matrix of each.
        for node, update in updates.items():
            for (edge, p, q), matrix in update.neighbours.items():
                source, weights = plan.edge_types[edge][q], plan.weights.get((edge, p))
                rows, columns = map(Sums.of, plan.adjacency[edge, p, q])
                early = y[source].shape[0] < y[node].shape[0]
                self.links.append(_Link(node, source, rows, columns, weights, matrix, early))
            if update.own is not None:
                self.degrees[node] = plan.slot_degrees[node].T.float().contiguous().unbind()
                shape = (len(self.degrees[node]), y[node].shape[1])
                self.own[node] = update.own.detach().unflatten(0, shape).unbind()

    def apply(self, y: States, f: States) -> dict[str, Tensor]:
        inputs = [*y.values(), *(f[node] for node in self.updates)]
        inputs += [x for update in self.updates.values() for x in update.tensors()]
        results = _Steps.apply(self, torch.is_grad_enabled(), *inputs)
        return dict(zip(self.schedule[-1], results, strict=True))

    def defined(self, *inputs: Tensor) -> list[Tensor]:
        """The same in torch's calls, for the inputs of `apply`."""
        rest = iter(inputs)
        y, f = ({node: next(rest) for node in nodes} for nodes in (self.types, self.updates))
        updates = {node: update.with_tensors(rest) for node, update in self.updates.items()}
        for nodes in self.schedule:
            y = tuned.step(y, f, self.plan, {node: updates[node] for node in nodes})
        return list(y.values())

    def forward(self, y: States, f: States, nodes: Sequence[str]) -> dict[str, Tensor]:
        links = {i: link for i, link in enumerate(self.links) if link.node in nodes}
        products: dict[int, Tensor] = {}
        stepped, later = {}, Later()
        for source, x in y.items():
            if early := {i: k.matrix for i, k in links.items() if k.early and k.source == source}:
                outputs = [Output(matrix.shape[1]) for matrix in early.values()]
                found = sweep(
                    x.shape[0], [Term([x])], [*early.values()], outputs, dim=1, later=later
                )
                products.update(zip(early, found, strict=True))
        for node in nodes:
            (rows, width), update = y[node].shape, self.updates[node]
            terms = [Term([y[node]], None, degree) for degree in self.degrees.get(node, ())]
            matrices, addends = [] if update.own is None else [update.own], [Term([f[node]])]
            for i, link in links.items():
                if link.node == node and link.early:
                    addends.append(Term([products.pop(i)], link.rows, link.weights))
                elif link.node == node:
                    terms.append(Term([y[link.source]], link.rows, link.weights))
                    matrices.append(link.matrix)
            output = Output(width, addends, update.rate, update.relu)
            (stepped[node],) = sweep(rows, terms, matrices, [output], later=later)
        later.run()
        return stepped

    def before_prox(
        self, node: str, y: Tensor, grads: list[Term], totals: dict[str, Tensor]
    ) -> Output:
        """Turns the gradient of a step's result `y` into that of its sum `f + force`."""
        if node not in totals:
            totals[node] = empty(*y.shape).zero_()
        update = self.updates[node]
        return Output(
            y.shape[1], grads, update.rate, False, y if update.relu else None, totals[node]
        )

    def backward(
        self, y: States, z: States, totals: dict[str, Tensor] | None, found: dict[Any, Tensor]
    ) -> dict[str, Tensor]:
        """From the gradients `z` of a step's sums, those of its input `y`; or with `totals`, those
        of the sums in the step before. The matrices' gradients are added to `found`, several side
        by side: its keys give the dimension along which they lie, their names and their sizes."""
        links = {i: link for i, link in enumerate(self.links) if link.node in z}
        products: dict[int, Tensor] = {}
        grads, outers, later = {}, {}, Later()
        for node, x in z.items():
            if late := {i: k for i, k in links.items() if k.node == node and not k.early}:
                matrices = [link.matrix for link in late.values()]
                outputs = [Output(matrix.shape[0]) for matrix in matrices]
                sums = [Term([y[k.source]], k.rows, k.weights) for k in late.values()]
                *swept, outer = sweep(
                    len(x),
                    [Term([x])],
                    matrices,
                    outputs,
                    sums,
                    dim=1,
                    transposed=True,
                    later=later,
                )
                products.update(zip(late, swept, strict=True))
                outers[0, tuple(late), tuple(output.width for output in outputs)] = outer
        for node, x in y.items():
            (rows, width), terms, matrices, addends = x.shape, [], [], []
            names: list[Any] = []
            if node in z and node in self.degrees:
                terms = [Term([z[node]], None, degree) for degree in self.degrees[node]]
                matrices = [*self.own[node]]
                names = [(node, slot) for slot in range(len(terms))]
            for i, link in links.items():
                if link.source == node and link.early:
                    terms.append(Term([z[link.node]], link.columns, None, link.weights))
                    matrices.append(link.matrix)
                    names.append(i)
                elif link.source == node:
                    addends.append(Term([products.pop(i)], link.columns, None, link.weights))
            if terms or addends:
                output = Output(width, addends)
                if totals is not None:
                    output = self.before_prox(node, x, addends, totals)
                grads[node], outer = sweep(
                    rows, terms, matrices, [output], [Term([x])], transposed=True, later=later
                )
                outers[1, tuple(names), tuple(matrix.shape[1] for matrix in matrices)] = outer
        later.run()
        _add(found, outers, [*outers.values()])
        return grads


def _add(found: dict[Any, Tensor], names: Any, blocks: Sequence[Tensor]) -> None:
    for name, block in zip(names, blocks, strict=True):
        found[name] = found[name].add_(block) if name in found else block


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, remember: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        rest = iter(inputs)
        states: list[Tensor] = []
        y, f = ({node: next(rest) for node in nodes} for nodes in (run.types, run.updates))
        for nodes in run.schedule:
            y = run.forward(y, f, nodes)
            states += y.values() if remember else ()
        ctx.run = run
        ctx.save_for_backward(*inputs, *states)
        ctx.set_materialize_grads(False)
        return tuple(y.values())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        run: _Run = ctx.run
        rest = iter(ctx.saved_tensors)
        inputs = list(islice(rest, len(ctx.needs_input_grad) - 2))
        if torch.is_grad_enabled():
            return None, None, *by_torch(run.defined, inputs, grads)
        states = [dict(zip(run.types, inputs, strict=False))]
        states += [{node: next(rest) for node in nodes} for nodes in run.schedule]

        totals: dict[str, Tensor] = {}  # The gradient of each `f`.
        outers: dict[Any, Tensor] = {}
        found: dict[Any, Tensor] = {}
        z = {}
        for (node, y), grad in zip(states.pop().items(), grads, strict=True):
            if grad is not None:
                (z[node],) = sweep(
                    len(y), outputs=[run.before_prox(node, y, [Term([grad])], totals)]
                )
        while states:
            z = run.backward(states.pop(), z, totals if states else None, outers)
        for (dim, names, sizes), outer in outers.items():
            _add(found, names, outer.split_with_sizes(sizes, dim))

        results = [*map(z.get, run.types), *map(totals.get, run.updates)]
        for node, update in run.updates.items():  # In the order of `tensors()`.
            results.append(None)
            if update.own is not None:
                names = [(node, slot) for slot in range(len(run.degrees[node]))]
                results.append(torch.cat([found[n] for n in names]) if names[0] in found else None)
            results += [found.get(i) for i, link in enumerate(run.links) if link.node == node]
        return None, None, *results
