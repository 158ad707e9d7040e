"""A layer's pool, mix and spread, each as one sweep forward and one backward."""

from collections.abc import Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...graph.plans import Keys, Matches
from ...graph.sparse import Bags
from .. import plain, tuned
from ..bags import multiply
from .gradients import Gradients, by_torch
from .sweeps import Output, Sums, Term, can_read, empty, reaches, sweep
from .times import Taken, scattered

Picks = Sequence[Tensor | None]

FEWEST_ROWS = 64  # Laying out a weight for the kernel costs as much as multiplying so many rows.


class Deferred(NamedTuple):
    """Stands for `x @ identity`, which `spread` computes in the sweep that writes its result."""

    x: Tensor
    identity: Tensor
    stand_in: Tensor  # Of the product's shape. It only takes the gradient back to `pool`.


def pool(x: Tensor, keys: Keys, how: str, identity: Tensor | None) -> tuple[Any, Sequence[Tensor]]:
    if not (reaches(keys.matrix) and can_read([x] if identity is None else [x, identity])):
        return tuned.pool(x, keys, how, identity)
    results = _Pool.apply(keys, how, x, identity)
    if identity is None:
        return None, results
    return Deferred(x, identity, results[-1]), results[:-1]


def mix(parts: Sequence[Tensor | Taken], weight: Tensor, widths: list[int]) -> Sequence[Tensor]:
    tables = [part.x if isinstance(part, Taken) else part for part in parts]
    picks = [part.keys if isinstance(part, Taken) else None for part in parts]
    rows = (tables[0] if picks[0] is None else picks[0]).shape[0]
    if rows < FEWEST_ROWS or not can_read([weight, *tables]):
        return _mixed(widths, picks, weight, *tables)
    messages: Sequence[Tensor] = _Mix.apply(rows, widths, picks, weight, *tables)
    return messages


def _mixed(widths: list[int], picks: Picks, weight: Tensor, *tables: Tensor) -> Sequence[Tensor]:
    pairs = zip(tables, picks, strict=True)
    return plain.mix([x if at is None else plain.taken(x, at) for x, at in pairs], weight, widths)


def mix_matched(parts: Sequence[Tensor], weights: Any, matches: Matches) -> Sequence[Tensor]:
    return tuned.mix_matched(parts, weights, matches)


def spread(messages: Sequence[Tensor], keys: Keys, onto: Any) -> Tensor:
    deferred, added = (onto, onto.stand_in) if isinstance(onto, Deferred) else (None, onto)
    shape = (keys.matrix.columns.size, messages[0].shape[-1])
    fits = added is None or (can_read([added]) and added.shape == shape)
    if not (fits and reaches(keys.matrix) and can_read(messages)):
        return tuned.spread(messages, keys, onto if deferred is None else onto.x @ onto.identity)
    y: Tensor = _Spread.apply(keys, deferred, added, *messages)
    return y


def _reduced(bags: Bags, x: Tensor, **how: Any) -> Tensor:
    return sweep(bags.size, outputs=[Output(x.shape[1], [Term([x], Sums.of(bags), **how)])])[0]


class _Pool(torch.autograd.Function):
    """Both readers of a type's rows in one node, so that one sweep writes their gradient."""

    @staticmethod
    def forward(
        ctx: Any, keys: Keys, how: str, x: Tensor, identity: Tensor | None
    ) -> tuple[Tensor, ...]:
        scale = keys.weights if how == "sum" else None
        if how == "mean":
            scale = keys.counts.float().reciprocal_()
        pooled = _reduced(keys.matrix.rows, x, scale=scale, largest=how == "max")
        ctx.keys, ctx.how, ctx.scale, ctx.shape = keys, how, scale, x.shape
        ctx.set_materialize_grads(False)
        is_linear = how != "max" and identity is None
        ctx.save_for_backward(None if is_linear else x, identity, pooled if how == "max" else None)
        pools = pooled.split_with_sizes(keys.sizes)
        if identity is None:
            return pools
        return *pools, empty(1, 1).expand(x.shape[0], identity.shape[1])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        keys, (rows, width) = ctx.keys, ctx.shape
        x, identity, maxima = ctx.saved_tensors
        needs_x, needs_identity = ctx.needs_input_grad[2:]
        if torch.is_grad_enabled():

            def defined(x: Tensor, *identity: Tensor) -> Sequence[Tensor]:
                return *tuned.pool(x, keys, ctx.how, None)[1], *(x @ w for w in identity)

            x = empty(rows, width).zero_().requires_grad_() if x is None else x  # It is linear.
            found = by_torch(defined, [x] if identity is None else [x, identity], grads)
            return None, None, found[0], found[1] if needs_identity else None

        outputs = []
        if needs_x:
            tables = [
                empty(1, width).zero_().expand(size, width) if grad is None else grad
                for grad, size in zip(grads, keys.sizes, strict=False)
            ]
            if maxima is not None:  # Rows that tie for a maximum share its gradient.
                ones = empty(1, width).fill_(1).expand(rows, width)
                ties = _reduced(keys.matrix.rows, ones, equal=(x, maxima))
                tables = [torch.cat(tables).div_(ties)]
            equal = None if maxima is None else (maxima, x)
            term = Term(tables, Sums.of(keys.matrix.columns), factor=ctx.scale, equal=equal)
            outputs = [Output(width, [term])]
        if identity is None or grads[-1] is None:
            return None, None, sweep(rows, outputs=outputs)[0] if needs_x else None, None
        others = [Term([x])] if needs_identity else []
        found = sweep(
            rows, [Term([grads[-1]])], [identity] * needs_x, outputs, others, transposed=True
        )
        return None, None, found[0] if needs_x else None, found[-1] if needs_identity else None


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: int, widths: list[int], picks: Picks, weight: Tensor, *tables: Tensor
    ) -> tuple[Tensor, ...]:
        ctx.widths, ctx.picks = widths, picks
        ctx.save_for_backward(weight, *tables)
        inputs = [Term([x], picks=at) for x, at in zip(tables, picks, strict=True)]
        return tuple(sweep(rows, inputs, [weight], [Output(width) for width in widths]))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Gradients:
        weight, *tables = saved = ctx.saved_tensors
        if torch.is_grad_enabled():
            return None, None, None, *by_torch(partial(_mixed, ctx.widths, ctx.picks), saved, grads)
        needs_weight, *needs = ctx.needs_input_grad[3:]
        parts = [Term([x], picks=at) for x, at in zip(tables, ctx.picks, strict=True)]
        blocks = [weight]
        if not all(needs):
            blocks = list(compress(weight.split([x.shape[1] for x in tables]), needs))
        inputs = [Term([grad]) for grad in grads]
        outputs = [Output(x.shape[1]) for x in compress(tables, needs)]
        others = parts if needs_weight else []
        found = sweep(len(grads[0]), inputs, blocks, outputs, others, dim=1, transposed=True)
        results = [found.pop() if needs_weight else None]
        for x, at, needed in zip(tables, ctx.picks, needs, strict=True):
            grad = found.pop(0) if needed else None
            results.append(grad if grad is None or at is None else scattered(grad, at, len(x)))
        return None, None, None, *results


class _Spread(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, keys: Keys, deferred: Deferred | None, onto: Tensor | None, *messages: Tensor
    ) -> Tensor:
        ctx.keys, ctx.sizes = keys, [message.shape[0] for message in messages]
        bags = keys.matrix.columns
        addends = [Term(messages, Sums.of(bags))]
        if deferred is None and onto is not None:
            addends.append(Term([onto]))
        outputs = [Output(messages[0].shape[1], addends)]
        if deferred is None:
            return sweep(bags.size, outputs=outputs)[0]
        return sweep(bags.size, [Term([deferred.x])], [deferred.identity], outputs)[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        matrix = ctx.keys.matrix
        sums = multiply(matrix, grad) if torch.is_grad_enabled() else _reduced(matrix.rows, grad)
        grad_onto = grad if ctx.needs_input_grad[2] else None
        return None, None, grad_onto, *sums.split_with_sizes(ctx.sizes)
