"""The weights of a carrier's operators, and the step that applies them all at once."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dense import joined, parted, product
from .plans import Matches, operator_grid
from .sparse import gather, multiply
from .wiring import Carrier

Block = tuple[int, int, Tensor]  # A contraction, an expansion, and their operator's [in, out].


class Mix(nn.Module):
    """A carrier's grid of operators.

    With a `rank`, an operator is the product of its contraction's `[in, rank]` factor and its
    expansion's `[rank, out]` factor, so that parameters grow with the grid's sides, not its area.
    """

    def __init__(
        self, carrier: Carrier, ins: Mapping[str, int], outs: Mapping[str, int], rank: int | None
    ) -> None:
        super().__init__()
        self.carrier = carrier
        self.rank = rank
        self.ins = [ins[view.type] for view in carrier.contractions]
        self.outs = [outs[view.type] for view in carrier.expansions]
        if rank is not None:
            self.left = nn.Parameter(torch.empty(sum(self.ins), rank))
            self.right = nn.Parameter(torch.empty(rank, sum(self.outs)))

    def extra_repr(self) -> str:
        return f"contractions={len(self.ins)}, expansions={len(self.outs)}"

    def fan_ins(self) -> list[int]:
        """For each expansion, the input channels of all its operators."""
        ins = torch.tensor(self.ins, dtype=torch.int64, device="cpu")
        totals: list[int] = (ins[:, None] * (operator_grid(self.carrier) >= 0)).sum(0).tolist()
        return totals

    def blocks(self) -> Iterator[Block]:
        """Every operator's weight: a view of the parameters, unless there is a `rank`."""
        if self.rank is None:
            yield from self._stored_blocks()
            return
        lefts, rights = self.left.detach().split(self.ins), self.right.detach().split(self.outs, 1)
        for i, j in (operator_grid(self.carrier) >= 0).nonzero().tolist():
            yield i, j, lefts[i] @ rights[j]

    @torch.no_grad()
    def reset(self, deviations: list[float]) -> None:
        """Draw the weights, with one standard deviation for each expansion."""
        if self.rank is None:
            self._reset_stored(torch.tensor(deviations))
        else:
            _draw(self.left, torch.tensor(self.rank**-0.5))
            _draw(self.right, torch.tensor(deviations).repeat_interleave(torch.tensor(self.outs)))

    def _stored_blocks(self) -> Iterator[Block]:
        raise NotImplementedError

    def _reset_stored(self, deviations: Tensor) -> None:
        raise NotImplementedError


class DenseMix(Mix):
    """All operators of the carrier are blocks of one matrix."""

    mask: Tensor | None

    def __init__(
        self, carrier: Carrier, ins: Mapping[str, int], outs: Mapping[str, int], rank: int | None
    ) -> None:
        super().__init__(carrier, ins, outs, rank)
        if rank is None:
            self.weight = nn.Parameter(torch.empty(sum(self.ins), sum(self.outs)))
        mask = None
        if carrier.without:
            mask = (operator_grid(carrier) >= 0).to(torch.get_default_device())
            mask = mask.repeat_interleave(torch.tensor(self.ins), 0)
            mask = mask.repeat_interleave(torch.tensor(self.outs), 1)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, *pooled: Tensor) -> tuple[Tensor, ...]:
        return parted(self.mixed(joined(pooled, dim=1)), self.outs, dim=1)

    def mixed(self, x: Tensor) -> Tensor:
        if self.rank is not None and self.mask is None:
            return product(product(x, self.left), self.right)
        weight = self.weight if self.rank is None else self.left @ self.right
        return product(x, weight if self.mask is None else weight * self.mask)

    def _stored_blocks(self) -> Iterator[Block]:
        gaps = set(self.carrier.without)
        for i, row in enumerate(self.weight.detach().split(self.ins) if self.ins else ()):
            for j, block in enumerate(row.split(self.outs, dim=1)):
                if (i, j) not in gaps:
                    yield i, j, block

    def _reset_stored(self, deviations: Tensor) -> None:
        _draw(self.weight, deviations.repeat_interleave(torch.tensor(self.outs)))


class GraphMix(DenseMix):
    """The operators that pool everything, and the biases, which are expansions of a constant."""

    def __init__(
        self,
        carrier: Carrier,
        ins: Mapping[str, int],
        outs: Mapping[str, int],
        rank: int | None,
        bias: bool,
    ) -> None:
        super().__init__(carrier, ins, outs, rank)
        self.bias = nn.Parameter(torch.empty(sum(self.outs))) if bias else None

    def forward(self, *pooled: Tensor, graphs: int = 1) -> tuple[Tensor, ...]:
        if pooled:
            y = self.mixed(torch.cat(pooled, dim=1))
        else:
            y = (self.weight if self.rank is None else self.right).new_zeros(graphs, sum(self.outs))
        return (y if self.bias is None else y + self.bias.to(y.dtype)).split(self.outs, dim=1)

    def reset(self, deviations: list[float]) -> None:
        super().reset(deviations)
        if self.bias is not None:
            nn.init.zeros_(self.bias)


class MatchedMix(Mix):
    """Applies an operator only at keys where both its contraction and its expansion occur.

    Operators of one shape are stacked in one parameter; with equal widths there is only one.
    """

    cell: Tensor  # [operators, 2]: each operator's contraction and expansion.
    stack: Tensor  # [operators]: which shape it has,
    position: Tensor  # [operators]: and where it stands among those of that shape.

    def __init__(
        self, carrier: Carrier, ins: Mapping[str, int], outs: Mapping[str, int], rank: int | None
    ) -> None:
        super().__init__(carrier, ins, outs, rank)
        cell = (operator_grid(carrier) >= 0).nonzero()
        shapes = [(self.ins[i], self.outs[j]) for i, j in cell.tolist()]
        self.shapes = sorted(set(shapes))
        stack = torch.tensor([self.shapes.index(shape) for shape in shapes], device="cpu")
        position = torch.zeros_like(stack)
        self.weights = nn.ParameterList()
        for number, shape in enumerate(self.shapes):
            members = stack == number
            position[members] = torch.arange(int(members.sum()), device="cpu")
            if rank is None:
                self.weights.append(torch.empty(int(members.sum()), *shape))
        for name, buffer in {"cell": cell, "stack": stack, "position": position}.items():
            self.register_buffer(name, buffer.to(torch.get_default_device()), persistent=False)
        self.first_in = list(accumulate(self.ins, initial=0))[:-1]
        self.first_out = list(accumulate(self.outs, initial=0))[:-1]

    def forward(self, *pooled: Tensor, matches: Matches) -> tuple[Tensor, ...]:
        widest_in, widest_out = max(self.ins), max(self.outs)
        x = joined([_padded(values, widest_in) for values in pooled])
        if self.shapes == [(widest_in, widest_out)]:
            tiles = self._products(0, x, matches.source, matches.operator)
        else:
            tiles = x.new_zeros(*matches.source.shape, widest_out)
            for number, (width, _) in enumerate(self.shapes):
                own = (self.stack[matches.operator] == number).nonzero().squeeze(1)
                y = self._products(number, x[:, :width], matches.source[own], matches.operator[own])
                tiles = tiles.index_copy(0, own, _padded(y, widest_out).to(x.dtype))
        messages = parted(multiply(matches.target, tiles.flatten(0, 1)), matches.sizes)
        return tuple(
            y if width == widest_out else y[:, :width]
            for y, width in zip(messages, self.outs, strict=True)
        )

    def _products(self, number: int, x: Tensor, source: Tensor, operator: Tensor) -> Tensor:
        rows = gather(x, source)  # [tiles, height, in]
        if self.rank is None:
            return rows @ self.weights[number].index_select(0, self.position[operator])
        cell = self.cell[operator]
        left = _factors(self.left, self.first_in, cell[:, 0], self.shapes[number][0])
        right = _factors(self.right.T, self.first_out, cell[:, 1], self.shapes[number][1])
        return rows @ left @ right.mT

    def _stored_blocks(self) -> Iterator[Block]:
        for number, weights in enumerate(self.weights):
            cells = self.cell[self.stack == number].tolist()
            for (i, j), block in zip(cells, weights.detach(), strict=True):
                yield i, j, block

    def _reset_stored(self, deviations: Tensor) -> None:
        by_operator = deviations.to(self.cell.device)[self.cell[:, 1]]
        for number, weights in enumerate(self.weights):
            _draw(weights, by_operator[self.stack == number, None, None])


def _factors(stacked: Tensor, firsts: list[int], which: Tensor, width: int) -> Tensor:
    """[len(which), width, rank]: the factors that start at the rows `firsts[which]`."""
    first = torch.tensor(firsts, device=which.device)[which]
    return gather(stacked, first[:, None] + torch.arange(width, device=which.device))


def _padded(x: Tensor, width: int) -> Tensor:
    return x if x.shape[-1] == width else F.pad(x, (0, width - x.shape[-1]))


def _draw(weight: Tensor, deviation: Tensor) -> None:
    weight.uniform_(-(3**0.5), 3**0.5).mul_(deviation.to(weight.device))
