"""The notation for the two halves of an operator. This module does not need torch."""

from string import ascii_lowercase
from typing import NamedTuple


class View(NamedTuple):
    """A way to key the rows of a type: pooled it is a contraction, broadcast an expansion.

    `slots` has a letter for each slot, and a repeated letter selects the rows in which those
    slots hold one node. `keeps` lists the letters that form the key. So `View("cites", "ab", "b")`
    is the contraction `ab->b` and the expansion `b->ab`. With no letter kept, a row's key is its
    graph.
    """

    type: str
    slots: str
    keeps: str

    @property
    def key_slots(self) -> tuple[int, ...]:
        return tuple(self.slots.index(letter) for letter in self.keeps)

    @property
    def is_diagonal(self) -> bool:
        return len(set(self.slots)) < len(self.slots)

    @property
    def as_contraction(self) -> str:
        return f"{self.slots}->{self.keeps}"

    @property
    def as_expansion(self) -> str:
        return f"{self.keeps}->{self.slots}"


def signature(contraction: View, expansion: View) -> str:
    """The operator that pools through one view and broadcasts through the other.

    >>> signature(View("writes", "ab", "b"), View("cites", "ab", "a"))
    'ab->bc'
    """
    renamed = dict(zip(expansion.keeps, contraction.keeps, strict=True))
    unused = iter(ascii_lowercase[len(set(contraction.slots)) :])
    for letter in expansion.slots:
        if letter not in renamed:
            renamed[letter] = next(unused)
    return f"{contraction.slots}->{''.join(renamed[letter] for letter in expansion.slots)}"
