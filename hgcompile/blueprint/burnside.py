"""Count the operators of unordered types by Burnside's lemma, with no enumeration.

Swaps within the source and within the target act on the partitions of a pair's slots. The number of
orbits is the mean, over all swaps, of the partitions that a swap leaves as they are. That depends
only on the lengths of the swap's cycles.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import product
from math import comb, factorial, prod

from hgcompile.blueprint.schema import Relation

Sizes = tuple[int, ...]  # Of the groups of one node type's slots. A slot in no group counts as 1.
Cycle = tuple[int, int]  # Its side (0 is the source), and its length.
Cycles = tuple[Cycle, ...]


def group_shape(source: Relation, target: Relation) -> tuple[tuple[Sizes, Sizes], ...]:
    """For each node type of the pair, in order of name: its groups in the source and the target."""
    nodes = sorted({*source.slots, *target.slots})
    return tuple((_sizes(source, node), _sizes(target, node)) for node in nodes)


def orbits_by_shared(source: Relation, target: Relation, diagonals: bool) -> tuple[int, ...]:
    """Entry `k` counts the pair's orbits whose two sides share `k` letters."""
    total = Counter({0: 1})
    for sizes in group_shape(source, target):  # Node types never share a block, or a swap.
        before, total = total, Counter()
        for (m, ways), (n, more) in product(before.items(), _orbits(sizes, diagonals).items()):
            total[m + n] += ways * more
    return tuple(total[shared] for shared in range(max(total) + 1))


def _sizes(relation: Relation, node: str) -> Sizes:
    sizes = [len(group) for group in relation.unordered if relation.slots[group[0]] == node]
    return (*sorted(sizes), *[1] * (relation.slots.count(node) - sum(sizes)))


@cache
def _orbits(sizes: tuple[Sizes, Sizes], diagonals: bool) -> dict[int, int]:
    groups = [(side, size) for side in (0, 1) for size in sizes[side]]
    fixed: Counter[int] = Counter()
    for choice in product(*(list(_cycle_lengths(size, size)) for _, size in groups)):
        swaps = prod(map(_permutations_with, choice))
        sided = zip(groups, choice, strict=True)
        cycles = sorted((side, length) for (side, _), lengths in sided for length in lengths)
        for shared, count in _fixed(tuple(cycles), diagonals).items():
            fixed[shared] += swaps * count
    all_swaps = prod(factorial(size) for _, size in groups)
    return {shared: count // all_swaps for shared, count in fixed.items()}


def _cycle_lengths(slots: int, longest: int) -> Iterator[tuple[int, ...]]:
    if slots == 0:
        yield ()
    for first in range(1, min(slots, longest) + 1):
        yield from ((first, *rest) for rest in _cycle_lengths(slots - first, first))


def _permutations_with(lengths: tuple[int, ...]) -> int:
    alike = prod(length**count * factorial(count) for length, count in Counter(lengths).items())
    return factorial(sum(lengths)) // alike


@cache
def _fixed(cycles: Cycles, diagonals: bool) -> Counter[int]:
    """The partitions that a swap with these cycles maps to themselves, by their shared blocks.

    The swap moves the first cycle's blocks round a ring. Any other cycle whose length the ring's
    divides may lie in those blocks too, turned in any of as many ways as the ring has blocks.
    """
    if not cycles:
        return Counter({0: 1})
    first, others = cycles[0], Counter(cycles[1:])
    total: Counter[int] = Counter()
    for ring in (size for size in range(1, first[1] + 1) if first[1] % size == 0):
        fitting = [cycle for cycle in others if cycle[1] % ring == 0]
        for taken in product(*(range(others[cycle] + 1) for cycle in fitting)):
            joined = Counter(dict(zip(fitting, taken, strict=True)))
            slots = [0, 0]  # In each block of the ring, on each side.
            for side, length in (first, *joined.elements()):
                slots[side] += length // ring
            if diagonals or max(slots) == 1:
                ways = ring ** sum(taken) * prod(comb(others[c], n) for c, n in joined.items())
                rest = tuple(sorted((others - joined).elements()))
                for shared, count in _fixed(rest, diagonals).items():
                    total[shared + ring * all(slots)] += ways * count
    return total
