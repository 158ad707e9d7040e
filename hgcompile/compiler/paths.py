"""The paths along which a model pools raw inputs: the shortest ones, within a budget."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from typing import NamedTuple

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.blueprint.settings import Settings
from hgcompile.runtime.swaps import positions

MOST_PATHS = 24
MOST_WALKS = 10_000  # Of one length. It bounds the search in a schema with many edge types.

Walk = tuple[str, ...]  # Edge types and node types in turn, from the target outwards.


class Step(NamedTuple):
    """Into the rows of `edge` that have the node in slot `enter`, and out by slot `leave`."""

    edge: str
    enter: int
    leave: int | None = None


class Trail(NamedTuple):
    """From the node in slot `start` of a timed example. Its last step does not leave."""

    start: int
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class PathPlan:
    """Examples with times have `trails`, and others have `walks`."""

    types: frozenset[str] = frozenset()  # Those whose features are read.
    walks: tuple[Walk, ...] = ()
    trails: tuple[Trail, ...] = ()

    def __len__(self) -> int:
        return len(self.walks) + len(self.trails)


def plan_paths(blueprint: Blueprint) -> PathPlan:
    schema, task = blueprint.schema, blueprint.task
    assert task is not None
    settings = blueprint.train.for_task(task)
    if not settings.paths or task.target is None or task.predict == "link":
        return PathPlan()
    target = schema.types[task.target]
    if blueprint.is_timed:
        trails = tuple(islice(_trails(schema, target, settings.paths), MOST_PATHS))
        edges = {trail.steps[-1].edge for trail in trails} | {target.name}
        types = edges.union(*(schema.types[edge].slots for edge in edges))
        return PathPlan(frozenset(types), trails=trails)
    if not target.is_node:
        return PathPlan()
    sources = {name for name in schema.types if _may_have_inputs(blueprint, settings, name)}
    useful = (w for w in _walks(schema, target.name, settings.paths) if w[-1] in sources)
    walks = tuple(islice(useful, MOST_PATHS))
    return PathPlan(frozenset(walk[-1] for walk in walks), walks=walks)


def _walks(schema: Schema, target: str, hops: int) -> Iterator[Walk]:
    walks: list[Walk] = [(target,)]
    yield from walks
    for _ in range(hops):
        into = ((*w, edge.name) for w in walks for edge in schema.edges if w[-1] in edge.slots)
        entered = list(islice(into, MOST_WALKS))
        walks = []
        for walk in entered:
            others = list(schema.types[walk[-1]].slots)
            others.remove(walk[-2])
            walks += [(*walk, node) for node in dict.fromkeys(others)]
        yield from walks
        yield from entered


def _trails(schema: Schema, target: Relation, hops: int) -> Iterator[Trail]:
    reached = [(Trail(slot, ()), target.slots[slot]) for slot in _distinct_slots(target)]
    for _ in range(hops):
        further = []
        for ((start, steps), node), edge in product(reached[:MOST_PATHS], schema.edges):
            for enter in (slot for slot in _distinct_slots(edge) if edge.slots[slot] == node):
                yield Trail(start, (*steps, Step(edge.name, enter)))
                further += [
                    (Trail(start, (*steps, Step(edge.name, enter, leave))), edge.slots[leave])
                    for leave in _distinct_slots(edge, without=enter)
                ]
        reached = further


def _distinct_slots(relation: Relation, without: int | None = None) -> list[int]:
    """The first of each group of slots that cannot be told apart."""
    groups = positions(len(relation.slots), ((0, 1),) if relation.symmetric else relation.unordered)
    left = ([slot for slot in group if slot != without] for group in groups)
    return [group[0] for group in left if group]


def _may_have_inputs(blueprint: Blueprint, settings: Settings, name: str) -> bool:
    """Whether a type can have features or embeddings. Only the data tells if it has."""
    assert blueprint.task is not None
    relation, data = blueprint.schema.types[name], blueprint.data
    source = data.types.get(name) if data else None
    may_have_features = relation.is_node or relation.features or (source and source.features)
    if may_have_features and (settings.features is None or name in settings.features):
        return True
    is_embeddable = relation.is_node and name != blueprint.task.target
    return is_embeddable and (settings.embeddings is None or name in settings.embeddings)
