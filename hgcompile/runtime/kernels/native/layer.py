"""A whole layer as one node of autograd, and as one call to layer.c each way."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...wiring import POOLS, WHOLE_GRAPH
from ..memory import reused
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
    size: int
    stride: int


@struct
class Pass(Struct):
    team: Team
    plan: Address
    states: Address
    weights: Address
    weight_count: int
    blocks: Address
    is_backward: int
    keeps_pools: int
    pools: Address
    pools_size: int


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
    """The structs of one call, which its forward and backward passes fill in."""

    def __init__(self, job: Call) -> None:
        self.job, operators = job, job.operators
        self.states = (States * len(operators.layout.types))()
        of = dict(zip(operators.layout.types, self.states, strict=True))
        of[WHOLE_GRAPH.type].ins, of[WHOLE_GRAPH.type].x = 1, job.plan.ones.buffer_info()[0]
        self.sources = [of[name] for name in operators.ins]
        self.targets = [of[name] for name in operators.outs]
        self.rectified = [of[name] for name in job.rectified]
        for states, width, how in zip(self.sources, operators.ins.values(), job.pools, strict=True):
            states.ins, states.pool = width, POOLS.index(how)
        for states, (name, width) in zip(self.targets, operators.outs.items(), strict=True):
            states.outs, states.adds_x = width, job.rectified.get(name, False)
        self.weights = (Weight * len(operators.shapes))()
        self.struct = Pass(
            plan=job.plan.address,
            states=ctypes.addressof(self.states),
            weights=ctypes.addressof(self.weights),
            weight_count=len(self.weights),
            blocks=operators.blocks.data_ptr(),
        )

    def forward(
        self, tensors: Sequence[Tensor], keeps_pools: bool
    ) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """The outputs, the pools, and where each ReLU passed."""
        rows, outs = self.job.plan.rows, self.job.operators.outs
        outputs = [empty(rows[name], width) for name, width in outs.items()]
        for states, y in zip(self.targets, outputs, strict=True):
            states.y = y.data_ptr()
        passes = [bits(rows[name], outs[name]) for name in self.job.rectified]
        self.struct.keeps_pools = keeps_pools
        call("measure_pools", self.struct)
        self._run(tensors, pools := empty(1, self.struct.pools_size), passes)
        return outputs, pools, passes

    def backward(
        self,
        tensors: Sequence[Tensor],
        pools: Tensor,
        passes: Sequence[Tensor],
        grads: Gradients,
        needs: Sequence[bool],
    ) -> Gradients:
        operators, given = self.job.operators, {}
        for name, states, grad in zip(operators.outs, self.targets, grads, strict=True):
            if grad is not None:
                given[name] = _packed(grad)
                states.grad_y = given[name].data_ptr()
        found: list[Tensor | None] = [None] * len(tensors)
        for i, states in enumerate(self.sources):
            if needs[i]:
                found[i] = grad_x = empty(*tensors[i].shape)
                states.grad_x = grad_x.data_ptr()
        pairs = zip(self.weights, operators.targets, strict=True)
        for i, (weight, targets) in enumerate(pairs, len(self.sources)):
            if needs[i] and not targets.isdisjoint(given):
                found[i] = gradient = FLOAT.new_empty(tensors[i].shape)
                weight.gradient, weight.size = gradient.data_ptr(), gradient.numel()
        self.struct.is_backward = True
        self._run(tensors, pools, passes)
        return found

    def _run(self, tensors: Sequence[Tensor], pools: Tensor, passes: Sequence[Tensor]) -> None:
        packed = [_packed(x) for x in tensors]
        for states, x in zip(self.sources, packed, strict=False):
            states.x = x.data_ptr()
        for weight, x in zip(self.weights, packed[len(self.sources) :], strict=True):
            weight.values, weight.stride = x.data_ptr(), x.shape[-1]
        for states, mask in zip(self.rectified, passes, strict=True):
            states.passes = mask.data_ptr()
        self.struct.pools = pools.data_ptr()
        call("run_pass", self.struct)


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, job: Call, has_grad: bool, *tensors: Tensor) -> tuple[Tensor, ...]:
        run = _Run(job)
        outputs, pools, passes = run.forward(tensors, has_grad and any(ctx.needs_input_grad))
        ctx.job, ctx.unspent = job, [run]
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
        if ctx.unspent:
            run = ctx.unspent.pop()
        else:  # An earlier pass through a retained graph has overwritten the pools.
            pools = (run := _Run(job)).forward(tensors, keeps_pools=True)[1]
        return None, None, *run.backward(tensors, pools, passes, grads, needs)
