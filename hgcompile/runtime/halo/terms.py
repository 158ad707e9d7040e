"""HALO's step as data. `halo.py` states it once, and a back end takes it at every step."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..wiring import HaloWiring, SlotPair


class Matrices(NamedTuple):
    """One edge type's matrices, by slots. `A` and `D` are only named: the plans hold them."""

    A: Mapping[tuple[int, int], SlotPair]
    D: Mapping[int, SlotPair]  # D_p is A_pp.
    H: Mapping[tuple[int, int], Tensor]


class Term(NamedTuple):
    counts: SlotPair
    source: str
    matrix: Tensor


Forces = dict[str, list[Term]]  # For each node type, the terms to add up.


def product(counts: SlotPair, y: str, matrix: Tensor) -> list[Term]:
    """`counts @ y @ matrix`, as a sum of one term."""
    return [Term(counts, y, matrix)]


class Step(NamedTuple):
    """`y <- prox(keep * y + rate * (f + force))`, for one node type."""

    keep: float | Tensor
    rate: Tensor  # [nodes, 1]
    force: list[Term]


class Update(NamedTuple):
    """A `Step` with its small matrices arranged as the plans list its terms."""

    keep: float | Tensor
    rate: Tensor
    relu: bool
    own: Tensor | None  # [slots * channels, channels]: those of D_0, D_1, ..., stacked.
    neighbours: dict[SlotPair, Tensor]  # That of each A_pq.
    stacks: dict[str, Tensor]  # In their place for a wide node type: by the type that they read.

    @staticmethod
    def of(
        node: str, step: Step, relu: bool, wiring: HaloWiring, channels: Mapping[str, int]
    ) -> "Update":
        matrices: dict[SlotPair, Tensor] = {}
        for pair, source, matrix in step.force:
            edge, p, q = pair
            slots = wiring.edge_types[edge]
            if (slots[p], slots[q]) != (node, source):
                raise ValueError(
                    f"the force on {node!r} has a term that reads {source!r}, but slots {p} and "
                    f"{q} of {edge!r} hold {slots[p]!r} and {slots[q]!r}"
                )
            matrices[pair] = matrices[pair] + matrix if pair in matrices else matrix

        def stacked(other: str, *pairs: SlotPair) -> Tensor:
            zeros = step.rate.new_zeros(channels[other], channels[node])
            return torch.stack([matrices.get(pair, zeros) for pair in pairs])

        if node in wiring.wide:
            stacks = {n: stacked(n, *wiring.stacked(node, n)) for n in wiring.neighbours[node]}
            return Update(step.keep, step.rate, relu, None, {}, stacks)
        diagonals = [(edge, p, p) for edge, p in wiring.slots[node]]
        own = stacked(node, *diagonals).flatten(0, 1) if diagonals else None
        neighbours = {pair: matrix for pair, matrix in matrices.items() if pair[1] != pair[2]}
        return Update(step.keep, step.rate, relu, own, neighbours, {})

    @property
    def keeps(self) -> bool:
        """Whether any of `y` is kept."""
        return isinstance(self.keep, Tensor) or self.keep != 0

    def tensors(self) -> list[Tensor]:
        parts = [self.keep, self.rate, self.own, *self.neighbours.values(), *self.stacks.values()]
        return [part for part in parts if isinstance(part, Tensor)]

    def with_tensors(self, given: Iterator[Tensor]) -> "Update":
        """The same update, with the next of `given` in the place of each of `tensors()`."""
        return Update(
            next(given) if isinstance(self.keep, Tensor) else self.keep,
            next(given),
            self.relu,
            None if self.own is None else next(given),
            {pair: next(given) for pair in self.neighbours},
            {other: next(given) for other in self.stacks},
        )
