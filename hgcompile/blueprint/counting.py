"""Operator counts by formula, which need no enumeration and share no code with it."""

from collections import Counter
from functools import cache
from itertools import accumulate
from math import comb, factorial, prod

from hgcompile.blueprint.burnside import orbits_by_shared
from hgcompile.blueprint.schema import Pruning, Relation

Shape = tuple[tuple[int, int], ...]


def pair_shape(source: Relation, target: Relation) -> Shape:
    """For each node type of the pair, in order of name: its slots in the source and the target."""
    node_types = sorted({*source.slots, *target.slots})
    return tuple((source.slots.count(node), target.slots.count(node)) for node in node_types)


@cache
def bell(n: int) -> int:
    """The number of partitions of `n` things, from Bell's triangle."""
    row = [1]
    for _ in range(n):
        row = list(accumulate(row, initial=row[-1]))
    return row[0]


def bell_product(source: Relation, target: Relation) -> int:
    """The partitions of the pair's slots in which each block has one node type."""
    return prod(bell(m + n) for m, n in pair_shape(source, target))


def dimension(source: Relation, target: Relation) -> int:
    """That of the space of equivariant linear maps from `source` to `target`."""
    if source.unordered or target.unordered:
        return sum(orbits_by_shared(source, target, True))
    return bell_product(source, target)


def count_operators(source: Relation, target: Relation, pruning: Pruning) -> int:
    """The pair's operators under `diagonals` and `max_shared`, before any `drop`."""
    if source.unordered or target.unordered:
        by_shared = orbits_by_shared(source, target, pruning.diagonals)
    else:
        by_shared = _count_by_shared(pair_shape(source, target), pruning.diagonals)
    if pruning.max_shared is None:
        return sum(by_shared)
    identity_is_cut = source == target and len(source.slots) > pruning.max_shared
    return sum(by_shared[: pruning.max_shared + 1]) + identity_is_cut


@cache
def _count_by_shared(shape: Shape, diagonals: bool) -> tuple[int, ...]:
    """Entry `k` counts the (contraction, expansion) pairs that share `k` letters."""
    total = Counter({0: 1})
    for m, n in shape:
        before, total = total, Counter()
        for k in range(min(m, n) + 1):
            ways = _count_views(m, k, diagonals) * _count_views(n, k, diagonals) * factorial(k)
            for shared, count in before.items():
                total[shared + k] += count * ways
    return tuple(total[shared] for shared in range(len(total)))


def _count_views(slots: int, kept: int, diagonals: bool) -> int:
    """Ways to tie `slots` slots of one node type into blocks, and to keep `kept` of the blocks."""
    block_counts = range(slots + 1) if diagonals else [slots]
    return sum(_stirling(slots, blocks) * comb(blocks, kept) for blocks in block_counts)


@cache
def _stirling(n: int, k: int) -> int:
    if n == 0 or k == 0:
        return int(n == k)
    return k * _stirling(n - 1, k) + _stirling(n - 1, k - 1)
