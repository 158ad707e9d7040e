"""All of HALO's steps as one call to halo.c each way, under one node of autograd."""

from collections.abc import Callable, Mapping, Sequence
from ctypes import addressof, c_int64
from itertools import islice
from typing import Any

import torch
from torch import Tensor

from ...halo.terms import Step, Term
from ...wiring import SlotPair
from .gradients import Gradients, by_torch
from .halo_layout import Layout
from .library import Address, Struct, Team, call, struct
from .tensors import Rows, address, can_read, empty, rows_of

States = Mapping[str, Tensor]
Schedule = Sequence[Sequence[str]]  # The node types that each step updates: fewer and fewer.
Definition = Callable[[States, States, Mapping[str, Step]], States]

BLOCK_BYTES = 2**25
LEAST_RATE = 1e-15  # The gradient divides by it.


@struct
class HaloMatrix(Struct):
    given: Rows
    rows: int
    columns: int
    gradient: Address
    packed: Address
    outers: Address


@struct
class HaloType(Struct):
    nodes: Address
    width: int
    steps: int
    own: Address
    start: Rows
    f: Rows
    keep: Address
    rate: Address
    result: Rows
    result_gradient: Rows
    start_gradient: Address
    f_gradient: Address
    keep_gradient: Address
    rate_gradient: Address
    states: Address
    factors: Address


@struct
class HaloLink(Struct):
    target: Address
    source: Address
    at_target: Address
    at_source: Address
    matrix: Address
    products: Address


@struct
class HaloSteps(Struct):
    team: Team
    types: Address
    links: Address
    matrices: Address
    type_count: int
    link_count: int
    matrix_count: int
    steps: int
    relu: int


def can_take(y: States, steps: Mapping[str, Step]) -> bool:
    """Whether the kernel computes these steps. A subclass may state others."""
    for node, step in steps.items():
        shapes = [(), (len(y[node]), 1)]
        if step.rate.shape != shapes[1] or getattr(step.keep, "shape", ()) not in shapes:
            return False
        if not can_read([y[node], *step.tensors()]) or not (step.rate > LEAST_RATE).all():
            return False
    return all(x.shape[1] for x in y.values())


def take_steps(
    layout: Layout,
    y: States,
    f: States,
    steps: Mapping[str, Step],
    schedule: Schedule,
    relu: bool,
    definition: Definition,
) -> dict[str, Tensor]:
    """The states after the last step. `definition` gives the same in torch's calls."""
    run = _Run(layout, y, f, steps, schedule, relu, definition)
    results = _Steps.apply(run, torch.is_grad_enabled(), *run.flattened(y, f, steps))
    return dict(zip(run.results, results, strict=True))


class _Run:
    """Which steps are taken. It holds no tensor but the layout's: autograd keeps those."""

    def __init__(
        self,
        layout: Layout,
        y: States,
        f: States,
        steps: Mapping[str, Step],
        schedule: Schedule,
        relu: bool,
        definition: Definition,
    ) -> None:
        self.layout, self.relu, self.definition, self.length = (
            layout,
            relu,
            definition,
            len(schedule),
        )
        self.moving, self.results = schedule[0], schedule[-1]
        self.terms = {node: [term[:2] for term in steps[node].force] for node in self.moving}
        read = {*self.moving, *(source for terms in self.terms.values() for _, source in terms)}
        self.types = sorted((node for node in y if node in read), key=lambda node: len(y[node]))
        self.steps = {node: sum(node in nodes for nodes in schedule) for node in self.types}
        self.apart = [node for node in self.moving if f[node] is not y[node]]

    def flattened(self, y: States, f: States, steps: Mapping[str, Step]) -> list[Tensor]:
        tensors = [*(y[node] for node in self.types), *(f[node] for node in self.apart)]
        for keep, rate, force in (steps[node] for node in self.moving):
            keep = torch.as_tensor(keep, dtype=rate.dtype, device=rate.device).expand_as(rate)
            tensors += [keep, rate, *(term.matrix for term in force)]
        return tensors

    def unflattened(self, tensors: Sequence[Tensor]) -> tuple[States, States, dict[str, Step]]:
        rest = iter(tensors)
        y = {node: next(rest) for node in self.types}
        f = y | {node: next(rest) for node in self.apart}
        steps = {
            node: Step(next(rest), next(rest), [Term(*term, next(rest)) for term in terms])
            for node, terms in self.terms.items()
        }
        return y, f, steps

    def defined(self, *inputs: Tensor) -> list[Tensor]:
        results = self.definition(*self.unflattened(inputs))
        return [results[node] for node in self.results]


class _Call:
    """The structs of one call, and the memory that they point to."""

    def __init__(self, run: _Run, inputs: Sequence[Tensor], is_gradient: bool) -> None:
        self.run, self.is_gradient = run, is_gradient
        self.y, f, self.steps = run.unflattened(inputs)
        self.held: list[Any] = []
        self.types = dict(zip(run.types, (HaloType * len(run.types))(), strict=True))
        count = sum(len(run.layout.slots[n]) + len(terms) for n, terms in run.terms.items())
        self.room, self.links = iter((HaloMatrix * count)()), list[HaloLink]()
        self.matrices: dict[SlotPair, HaloMatrix] = {}
        for node, x in self.y.items():
            kind = self.types[node]
            kind.nodes, kind.width = addressof(run.layout.nodes[node]), x.shape[1]
            kind.steps, kind.start = run.steps[node], self._rows(node, x)
        for node, (keep, rate, force) in self.steps.items():
            kind = self.types[node]
            kind.f, kind.keep, kind.rate = (
                self._rows(node, f[node]),
                *map(self._column, (keep, rate)),
            )
            given = {pair: matrix for pair, _, matrix in force}
            for i, (edge, p) in enumerate(run.layout.slots[node]):
                own = self._matrix((edge, p, p), node, node, given.get((edge, p, p)))
                kind.own = kind.own if i else own
            for pair, source, matrix in force:
                if pair[1] != pair[2]:
                    self._link(pair, source, node, matrix)

    def forward(self, remember: bool) -> tuple[list[Tensor], list[Tensor]]:
        """The results, and each type's earlier states. Unless they are kept, two take turns."""
        results, states = {}, []
        for node, kind in self.types.items():
            count = min(kind.steps + 1, self.run.length)
            own = _states_like(self.y[node], count if remember else min(count, 2))
            self._give_states(node, [own[k % len(own)] for k in range(count)])
            states += own
        for node in self.run.results:
            results[node] = empty(*self.y[node].shape)
            self.types[node].result = self._rows(node, results[node])
        self._call("halo_steps")
        return list(results.values()), states

    def backward(
        self, results: Sequence[Tensor], states: Sequence[Tensor], grads: Sequence[Tensor]
    ) -> Gradients:
        """The gradient of each input. The states are used up."""
        run, rest = self.run, iter(states)
        by_y = {node: empty(*x.shape) for node, x in self.y.items()}
        by_f = {node: empty(*self.y[node].shape) for node in run.apart}
        for node, kind in self.types.items():
            own = list(islice(rest, min(kind.steps + 1, run.length)))
            self._give_states(node, [*own, by_y[node]])
            kind.start_gradient = by_y[node].data_ptr()
            kind.f_gradient = by_f[node].data_ptr() if node in by_f else 0
        for node, result, grad in zip(run.results, results, grads, strict=True):
            kind = self.types[node]
            kind.result, kind.result_gradient = self._rows(node, result), self._rows(node, grad)
        by_matrix = {pair: empty(m.rows, m.columns) for pair, m in self.matrices.items()}
        for pair, matrix in self.matrices.items():
            matrix.gradient = by_matrix[pair].data_ptr()
        found: list[Tensor | None] = [*by_y.values(), *by_f.values()]
        for node, (keep, rate, force) in self.steps.items():
            factors: list[Any] = [None, None]
            if rate.requires_grad or torch.as_tensor(keep).requires_grad:
                factors, kind = [empty(*rate.shape), empty(*rate.shape)], self.types[node]
                kind.keep_gradient, kind.rate_gradient = (x.data_ptr() for x in factors)
            found += [*factors, *(by_matrix[term.counts] for term in force)]
        self._call("halo_gradient")
        return found

    def _call(self, function: str) -> None:
        links = (HaloLink * len(self.links))(*self.links)
        steps = HaloSteps(
            types=addressof(self.types[self.run.types[0]]),
            type_count=len(self.types),
            links=addressof(links),
            link_count=len(links),
            matrices=min(map(addressof, self.matrices.values()), default=0),
            matrix_count=len(self.matrices),
            steps=self.run.length,
            relu=self.run.relu,
        )
        call(function, steps)

    def _link(self, pair: SlotPair, source: str, target: str, matrix: Tensor) -> None:
        edge, p, q = pair
        link = HaloLink(
            target=addressof(self.types[target]),
            source=addressof(self.types[source]),
            at_target=addressof(self.run.layout.bags[edge, p, q]),
            at_source=addressof(self.run.layout.bags[edge, q, p]),
            matrix=self._matrix(pair, source, target, matrix),
        )
        smaller, larger = sorted((source, target), key=self.run.types.index)
        if source != target and (smaller == target) == self.is_gradient:
            self.held.append(products := empty(len(self.y[smaller]), self.y[larger].shape[1]))
            link.products = products.data_ptr()
        self.links.append(link)

    def _matrix(self, pair: SlotPair, source: str, target: str, given: Tensor | None) -> Address:
        shape = self.y[source].shape[1], self.y[target].shape[1]
        self.held.append(given := self.y[target].new_zeros(shape) if given is None else given)
        matrix = self.matrices[pair] = next(self.room)
        matrix.given, (matrix.rows, matrix.columns) = rows_of(given, *shape, self.held), shape
        return addressof(matrix)

    def _give_states(self, node: str, states: Sequence[Tensor]) -> None:
        self.held.append(
            array := (c_int64 * len(states))(*(address(x, torch.float32) for x in states))
        )
        self.types[node].states = addressof(array)

    def _rows(self, node: str, x: Tensor) -> Rows:
        return rows_of(x, self.run.layout.nodes[node].count, self.y[node].shape[1], self.held)

    def _column(self, x: Any) -> Address:
        self.held.append(x := x.contiguous())
        return address(x, torch.float32)


def _states_like(x: Tensor, count: int) -> list[Tensor]:
    """Several to a block, since only large blocks get huge pages, which speed up the sums."""
    together = max(BLOCK_BYTES // max(x.nbytes, 1), 1)
    sizes = [min(together, count - first) for first in range(0, count, together)]
    blocks = (empty(size * len(x), x.shape[1]).view(size, *x.shape) for size in sizes)
    return [state for block in blocks for state in block.unbind()]


class _Steps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, run: _Run, remember: bool, *inputs: Tensor) -> tuple[Tensor, ...]:
        remember = remember and any(ctx.needs_input_grad)
        results, states = _Call(run, inputs, is_gradient=False).forward(remember)
        ctx.run, ctx.unused = run, {"states": True}
        ctx.save_for_backward(*inputs, *results, *states)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        run, rest = ctx.run, iter(ctx.saved_tensors)
        inputs = list(islice(rest, len(ctx.needs_input_grad) - 2))
        if torch.is_grad_enabled():
            return None, None, *by_torch(run.defined, inputs, grads)
        results, states = list(islice(rest, len(grads))), list(rest)
        if not ctx.unused.pop(
            "states", False
        ):  # The graph was retained, and is gone through again.
            results, states = _Call(run, inputs, is_gradient=False).forward(remember=True)
        return None, None, *_Call(run, inputs, is_gradient=True).backward(results, states, grads)
