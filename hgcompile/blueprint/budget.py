"""How many operators a schema has, by formula, and the pruning that brings it within its limit."""

from collections import Counter
from dataclasses import replace
from itertools import product

from hgcompile.blueprint.burnside import group_shape
from hgcompile.blueprint.counting import count_operators
from hgcompile.blueprint.schema import Pruning, Relation, Schema

# The most pruning that keeps the graph: with no shared letter, nothing passes between neighbours.
LEAN = Pruning(diagonals=False, max_shared=1)
LARGE = 50_000  # Operators.
MANY_ALIKE = 10  # Edge types with the same slots.


class Census:
    """A schema's pairs of types, grouped by shape, so that counting under any pruning is quick."""

    def __init__(self, schema: Schema) -> None:
        self.pairs: Counter[tuple[Relation, Relation]] = Counter()
        examples: dict[object, tuple[Relation, Relation]] = {}
        counts: Counter[object] = Counter()
        for source, target in product(schema.types.values(), repeat=2):
            shape = (source is target, *sorted(group_shape(source, target)))
            examples.setdefault(shape, (source, target))
            counts[shape] += 1
        self.pairs.update({examples[shape]: count for shape, count in counts.items()})

    def total(self, pruning: Pruning) -> int:
        """The operators under `diagonals` and `max_shared`, before any `drop`."""
        return sum(n * count_operators(*pair, pruning) for pair, n in self.pairs.items())


def is_large(schema: Schema) -> bool:
    """Whether compiling it takes long enough to show progress."""
    return len(schema.types) ** 2 > LARGE or Census(schema).total(schema.pruning) > LARGE


def fitting_pruning(schema: Schema) -> Pruning | None:
    """The pruning that keeps the most operators within the limit, and is no looser than the
    schema's own. It is the schema's own if that fits, and None if nothing that keeps the graph
    does."""
    own = schema.pruning
    if len(schema.types) ** 2 > own.max_operators:  # Every pair keeps an operator.
        return None
    census = Census(schema)
    arity = max(len(relation.slots) for relation in schema.types.values())
    shared = range(1, arity if own.max_shared is None else min(arity, own.max_shared))
    options = [
        replace(own, diagonals=diagonals, max_shared=max_shared)
        for diagonals in (own.diagonals, False)
        for max_shared in (own.max_shared, *reversed(shared))
    ]
    fitting = [option for option in options if census.total(option) <= own.max_operators]
    return max(fitting, key=census.total, default=None)


def over_budget(schema: Schema) -> tuple[tuple[str, ...], str] | None:
    """If there are too many operators: the keys of the entry to blame, and the message."""
    pruning, types = schema.pruning, schema.types.values()
    limit = f"the limit is {pruning.max_operators:,}"
    raise_it = "raise `operators.max_operators`"
    if len(types) ** 2 > pruning.max_operators:
        problem = f"{len(types):,} types need at least {len(types) ** 2:,} operators, and {limit}"
        return ("edges",), f"{problem}; {_fewer_types(schema)}, or {raise_it}"
    census = Census(schema)
    total = census.total(pruning)
    if total <= pruning.max_operators:
        return None

    def cost(edge: Relation) -> int:
        onward = (count_operators(edge, other, pruning) for other in types)
        return 2 * sum(onward) - count_operators(edge, edge, pruning)

    distinct = {(*sorted(edge.slots), edge.unordered): edge for edge in reversed(schema.edges)}
    problem = f"the schema has {total:,} operators, and {limit}"
    keys: tuple[str, ...] = ("nodes",)
    if distinct:
        costliest = max(distinct.values(), key=cost)
        problem += f": edge type {costliest.name!r} costs most, with {cost(costliest):,}"
        keys = ("edges", costliest.name)
    if (fit := fitting_pruning(schema)) is None:
        lean = f"even `operators: {pruning_text(LEAN)}` leaves {census.total(LEAN):,}"
        remedy = f"{lean}, so {_fewer_types(schema)}, or prune so and {raise_it}"
        return keys, f"{problem}; {remedy}"
    remedy = f"`operators: {pruning_text(fit)}` leaves {census.total(fit):,}"
    return keys, f"{problem}; {remedy}, or {raise_it}"


def _fewer_types(schema: Schema) -> str:
    alike = Counter(edge.slots for edge in schema.edges).most_common(1)
    if not alike or alike[0][1] < MANY_ALIKE:
        return "merge some types"
    slots, number = alike[0]
    merged = ", ".join(("relation", *slots))
    return (
        f"make the relation a node type, so that one edge type [{merged}] stands for "
        f"{number:,} of them (`hgcompile infer` drafts facts so)"
    )


def pruning_text(pruning: Pruning) -> str:
    """`diagonals` and `max_shared` as a blueprint spells them."""
    entries = [] if pruning.diagonals else ["diagonals: false"]
    if pruning.max_shared is not None:
        entries.append(f"max_shared: {pruning.max_shared}")
    return f"{{{', '.join(entries)}}}"
