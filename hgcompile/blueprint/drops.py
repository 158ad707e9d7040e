"""The entries of `operators.drop`: which operators each names, and why one may name none."""

from collections.abc import Hashable, Iterable
from string import ascii_lowercase

from hgcompile.blueprint.schema import Drop, Relation
from hgcompile.runtime.swaps import peers


def orbit(signature: str, source: Relation, target: Relation) -> Hashable:
    """Equal for the signatures of one operator, of which an unordered type has several.

    It says which slots each letter fills, with each group of slots taken as one.
    """
    places: dict[str, list[tuple[int, int]]] = {}
    for side, letters in enumerate(signature.split("->")):
        groups = (source, target)[side].unordered
        for slot, letter in enumerate(letters):
            places.setdefault(letter, []).append((side, peers(slot, groups)[0]))
    return tuple(sorted(tuple(sorted(filled)) for filled in places.values()))


def dropped_orbits(drops: Iterable[Drop], source: Relation, target: Relation) -> set[Hashable]:
    """The orbits that `drops` name in one pair. None among them stands for the whole pair."""
    return {
        orbit(drop.signature, source, target) if drop.signature else None
        for drop in drops
        if drop.source in ("", source.name) and drop.target in ("", target.name)
        if not drop.signature or not _misfit(drop.signature, source, target)
    }


def signature_problem(
    signature: str, sources: Iterable[Relation], targets: Iterable[Relation]
) -> str | None:
    """Why a signature drops nothing between any of these types."""
    by_slots = [_two_of_each(sources), _two_of_each(targets)]
    pairs = [(source, target) for source in by_slots[0] for target in by_slots[1]]
    problems = [_misfit(signature, *pair) or _identity(signature, *pair) for pair in pairs]
    if not all(problems):
        return None
    if len(pairs) == 1:
        return problems[0]
    for pair in pairs:
        if not _misfit(signature, *pair):
            return _identity(signature, *pair)
    start, end = ("any type" if len(ends) > 1 else repr(ends[0].name) for ends in by_slots)
    missing = f"no operator from {start} to {end} has the signature {signature!r}"
    return f"{missing}; `hgcompile ops` lists the signatures"


def _two_of_each(types: Iterable[Relation]) -> list[Relation]:
    """Types with the same slots have the same signatures, but for one's identity."""
    alike: dict[Hashable, list[Relation]] = {}
    for relation in types:
        alike.setdefault((relation.slots, relation.unordered), []).append(relation)
    return [relation for group in alike.values() for relation in group[:2]]


def _misfit(signature: str, source: Relation, target: Relation) -> str | None:
    """Why the pair lacks a signature. A pair may be far too large to list, so none is listed."""
    missing = f"no operator from {source.name!r} to {target.name!r} has the signature {signature!r}"
    left, _, right = signature.partition("->")
    letters, slots = left + right, source.slots + target.slots
    if (len(left), len(right)) != (len(source.slots), len(target.slots)) or not letters.isalpha():
        plain = f"{ascii_lowercase[: len(source.slots)]}->"
        plain += ascii_lowercase[len(source.slots) : len(slots)]
        return f"{missing}; write a letter for each slot, as in {plain!r}"
    node_types: dict[str, str] = {}
    for letter, slot in zip(letters, slots, strict=True):
        if node_types.setdefault(letter, slot) != slot:
            both = f"{letter!r} stands for both {node_types[letter]!r} and {slot!r}"
            return f"{missing}, as {both}; `hgcompile ops` lists the signatures"
    canonical = signature.translate(
        str.maketrans(dict(zip(node_types, ascii_lowercase, strict=False)))
    )
    return None if canonical == signature else f"{missing}; did you mean {canonical!r}?"


def _identity(signature: str, source: Relation, target: Relation) -> str | None:
    identity = "{0}->{0}".format(ascii_lowercase[: len(source.slots)])
    if source == target and orbit(signature, source, target) == orbit(identity, source, target):
        return f"{signature!r} is the identity of {source.name!r}, which always stays; remove it"
    return None
