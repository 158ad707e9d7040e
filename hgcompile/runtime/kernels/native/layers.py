"""A layer's pool, mix and spread, each as one sweep forward and one backward."""

from collections.abc import Sequence
from dataclasses import dataclass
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
from .sweeps import Output, Sums, Term, bits, can_read, empty, reaches, sweep
from .times import Taken, scattered

Picks = Sequence[Tensor | None]

FEWEST_ROWS = 64  # Laying out a weight for the kernel costs as much as multiplying so many rows.


@dataclass
class _Rectified:
    """What `spread` did to its sum, so that the sweep of `pool`'s gradient can undo it."""

    passes: Tensor | None = None  # Where its ReLU passes a gradient.
    adds_x: bool = False  # Whether it then added the rows that were pooled.


class Deferred(NamedTuple):
    """Stands for `x @ identity`, which `spread` computes in the sweep that writes its result."""

    x: Tensor
    identity: Tensor
    stand_in: Tensor  # Of the product's shape. It only takes the gradient back to `pool`.
    after: _Rectified


def pool(x: Tensor, keys: Keys, how: str, identity: Tensor | None) -> tuple[Any, Sequence[Tensor]]:
    if not (reaches(keys.matrix) and can_read([x] if identity is None else [x, identity])):
        return tuned.pool(x, keys, how, identity)
    after = _Rectified()
    results = _Pool.apply(keys, how, after, x, identity)
    if identity is None:
        return None, results
    return Deferred(x, identity, results[-1], after), results[:-1]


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
    if len(parts) > 1 or len(matches.sizes) > 1 or weights.rank is not None:
        return tuned.mix_matched(parts, weights, matches)
    # One operator, such as a relation's ab->ba: each key has one match or none.
    bags, sources = matches.target.rows, matches.source.flatten()
    picks = sources.new_full((bags.size,), -1)
    picks.masked_scatter_(bags.starts.diff() > 0, sources.index_select(0, bags.head_index))
    return mix([Taken(parts[0], picks)], weights.live("stack0")[0], weights.outs)


def spread(messages: Sequence[Tensor], keys: Keys, onto: Any) -> Tensor:
    deferred, added = (onto, onto.stand_in) if isinstance(onto, Deferred) else (None, onto)
    if not _fits(messages, keys, added):
        return tuned.spread(messages, keys, onto if deferred is None else onto.x @ onto.identity)
    y: Tensor = _Spread.apply(keys, deferred, None, added, None, *messages)
    return y


def rectified(messages: Sequence[Tensor], keys: Keys, onto: Any, residual: Tensor | None) -> Tensor:
    """`residual + relu(spread(...))`. For an edge type, no sweep is added either way."""
    deferred, added = (onto, onto.stand_in) if isinstance(onto, Deferred) else (None, onto)
    if not (onto is deferred and _fits(messages, keys, added) and _fits(messages, keys, residual)):
        y = spread(messages, keys, onto).relu()
        return y if residual is None else y + residual
    after = _Rectified() if deferred is None else deferred.after
    after.passes = bits(keys.matrix.columns.size, messages[0].shape[1])
    after.adds_x = deferred is not None and residual is deferred.x
    y = _Spread.apply(keys, deferred, after, added, residual, *messages)
    return y


def _fits(messages: Sequence[Tensor], keys: Keys, added: Any) -> bool:
    shape = (keys.matrix.columns.size, messages[0].shape[-1])
    if added is not None and not (can_read([added]) and added.shape == shape):
        return False
    return reaches(keys.matrix) and can_read(messages)


def _reduced(bags: Bags, x: Tensor, **how: Any) -> Tensor:
    return sweep(bags.size, outputs=[Output(x.shape[1], [Term([x], Sums.of(bags), **how)])])[0]


class _Pool(torch.autograd.Function):
    """Both readers of a type's rows in one node, so that one sweep writes their gradient."""

    @staticmethod
    def forward(
        ctx: Any, keys: Keys, how: str, after: _Rectified, x: Tensor, identity: Tensor | None
    ) -> tuple[Tensor, ...]:
        scale = keys.weights if how == "sum" else None
        if how == "mean":
            scale = keys.counts.float().reciprocal_()
        pooled = _reduced(keys.matrix.rows, x, scale=scale, largest=how == "max")
        ctx.keys, ctx.how, ctx.after, ctx.scale, ctx.shape = keys, how, after, scale, x.shape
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
        needs_x, needs_identity = ctx.needs_input_grad[3:]
        if torch.is_grad_enabled():

            def defined(x: Tensor, *identity: Tensor) -> Sequence[Tensor]:
                return *tuned.pool(x, keys, ctx.how, None)[1], *(x @ w for w in identity)

            x = empty(rows, width).zero_().requires_grad_() if x is None else x  # It is linear.
            found = by_torch(defined, [x] if identity is None else [x, identity], grads)
            return None, None, None, found[0], found[1] if needs_identity else None

        if keys.of_nodes and keys.sizes == [1] and maxima is None and identity is None:
            grad = grads[0] if grads[0] is None or ctx.scale is None else grads[0] * ctx.scale
            if keys.matrix.columns.head_index.numel() == rows:  # Every node is in the one pool.
                return None, None, None, None if grad is None else grad.expand(rows, width), None

        addends, grad_own = [], None if identity is None else grads[-1]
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
            addends = [Term(tables, Sums.of(keys.matrix.columns), factor=ctx.scale, equal=equal)]
        inputs = []
        if grad_own is not None:
            inputs = [Term([grad_own], passes=ctx.after.passes)]
            addends += [Term([grad_own])] * ctx.after.adds_x
        outputs = [Output(width, addends)] * needs_x
        others = [Term([x])] if needs_identity and inputs else []
        weights = [identity] if outputs and inputs else []
        found = sweep(rows, inputs, weights, outputs, others, transposed=True)
        return None, None, None, found[0] if outputs else None, found[-1] if others else None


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
        ctx: Any,
        keys: Keys,
        deferred: Deferred | None,
        after: _Rectified | None,
        onto: Tensor | None,
        residual: Tensor | None,
        *messages: Tensor,
    ) -> Tensor:
        ctx.keys, ctx.after, ctx.sizes = keys, after, [message.shape[0] for message in messages]
        bags = keys.matrix.columns
        addends = [Term(messages, Sums.of(bags))]
        if deferred is None and onto is not None:
            addends.append(Term([onto]))
        output = Output(messages[0].shape[1], addends)
        if after is not None:
            output = output._replace(relu=True, residual=residual, passes=after.passes)
        if deferred is None:
            return sweep(bags.size, outputs=[output])[0]
        return sweep(bags.size, [Term([deferred.x])], [deferred.identity], [output])[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Gradients:
        matrix, after = ctx.keys.matrix, ctx.after or _Rectified()
        needs_onto, needs_residual = ctx.needs_input_grad[3:5]
        grad_residual = grad if needs_residual else None
        if not torch.is_grad_enabled():
            sums = _reduced(matrix.rows, grad, passes=after.passes)
            grad_residual = None if after.adds_x else grad_residual
        else:
            if after.passes is not None:
                ones = Term([torch.ones_like(grad)], passes=after.passes)
                grad = grad * sweep(len(grad), outputs=[Output(grad.shape[1], [ones])])[0]
            sums = multiply(matrix, grad)
        grad_onto = grad if needs_onto else None
        return None, None, None, grad_onto, grad_residual, *sums.split_with_sizes(ctx.sizes)
