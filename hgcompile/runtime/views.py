"""The notation for the two halves of an operator. This module does not need torch."""

from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from .swaps import Groups, orders


class View(NamedTuple):
    """A way to key the rows of a type: pooled it is a contraction, broadcast an expansion.

    `slots` has a letter for each slot, and a repeated letter selects the rows in which those
    slots hold one node. `keeps` lists the letters that form the key. So `View("cites", "ab", "b")`
    is the contraction `ab->b` and the expansion `b->ab`. With no letter kept, a row's key is its
    graph.

    The view of an `unordered` type stands for all its `readings`, and a row has a key under each.
    """

    type: str
    slots: str
    keeps: str
    unordered: Groups = ()

    def __repr__(self) -> str:
        """Plans are named after it, so that of an ordered type's view must never change."""
        groups = f", unordered={self.unordered}" if self.unordered else ""
        return f"View(type={self.type!r}, slots={self.slots!r}, keeps={self.keeps!r}{groups})"

    @property
    def readings(self) -> "tuple[View, ...]":
        """The views of the stored slots that swaps make of this one, in ascending order.

        >>> [view.as_contraction for view in View("bond", "ab", "b", ((0, 1),)).readings]
        ['ab->a', 'ab->b']
        """
        return _readings(self) if self.unordered else (self,)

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


@cache
def _readings(view: View) -> tuple[View, ...]:
    found = set()
    for order in orders(len(view.slots), view.unordered):
        slots = "".join(view.slots[slot] for slot in order)
        anew = str.maketrans(dict(zip(dict.fromkeys(slots), ascii_lowercase, strict=False)))
        found.add(View(view.type, slots.translate(anew), view.keeps.translate(anew)))
    return tuple(sorted(found))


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
