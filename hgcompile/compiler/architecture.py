"""Which layers a task's model has, and which types each must compute to reach the target."""

from dataclasses import dataclass
from itertools import combinations, permutations
from typing import Literal, NamedTuple

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.blueprint.settings import Settings
from hgcompile.compiler.lowering import LayerSpec, sources_reaching

MOST_OVERLAPS = 32

Types = tuple[str, ...]


class Overlap(NamedTuple):
    """Rows of `edge` whose `slots` hold the nodes that a candidate has in its slots `shared`."""

    edge: str
    slots: tuple[int, ...]
    shared: tuple[int, ...]


@dataclass(frozen=True)
class Architecture:
    """A layer that is None is left out. HALO has no `hidden` layers and no `encoder`."""

    unit: Literal["node", "tuple", "graph"]
    inputs: Types  # These types get a first state,
    optional: Types  # and so do these, if they have features or labels.
    start: LayerSpec | None = None  # E-HGN: ends to edges. HALO: edges' inputs to their ends.
    hidden: tuple[LayerSpec, ...] = ()
    encoder: LayerSpec | None = None
    outputs: Types = ()  # The node types that the head reads.
    overlaps: tuple[Overlap, ...] = ()
    decoder: tuple[LayerSpec, ...] = ()  # The pooled decoder's: nodes to edges, then the others.

    @property
    def layers(self) -> tuple[LayerSpec, ...]:
        used = (self.start, *self.hidden, self.encoder, *self.decoder)
        return tuple(dict.fromkeys(spec for spec in used if spec is not None))


def architecture(blueprint: Blueprint) -> Architecture:
    schema, task = blueprint.schema, blueprint.task
    assert task is not None
    settings = blueprint.train.for_task(task)
    nodes = tuple(node.name for node in schema.nodes)
    target = None if task.target is None else schema.types[task.target]
    unit: Literal["node", "tuple", "graph"]
    unit = "graph" if target is None else "node" if target.is_node else "tuple"
    local = not settings.global_operators

    decoder: list[LayerSpec] = []
    overlaps: tuple[Overlap, ...] = ()
    outputs = nodes if target is None else _ordered(schema, *target.slots)
    if target is not None and settings.decoder == "pooled":
        decoder = _stack(schema, "DecoderLayer", settings.decoder_layers, (target.name,), local)
        decoder.insert(0, _spread(schema, "Spread", decoder[0].sources))
        outputs = _ordered(schema, *decoder[0].sources, *_nodes(schema, decoder[1].sources))
    elif target is not None and unit == "tuple":
        overlaps = _overlaps(schema, target)
    overlapping = tuple(overlap.edge for overlap in overlaps)

    start, hidden, encoder = None, [], None
    if settings.model == "halo":
        inputs = nodes
        if settings.compatibility is None and (edges := _edges_with_inputs(blueprint, settings)):
            summary = "Each node's mean of the inputs of its edges."
            start = LayerSpec("Gather", summary, edges, _ends(schema, edges), local=True)
            inputs += edges
        optional = overlapping
    else:
        read = tuple(schema.types)
        if target is not None:
            read = sources_reaching(schema, outputs, local)
            summary = "The encoder: the states that the prediction is made from."
            encoder = LayerSpec("Encode", summary, read, outputs, local=local)
        hidden = _stack(schema, "Layer", settings.layers - 1, read, local)
        inputs = hidden[0].sources if hidden else read
        optional = overlapping
        if settings.edge_start == "ends" and len(inputs) > len(_nodes(schema, inputs)):
            start = _spread(schema, "Start", inputs)
            inputs = _ordered(schema, *start.sources, *_nodes(schema, inputs))
            optional += start.targets
    optional = tuple(name for name in _ordered(schema, *optional) if name not in inputs)
    return Architecture(
        unit, inputs, optional, start, tuple(hidden), encoder, outputs, overlaps, tuple(decoder)
    )


def _stack(schema: Schema, name: str, depth: int, targets: Types, local: bool) -> list[LayerSpec]:
    """Layers that end in `targets`, planned from the last one back. Like layers share a class."""
    reach = [targets]
    for _ in range(depth):
        reach.insert(0, _ordered(schema, *reach[0], *sources_reaching(schema, reach[0], local)))
    summary = "An equivariant layer into the types that can still reach the target."
    specs: dict[Types, LayerSpec] = {}
    for number in range(1, depth + 1):
        spec = LayerSpec(f"{name}{number}", summary, reach[number - 1], reach[number], local=local)
        specs.setdefault(reach[number], spec)
    return [specs[targets] for targets in reach[1:]]


def _spread(schema: Schema, name: str, types: Types) -> LayerSpec:
    edges = tuple(name for name in types if not schema.types[name].is_node)
    summary = "Each edge's state from the states of its ends."
    return LayerSpec(name, summary, _ends(schema, edges), edges, local=True)


def _overlaps(schema: Schema, target: Relation) -> tuple[Overlap, ...]:
    """Every way for a row to share two nodes with a candidate, or if there are too many, the
    ways in which a row of the target itself does so in the same slots."""
    found = []
    for shared in combinations(range(len(target.slots)), 2):
        for edge in schema.edges:
            for slots in permutations(range(len(edge.slots)), 2):
                is_itself = edge is target and len(slots) == len(edge.slots) and slots == shared
                is_repeat = edge.symmetric and slots != shared and (edge is target or slots[0])
                fits = [edge.slots[s] for s in slots] == [target.slots[s] for s in shared]
                if fits and not is_itself and not is_repeat:
                    found.append(Overlap(edge.name, slots, shared))
    if len(found) > MOST_OVERLAPS:
        found = [o for o in found if o.edge == target.name and o.slots == o.shared]
    return tuple(found)


def _edges_with_inputs(blueprint: Blueprint, settings: Settings) -> Types:
    """The edge types to which the blueprint gives features or labels."""
    task, data = blueprint.task, blueprint.data
    assert task is not None

    def has_inputs(edge: Relation) -> bool:
        if edge.name == task.target and task.predict != "link" and settings.feed:
            return True
        source = data.types.get(edge.name) if data else None
        has_features = bool(edge.features or (source and source.features))
        return has_features and (settings.features is None or edge.name in settings.features)

    return tuple(edge.name for edge in blueprint.schema.edges if has_inputs(edge))


def _ordered(schema: Schema, *names: str) -> Types:
    return tuple(name for name in schema.types if name in names)


def _nodes(schema: Schema, types: Types) -> Types:
    return tuple(name for name in types if schema.types[name].is_node)


def _ends(schema: Schema, edges: Types) -> Types:
    return _ordered(schema, *(slot for edge in edges for slot in schema.types[edge].slots))
