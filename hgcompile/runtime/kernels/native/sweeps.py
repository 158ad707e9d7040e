"""Describes a sweep to sweep.c. Shapes and dtypes are checked here, and indices there."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...graph.sparse import Bags, Sparse
from .library import call
from .tensors import address, empty
from .tensors import can_read as can_read
from .tensors import refuse as _refuse

MOST_TABLES = 8  # Each entry searches them in turn.


class Sums(NamedTuple):
    """Bags, as C reads them."""

    bags: Bags
    words: tuple[int, ...]

    @staticmethod
    def of(bags: Bags) -> "Sums":
        index, starts, tail_index, tail_starts, owner = bags
        head = (address(index), address(starts), index.numel())
        if not (pieces := owner.numel()):
            return Sums(bags, (*head, 0, 0, 0, 0, 0))
        if tail_starts.numel() != pieces + 1:
            _refuse(tail_starts)
        tail = (address(tail_index), address(tail_starts), tail_index.numel())
        return Sums(bags, (*head, *tail, address(owner, torch.int64), pieces))


class Term(NamedTuple):
    """`scale * (sums @ (factor * cat(tables)))`, or with no sums `scale * table`."""

    tables: Sequence[Tensor]
    sums: Sums | None = None
    scale: Tensor | None = None
    factor: Tensor | None = None
    largest: bool = False  # Each bag's maximum, in place of its sum.
    equal: tuple[Tensor, Tensor] | None = None  # Entry j counts in row i where a[j] == b[i].
    picks: Tensor | None = None  # With no sums: row i is the table's `picks[i]`, or 0 for -1.
    passes: Tensor | None = None  # An output's. The table is 0 where its ReLU passed nothing.


class Output(NamedTuple):
    """`scale * (its columns of the product + sum(addends))`"""

    width: int
    addends: Sequence[Term] = ()
    scale: Tensor | None = None
    relu: bool = False
    gate: Tensor | None = None  # The output is 0 wherever this is at most 0.
    total: Tensor | None = None  # The output is added to this as well.
    residual: Tensor | None = None  # Added after ReLU.
    passes: Tensor | None = None  # `bits`, which receive where ReLU passes a gradient.


def reaches(matrix: Sparse) -> bool:
    """The kernels read indices of 32 bits, which all but the largest plans have."""
    return matrix.rows.starts.dtype is torch.int32


def sweep(
    rows: int,
    inputs: Sequence[Term] = (),
    weights: Sequence[Tensor] = (),
    outputs: Sequence[Output] = (),
    others: Sequence[Term] = (),
    *,
    dim: int = 0,
    transposed: bool = False,
    later: "Later | None" = None,
) -> list[Tensor]:
    """The `outputs` of `cat(inputs, 1) @ cat(weights, dim)`, each weight perhaps `transposed`.

    With `others`, they are followed by `cat(others, 1).T @ cat(inputs, 1)`, a weight's gradient.
    """
    held: list[Tensor] = []  # Copies, which must outlive the call.
    words: list[int] = []
    corner, size = [0, 0], (_width(inputs), sum([output.width for output in outputs]))
    for weight in weights:
        shape = list(size)
        shape[dim] = weight.shape[dim ^ transposed]
        words += matrix(weight, shape[transposed], shape[not transposed], held)
        words += (transposed, *corner, *shape)
        corner[dim] += shape[dim]
    if weights and corner[dim] != size[dim]:
        _refuse(weights[0])

    results, terms = [], [*inputs, *others]
    for width, addends, scale, relu, gate, total, residual, passes in outputs:
        results.append(result := empty(rows, width))
        words += (result.data_ptr(), width, width, len(addends), relu, _column(scale, rows, held))
        if gate is residual is passes is total is None:
            words += (0, 0, 0, 0, 0, 0, 0)
        else:
            words += (*matrix(gate, rows, width, held), *matrix(residual, rows, width, held))
            words += (_bits(passes, rows, width), *matrix(total, rows, width, held))
        for addend in addends:
            if addend.tables[0].shape[1] != width:
                _refuse(addend.tables[0])
        terms += addends
    for term in terms:
        words += _term(term, rows, held)
    if others:
        results.append(empty(_width(others), size[0]))
    outer = results[-1].data_ptr() if others else 0
    words[:0] = rows, len(inputs), len(others), len(outputs), len(weights), outer
    if later is None:
        call("sweep", *words)
    else:
        later.append((words, (terms, weights, outputs, results, held)))
    return results


class Later(list[tuple[list[int], object]]):
    """Sweeps to run together, and their tensors. Each sweep pushes Python out of the cache, so
    describing several in a row is quicker."""

    def run(self) -> None:
        for words, _ in self:
            call("sweep", *words)


def bits(rows: int, width: int) -> Tensor:
    """Room for a mask: 16 bits for each vector, which has at least 4 floats."""
    return torch.empty(rows * -(-width // 4), dtype=torch.int16, device="cpu")


def matrix(x: Tensor | None, rows: int, width: int, held: list[Tensor]) -> tuple[int, int]:
    """The address of `x`, and the step between its rows."""
    if x is None:
        return 0, 0
    if x.shape != (rows, width) or x.dtype is not torch.float32 or not x.is_cpu:
        _refuse(x)
    (stride, step), start = x.stride(), x.data_ptr()
    if (step != 1 and width > 1) or not start or x.is_neg():  # torch has zeros with no memory.
        held.append(x := empty(rows, width).copy_(x))
        return x.data_ptr(), width
    return start, stride


def _term(term: Term, rows: int, held: list[Tensor]) -> tuple[int, ...]:
    tables, sums, scale, factor, largest, equal, picks, passes = term
    width = tables[0].shape[1]
    if sums is picks is passes is None:  # The commonest, so it is kept short.
        scaled = 0 if scale is None else _column(scale, rows, held)
        start, stride = matrix(tables[0], rows, width, held)
        return rows, width, *(0,) * 10, scaled, *(0,) * 7, 1, start, stride, rows
    if sums is None:
        count, picked = rows, 0
        if picks is not None:
            count, picked = tables[0].shape[0], _column(picks, rows, held, torch.int64)
        direct = (*(0,) * 10, _column(scale, rows, held), picked, _bits(passes, count, width))
        return rows, width, *direct, *(0,) * 5, 1, *matrix(tables[0], count, width, held), count
    if sums.bags.size != rows:
        _refuse(sums.bags.starts)
    if len(tables) > MOST_TABLES:
        held += (tables := [torch.cat(list(tables))])
    words: list[int] = []
    total = 0
    for table in tables:
        total += (count := table.shape[0])
        words += (*matrix(table, count, width, held), count)
    fields = (
        _column(factor, total, held),
        _column(scale, rows, held),
        0,
        _bits(passes, total, width),
    )
    compared = (0, 0, 0, 0)
    if equal is not None:
        compared = (*matrix(equal[0], total, width, held), *matrix(equal[1], rows, width, held))
    return rows, width, *sums.words, 0, *fields, largest, *compared, len(tables), *words


def _column(
    x: Tensor | None, rows: int, held: list[Tensor], dtype: torch.dtype = torch.float32
) -> int:
    if x is None:
        return 0
    if x.numel() != rows or x.dtype is not dtype or not x.is_cpu:
        _refuse(x)
    if not x.is_contiguous():
        held.append(x := x.contiguous())
    return x.data_ptr()


def _bits(passes: Tensor | None, rows: int, width: int) -> int:
    if passes is not None and passes.numel() != rows * -(-width // 4):
        _refuse(passes)
    return 0 if passes is None else passes.data_ptr()


def _width(terms: Sequence[Term]) -> int:
    return sum([term.tables[0].shape[1] for term in terms])
