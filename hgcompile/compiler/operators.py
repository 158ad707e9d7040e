"""Enumerate the equivariant operators of a schema: diagonal, pool, broadcast, place."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations, groupby, permutations, product
from string import ascii_lowercase

from hgcompile.blueprint.burnside import Sizes, group_shape
from hgcompile.blueprint.counting import count_operators, dimension
from hgcompile.blueprint.drops import dropped_orbits, orbit
from hgcompile.blueprint.schema import Pruning, Relation, Schema
from hgcompile.progress import progress_bar
from hgcompile.runtime.views import View, signature

NodeTypes = tuple[str, ...]  # A carrier: those of an operator's shared letters, in order of name.

# A pruned pair may have more operators than could ever be listed. Above this count its complete
# basis is checked by counting contractions and expansions, and only the kept part is listed.
MAX_CHECKED_BY_LISTING = 250_000


@dataclass(frozen=True, slots=True)
class Operator:
    """A contraction of the source to a carrier, then an expansion from it onto the target."""

    contraction: View
    expansion: View
    carrier: NodeTypes
    signature: str

    @property
    def source(self) -> str:
        return self.contraction.type

    @property
    def target(self) -> str:
        return self.expansion.type

    @property
    def is_identity(self) -> bool:
        view = self.contraction
        return view == self.expansion and len(view.keeps) == len(view.slots)


@dataclass(frozen=True)
class Pair:
    """The operators kept from one type to another, out of the `complete` count of its basis."""

    source: Relation
    target: Relation
    complete: int
    operators: tuple[Operator, ...]


def enumerate_schema(schema: Schema, progress: bool = False) -> tuple[Pair, ...]:
    """Every ordered pair of types, each checked against its Bell product or Burnside's count."""
    ends = list(product(schema.types.values(), repeat=2))
    shown = progress_bar(ends, desc="Listing operators", unit="pair") if progress else ends
    return tuple(enumerate_pair(source, target, schema.pruning) for source, target in shown)


def enumerate_pair(source: Relation, target: Relation, pruning: Pruning) -> Pair:
    complete = dimension(source, target)
    operators = _pair_operators(source, target, pruning.diagonals, pruning.max_shared)
    _check(source, target, len(operators), count_operators(source, target, pruning))
    if complete > MAX_CHECKED_BY_LISTING and len(operators) != complete:
        _check(source, target, count_operators(source, target, Pruning()), complete)
    elif len(operators) != complete:
        _check(source, target, _listed(tuple(sorted(group_shape(source, target)))), complete)
    else:
        _check(source, target, len({operator.signature for operator in operators}), complete)

    if dropped := dropped_orbits(pruning.drop, source, target):
        operators = [
            op
            for op in operators
            if op.is_identity or dropped.isdisjoint([None, orbit(op.signature, source, target)])
        ]
    return Pair(source, target, complete, tuple(operators))


@cache
def equality_patterns(slots: tuple[str, ...], diagonals: bool) -> tuple[str, ...]:
    """The ways to tie slots of one node type together, the untied one first: `ab`, `aa`."""
    patterns = [""]
    for node_type in slots:
        longer = []
        for pattern in patterns:
            used = sorted(set(pattern))
            ties = [c for c in used if diagonals and slots[pattern.index(c)] == node_type]
            longer += [pattern + letter for letter in [ascii_lowercase[len(used)], *ties]]
        patterns = longer
    return tuple(patterns)


def whole_views(relation: Relation, diagonals: bool) -> list[View]:
    """The type's views that keep no letter: one for each equality pattern, up to swaps."""
    return _contractions(relation, diagonals, 0)[()]


def views_of(relation: Relation, pruning: Pruning) -> Iterator[tuple[NodeTypes, View]]:
    """Every view of the type that an operator can use, but for an edge type's identity."""
    is_whole = pruning.max_shared is None or relation.is_node
    limit = len(relation.slots) if is_whole else pruning.max_shared
    for carrier, views in _contractions(relation, pruning.diagonals, limit).items():
        for view in views:
            yield from ((carrier, ordered) for ordered in _reorderings(view, carrier))


def _check(source: Relation, target: Relation, found: int, expected: int) -> None:
    if found != expected:
        raise AssertionError(
            f"{source.name!r} -> {target.name!r}: found {found} operators, expected {expected}"
        )


@cache
def _listed(shape: tuple[tuple[Sizes, Sizes], ...]) -> int:
    """The complete basis of any pair of one shape, counted by listing it."""

    def relation(side: int) -> Relation:
        slots: list[str] = []
        groups = []
        for node, sizes in enumerate(shape):
            for size in sizes[side]:
                groups.append(tuple(range(len(slots), len(slots) + size)))
                slots += [f"node{node}"] * size
        unordered = tuple(group for group in groups if len(group) > 1)
        return Relation(f"side{side}", tuple(slots), unordered=unordered)

    return len({operator.signature for operator in _pair_operators(relation(0), relation(1))})


def _pair_operators(
    source: Relation, target: Relation, diagonals: bool = True, max_shared: int | None = None
) -> list[Operator]:
    limit = min(len(source.slots), len(target.slots))
    if max_shared is not None:
        limit = min(limit, max_shared)
    onto_target = _contractions(target, diagonals, limit)
    operators = [
        Operator(contraction, expansion, carrier, signature(contraction, expansion))
        for carrier, contractions in _contractions(source, diagonals, limit).items()
        for view in onto_target.get(carrier, ())
        for expansion in _reorderings(view, carrier)
        for contraction in contractions
    ]
    if source == target and len(source.slots) > limit:
        letters = ascii_lowercase[: len(source.slots)]
        carrier, keeps = _in_carrier_order(source, letters, letters)
        whole = View(source.name, letters, keeps, source.unordered)
        operators.append(Operator(whole, whole, carrier, signature(whole, whole)))
    operators.sort(key=lambda op: (-len(op.carrier), op.signature))
    if not (source.unordered or target.unordered):
        return operators
    # Where a swap reorders a contraction's key, several expansions make the same operator of it.
    firsts = {orbit(op.signature, source, target): op for op in reversed(operators)}
    return sorted(firsts.values(), key=lambda op: (-len(op.carrier), op.signature))


@cache
def _contractions(
    relation: Relation, diagonals: bool, limit: int
) -> Mapping[NodeTypes, list[View]]:
    """Take a diagonal, then keep up to `limit` of its letters and pool the rest."""
    views: dict[NodeTypes, list[View]] = defaultdict(list)
    read: set[tuple[str, frozenset[str]]] = set()  # As readings of the views so far.
    for pattern in equality_patterns(relation.slots, diagonals):
        for size in range(min(limit, len(pattern)) + 1):
            for letters in combinations(sorted(set(pattern)), size):
                if (pattern, frozenset(letters)) in read:
                    continue
                carrier, keeps = _in_carrier_order(relation, pattern, "".join(letters))
                view = View(relation.name, pattern, keeps, relation.unordered)
                if relation.unordered:
                    read |= {(reading.slots, frozenset(reading.keeps)) for reading in view.readings}
                views[carrier] += _up_to_swaps([view])
    return dict(views)


def _in_carrier_order(relation: Relation, pattern: str, letters: str) -> tuple[NodeTypes, str]:
    typed = sorted((relation.slots[pattern.index(letter)], letter) for letter in letters)
    return tuple(node for node, _ in typed), "".join(letter for _, letter in typed)


def _up_to_swaps(views: Iterable[View]) -> Iterator[View]:
    """Views with the same readings are one, which is spelt as the first of those."""
    read: set[View] = set()
    for view in views:
        if not view.unordered:
            yield view
        elif view._replace(unordered=()) not in read:
            read.update(view.readings)
            yield view.readings[0]._replace(unordered=view.unordered)


def _reorderings(view: View, carrier: NodeTypes) -> Iterator[View]:
    """A contraction orders its kept letters one way; an expansion orders them every way."""
    runs = groupby(zip(carrier, view.keeps, strict=True), key=lambda typed: typed[0])
    choices = product(*(permutations(letter for _, letter in run) for _, run in runs))
    return _up_to_swaps(view._replace(keeps="".join(map("".join, orders))) for orders in choices)
