"""The weights of a carrier's operators, and the step that applies them all at once."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..graph.plans import Matches, operator_grid
from ..graph.sparse import gather, multiply
from ..kernels.dense import joined, parted, product
from ..wiring import Carrier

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

    def _layout(self) -> Mapping[str, Tensor | None]:
        """The buffers, on the CPU. They follow from the carrier, so no checkpoint holds them."""
        raise NotImplementedError

    def _lay_out(self, device: torch.device) -> None:
        """Also after a reset or a load, since `to_empty` leaves buffers without values."""
        for name, buffer in self._layout().items():
            moved = None if buffer is None else buffer.to(device)
            self.register_buffer(name, moved, persistent=False)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._lay_out(next(self.parameters()).device)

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
        self._lay_out(next(self.parameters()).device)
        by_expansion = torch.tensor(deviations, device="cpu")
        if self.rank is None:
            self._reset_stored(by_expansion)
        else:
            _draw(self.left, by_expansion.new_tensor(self.rank**-0.5))
            _draw(self.right, _repeated(by_expansion, self.outs))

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

    def _layout(self) -> dict[str, Tensor | None]:
        if not self.carrier.without:
            return {"mask": None}
        present = operator_grid(self.carrier) >= 0
        return {"mask": _repeated(_repeated(present, self.ins), self.outs, dim=1)}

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
        _draw(self.weight, _repeated(deviations, self.outs))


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
        return parted(y if self.bias is None else y + self.bias.to(y.dtype), self.outs, dim=1)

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
        cells = (operator_grid(carrier) >= 0).nonzero().tolist()
        counts = Counter((self.ins[i], self.outs[j]) for i, j in cells)
        self.shapes = sorted(counts)
        stored = self.shapes if rank is None else []
        self.weights = nn.ParameterList(torch.empty(counts[shape], *shape) for shape in stored)
        self.first_in = list(accumulate(self.ins, initial=0))[:-1]
        self.first_out = list(accumulate(self.outs, initial=0))[:-1]

    def _layout(self) -> dict[str, Tensor]:
        cell = (operator_grid(self.carrier) >= 0).nonzero()
        ins, outs = cell.new_tensor(self.ins)[cell[:, 0]], cell.new_tensor(self.outs)[cell[:, 1]]
        stack, position = torch.zeros_like(ins), torch.zeros_like(ins)
        for number, (width_in, width_out) in enumerate(self.shapes):
            members = (ins == width_in) & (outs == width_out)
            stack[members], position[members] = number, members.cumsum(0)[members] - 1
        return {"cell": cell, "stack": stack, "position": position}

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
        layout = self._layout()
        by_operator = deviations[layout["cell"][:, 1]]
        for number, weights in enumerate(self.weights):
            _draw(weights, by_operator[layout["stack"] == number, None, None])


def _factors(stacked: Tensor, firsts: list[int], which: Tensor, width: int) -> Tensor:
    """[len(which), width, rank]: the factors that start at the rows `firsts[which]`."""
    first = torch.tensor(firsts, device=which.device)[which]
    return gather(stacked, first[:, None] + torch.arange(width, device=which.device))


def _repeated(x: Tensor, times: list[int], dim: int = 0) -> Tensor:
    return x.repeat_interleave(torch.tensor(times, device=x.device), dim)


def _padded(x: Tensor, width: int) -> Tensor:
    return x if x.shape[-1] == width else F.pad(x, (0, width - x.shape[-1]))


def _draw(weight: Tensor, deviation: Tensor) -> None:
    weight.uniform_(-(3**0.5), 3**0.5).mul_(deviation.to(weight.device))
