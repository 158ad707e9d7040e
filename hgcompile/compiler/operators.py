"""Enumerate the equivariant operators of a schema: diagonal, pool, broadcast, place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import combinations, groupby, permutations, product
from string import ascii_lowercase

from hgcompile.blueprint.counting import bell_product, count_operators
from hgcompile.blueprint.schema import Drop, Pruning, Relation, Schema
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


def enumerate_schema(schema: Schema) -> tuple[Pair, ...]:
    """Every ordered pair of types, each checked against its Bell product."""
    types = schema.types.values()
    return tuple(enumerate_pair(s, t, schema.pruning) for s, t in product(types, types))


def enumerate_pair(source: Relation, target: Relation, pruning: Pruning) -> Pair:
    complete = bell_product(source, target)
    operators = _pair_operators(source, target, pruning.diagonals, pruning.max_shared)
    _check(source, target, len(operators), count_operators(source, target, pruning))
    if complete > MAX_CHECKED_BY_LISTING and len(operators) != complete:
        _check(source, target, count_operators(source, target, Pruning()), complete)
    else:
        basis = operators if len(operators) == complete else _pair_operators(source, target)
        _check(source, target, len({operator.signature for operator in basis}), complete)

    if pruning.drop:
        drops_all = Drop(source.name, target.name) in pruning.drop
        operators = [
            op
            for op in operators
            if op.is_identity
            or not (drops_all or Drop(op.source, op.target, op.signature) in pruning.drop)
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
        whole = View(source.name, letters, keeps)
        operators.append(Operator(whole, whole, carrier, signature(whole, whole)))
    return sorted(operators, key=lambda op: (-len(op.carrier), op.signature))


@cache
def _contractions(
    relation: Relation, diagonals: bool, limit: int
) -> Mapping[NodeTypes, list[View]]:
    """Take a diagonal, then keep up to `limit` of its letters and pool the rest."""
    views = defaultdict(list)
    for pattern in equality_patterns(relation.slots, diagonals):
        for size in range(min(limit, len(pattern)) + 1):
            for letters in combinations(sorted(set(pattern)), size):
                carrier, keeps = _in_carrier_order(relation, pattern, "".join(letters))
                views[carrier].append(View(relation.name, pattern, keeps))
    return dict(views)


def _in_carrier_order(relation: Relation, pattern: str, letters: str) -> tuple[NodeTypes, str]:
    typed = sorted((relation.slots[pattern.index(letter)], letter) for letter in letters)
    return tuple(node for node, _ in typed), "".join(letter for _, letter in typed)


def _reorderings(view: View, carrier: NodeTypes) -> Iterator[View]:
    """A contraction orders its kept letters one way; an expansion orders them every way."""
    runs = groupby(zip(carrier, view.keeps, strict=True), key=lambda typed: typed[0])
    for orders in product(*(permutations(letter for _, letter in run) for _, run in runs)):
        yield view._replace(keeps="".join("".join(order) for order in orders))
