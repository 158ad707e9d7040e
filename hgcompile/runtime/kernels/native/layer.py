"""A whole layer as one node of autograd, and as one call to layer.c each way."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...wiring import POOLS, WHOLE_GRAPH
from ..memory import fresh, reused
from .gradients import Gradients, by_torch
from .library import Address, Struct, Team, call, struct
from .plans import Layout, Plan
from .tensors import FLOAT, bits, can_read, empty


@struct
class States(Struct):
    ins: int
    outs: int
    pool: int
    x: Address
    grad_y: Address
    y: Address
    grad_x: Address
    passes: Address
    adds_x: int


@struct
class Weight(Struct):
    values: Address
    gradient: Address
    stride: int


@struct
class Pass(Struct):
    team: Team
    plan: Address
    states: Address
    weights: Address
    blocks: Address
    is_backward: int
    keeps_pools: int
    pools: Address
    room: Address
    pools_size: int
    room_size: int


class Operators(NamedTuple):
    """What one layer is, whatever its graph."""

    layout: Layout
    ins: Mapping[str, int]  # The width of each source,
    outs: Mapping[str, int]  # and of each target.
    blocks: Tensor  # [cells, 2]: the weight that holds each operator, or -1, and its offset there.
    shapes: Sequence[tuple[int, ...]]  # Of each weight,
    targets: Sequence[set[str]]  # and the targets that it reaches.


class Call(NamedTuple):
    """One call of a layer. Its tensors are the sources' states, and then the weights."""

    operators: Operators
    plan: Plan
    pools: Sequence[str]  # For each source.
    rectified: Mapping[str, bool]  # The targets that go through ReLU, and whether x is then added.
    defined: Callable[..., Sequence[Tensor]]  # The same in torch's calls, for second derivatives.

    def apply(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        outputs: Sequence[Tensor] = _Layer.apply(self, torch.is_grad_enabled(), *tensors)
        return outputs


def _packed(x: Tensor) -> Tensor:
    """`x` with its values one after another. torch has lazy signs, and zeros with no memory."""
    if x.is_contiguous() and not x.is_neg() and (x.data_ptr() or not x.numel()):
        return x
    return reused(FLOAT, x.shape).copy_(x)


class _Run:
    """The structs of one pass, and the tensors that they point into."""

    def __init__(self, job: Call, tensors: Sequence[Tensor]) -> None:
        self.job, operators = job, job.operators
        self.tensors = tensors = [_packed(x) for x in tensors]
        self.states = (States * len(operators.layout.types))()
        self.of = dict(zip(operators.layout.types, self.states, strict=True))
        self.of[WHOLE_GRAPH.type].ins, self.of[WHOLE_GRAPH.type].x = 1, job.plan.ones.data_ptr()
        for (name, width), x, how in zip(operators.ins.items(), tensors, job.pools, strict=False):
            states = self.of[name]
            states.ins, states.x, states.pool = width, x.data_ptr(), POOLS.index(how)
        for name, width in operators.outs.items():
            self.of[name].outs, self.of[name].adds_x = width, job.rectified.get(name, False)
        self.weights = (Weight * len(operators.shapes))()
        for weight, x in zip(self.weights, tensors[len(operators.ins) :], strict=True):
            weight.values, weight.stride = x.data_ptr(), x.shape[-1]
        self.struct = Pass(
            plan=job.plan.address,
            states=ctypes.addressof(self.states),
            weights=ctypes.addressof(self.weights),
            blocks=operators.blocks.data_ptr(),
        )

    def forward(self, keeps_pools: bool) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """The outputs, the pools, and where each ReLU passed."""
        rows, outs = self.job.plan.rows, self.job.operators.outs
        outputs = [empty(rows[name], width) for name, width in outs.items()]
        for name, y in zip(outs, outputs, strict=True):
            self.of[name].y = y.data_ptr()
        passes = [bits(rows[name], outs[name]) for name in self.job.rectified]
        self.struct.keeps_pools = keeps_pools
        return outputs, self._run(None, passes), passes

    def backward(
        self,
        grads: Gradients,
        pools: Tensor,
        passes: Sequence[Tensor],
        needs: Sequence[bool],
    ) -> Gradients:
        operators, rows = self.job.operators, self.job.plan.rows
        given = {n: _packed(g) for n, g in zip(operators.outs, grads, strict=True) if g is not None}
        for name, grad in given.items():
            self.of[name].grad_y = grad.data_ptr()
        found: list[Tensor | None] = []
        for (name, width), is_needed in zip(operators.ins.items(), needs, strict=False):
            found.append(grad_x := empty(rows[name], width) if is_needed else None)
            self.of[name].grad_x = 0 if grad_x is None else grad_x.data_ptr()
        for weight, shape, targets, is_needed in zip(
            self.weights, operators.shapes, operators.targets, needs[len(found) :], strict=True
        ):
            is_used = is_needed and not targets.isdisjoint(given)
            found.append(gradient := FLOAT.new_zeros(shape) if is_used else None)
            weight.gradient = 0 if gradient is None else gradient.data_ptr()
        self.struct.is_backward = self.struct.keeps_pools = True
        self._run(pools, passes)
        return found

    def _run(self, pools: Tensor | None, passes: Sequence[Tensor]) -> Tensor:
        for name, mask in zip(self.job.rectified, passes, strict=True):
            self.of[name].passes = mask.data_ptr()
        call("measure_pass", self.struct)
        pools = reused(FLOAT, [self.struct.pools_size]) if pools is None else pools
        room = fresh(FLOAT, [self.struct.room_size])
        self.struct.pools, self.struct.room = pools.data_ptr(), room.data_ptr()
        call("run_pass", self.struct)
        return pools


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Call, has_grad: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        keeps_pools = has_grad and any(ctx.needs_input_grad)
        outputs, pools, passes = _Run(job, tensors).forward(keeps_pools)
        ctx.job, ctx.has_pools = job, True
        ctx.save_for_backward(*tensors, pools, *passes)
        ctx.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        job, needs, saved = ctx.job, ctx.needs_input_grad[2:], ctx.saved_tensors
        tensors, (pools, *passes) = saved[: len(needs)], saved[len(needs) :]
        given = [grad for grad in grads if grad is not None]
        if torch.is_grad_enabled() or not can_read([*tensors, pools, *given]):
            return None, None, *by_torch(job.defined, tensors, grads)
        if not ctx.has_pools:  # An earlier pass through a retained graph has overwritten them.
            pools = _Run(job, tensors).forward(keeps_pools=True)[1]
        ctx.has_pools = False
        return None, None, *_Run(job, tensors).backward(grads, pools, passes, needs)
