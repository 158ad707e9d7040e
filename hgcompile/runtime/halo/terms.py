"""HALO's step as data. `halo.py` states it once, and a back end takes it at every step."""

from collections.abc import Iterable, Iterator, Mapping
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


def collected(node: str, force: Iterable[Term], wiring: HaloWiring) -> list[Term]:
    """The same force on `node`, with one term for each `A` and `D`."""
    terms: dict[SlotPair, Term] = {}
    for pair, source, matrix in force:
        edge, p, q = pair
        slots = wiring.edge_types[edge]
        if (slots[p], slots[q]) != (node, source):
            raise ValueError(
                f"the force on {node!r} has a term that reads {source!r}, but slots {p} and "
                f"{q} of {edge!r} hold {slots[p]!r} and {slots[q]!r}"
            )
        terms[pair] = Term(pair, source, terms[pair].matrix + matrix if pair in terms else matrix)
    return list(terms.values())


class Step(NamedTuple):
    """`y <- prox(keep * y + rate * (f + force))`, for one node type."""

    keep: float | Tensor  # One number, or [nodes, 1].
    rate: Tensor  # [nodes, 1]
    force: list[Term]

    def tensors(self) -> list[Tensor]:
        keep = [self.keep] if isinstance(self.keep, Tensor) else []
        return [*keep, self.rate, *(term.matrix for term in self.force)]

    def with_tensors(self, given: Iterator[Tensor]) -> "Step":
        """The same step, with the next of `given` in the place of each of `tensors()`."""
        keep = next(given) if isinstance(self.keep, Tensor) else self.keep
        return Step(keep, next(given), [term._replace(matrix=next(given)) for term in self.force])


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
        matrices = {pair: matrix for pair, _, matrix in collected(node, step.force, wiring)}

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
