"""Finding the few things that matter among many, by leaving out groups of them."""

import heapq
from collections.abc import Callable, Iterable
from itertools import count
from typing import NamedTuple

import numpy as np

FIRST_PIECES = 32  # Many at first, since the things in one piece may cancel each other.
PIECES = 4


class Found(NamedTuple):
    name: str
    thing: int
    effect: float  # Of leaving out this thing alone.


def strongest(
    groups: Iterable[tuple[str, np.ndarray]],
    effect: Callable[[str, np.ndarray], float],
    wanted: int,
    trials: int,
) -> list[Found]:
    """The things with the largest effects that about `trials` calls of `effect` turn up.

    The group that is split next is the one with the largest effect for its size, in which a single
    thing is likeliest to stand out. A group with no effect is not looked into.
    """
    found: list[Found] = []
    waiting: list[tuple[float, int, str, np.ndarray, int]] = []
    calls = count(1)

    def weigh(name: str, things: np.ndarray, pieces: int) -> int:
        change, call = effect(name, things), next(calls)
        if change and len(things) == 1:
            found.append(Found(name, int(things[0]), change))
        elif change:
            promise = abs(change) / len(things) ** 0.5
            heapq.heappush(waiting, (-promise, call, name, things, pieces))
        return call

    made = 0
    for name, things in groups:
        if len(things):
            trials += 1
            made = weigh(name, things, FIRST_PIECES)
    while waiting and (made < trials or not found):
        _, _, name, things, pieces = heapq.heappop(waiting)
        for piece in np.array_split(things, min(pieces, len(things))):
            made = weigh(name, piece, PIECES)
    return sorted(found, key=lambda one: -abs(one.effect))[:wanted]
