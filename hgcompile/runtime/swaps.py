"""The ways to reorder the slots of an unordered edge type. This module does not need torch."""

from functools import cache
from itertools import permutations, product

Groups = tuple[tuple[int, ...], ...]  # The groups of slots whose nodes may change places.


@cache
def orders(count: int, groups: Groups) -> tuple[tuple[int, ...], ...]:
    """Every order of `count` slots that swaps only within groups, the stored one first.

    >>> orders(3, ((0, 2),))
    ((0, 1, 2), (2, 1, 0))
    """
    slots = [slot for group in groups for slot in group]
    moves = (
        dict(zip(slots, sum(swapped, ()), strict=True))
        for swapped in product(*map(permutations, groups))
    )
    return tuple(tuple(move.get(slot, slot) for slot in range(count)) for move in moves)


def peers(slot: int, groups: Groups) -> tuple[int, ...]:
    """The slots that cannot be told from `slot`, itself among them."""
    for group in groups:
        if slot in group:
            return group
    return (slot,)


def positions(count: int, groups: Groups) -> Groups:
    """The parts that a node can play in a row: each group, and each slot that is in none."""
    return tuple(peers(slot, groups) for slot in range(count) if peers(slot, groups)[0] == slot)


def first_pair(p: int, q: int, groups: Groups) -> tuple[int, int]:
    """The least pair of different slots that swaps can make of `(p, q)`."""
    of_p, of_q = peers(p, groups), peers(q, groups)
    return of_p[0], of_q[of_p == of_q]


def pairs_like(pair: tuple[int, ...], groups: Groups) -> list[tuple[int, int]]:
    """All that swaps can make of a pair of different slots."""
    return [(p, q) for p in peers(pair[0], groups) for q in peers(pair[1], groups) if p != q]
