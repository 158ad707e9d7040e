"""Read an edge type's `unordered`: the groups of slots whose nodes may change places."""

from collections.abc import Sequence
from math import factorial, prod

from hgcompile.blueprint.rules import Keys, Reading
from hgcompile.errors import suggest
from hgcompile.runtime.swaps import Groups

MAX_ORDERS = 720  # Six slots in one group. A row has up to this many keys under one view.
MAX_UNORDERED_SLOTS = 8  # With more, Burnside's count takes seconds.


def read_groups(
    value: bool | Sequence[Sequence[str]],
    slots: Sequence[str],
    roles: Sequence[str] | None,
    keys: Keys,
    reading: Reading,
) -> Groups:
    """`keys` lead to the entry. Groups, and the slots of each, come back in ascending order."""
    edge = f"edge type {keys[-2]!r}"
    if isinstance(value, bool):
        alike = ([i for i, slot in enumerate(slots) if slot == node] for node in set(slots))
        groups = [group for group in alike if value and len(group) > 1]
        if value and not groups:
            problem = f"{edge} is unordered, which needs two slots of one node type"
            reading.report(keys, f"{problem}; remove it, as models use both directions")
    else:
        groups = _listed(value, slots, roles or (), keys, reading)
    remedy = "make the group a node type, with an edge to each member"
    if groups and len(slots) > MAX_UNORDERED_SLOTS:
        problem = f"unordered {edge} has {len(slots)} slots, and the limit is {MAX_UNORDERED_SLOTS}"
        reading.report(keys, f"{problem}; {remedy}")
    elif (count := prod(factorial(len(group)) for group in groups)) > MAX_ORDERS:
        problem = f"a row of {edge} has {count:,} orders, and the limit is {MAX_ORDERS}"
        reading.report(keys, f"{problem}; {remedy}")
    return tuple(sorted(tuple(sorted(group)) for group in groups))


def _listed(
    value: Sequence[Sequence[str]],
    slots: Sequence[str],
    roles: Sequence[str],
    keys: Keys,
    reading: Reading,
) -> list[list[int]]:
    edge = f"edge type {keys[-2]!r}"
    numbers = {str(slot): slot for slot in range(len(slots))}
    numbers |= {role: slot for slot, role in enumerate(roles)}
    groups: list[list[int]] = []
    for i, names in enumerate(value):
        group: list[int] = []
        groups.append(group)
        for j, name in enumerate(names):
            if (slot := numbers.get(name)) is None:
                problem = f"{edge} has no slot {name!r}; {suggest(name, numbers)}"
            elif any(slot in other for other in groups):
                problem = f"slot {name!r} of {edge} is listed twice; put it in one group, once"
            elif group and slots[slot] != slots[group[0]]:
                both = f"{slots[group[0]]!r} and {slots[slot]!r}"
                problem = f"a group of {edge} mixes {both}; group only slots of one node type"
            else:
                group.append(slot)
                continue
            reading.report((*keys, i, j), problem)
    return groups
