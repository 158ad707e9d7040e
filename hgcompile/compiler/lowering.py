"""Factor a layer's operators by carrier, so that it passes over each type's rows only twice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.naming import Names
from hgcompile.compiler.operators import Pair, enumerate_pair, whole_views
from hgcompile.runtime.views import View
from hgcompile.runtime.wiring import WHOLE_GRAPH, Carrier, HaloWiring, Wiring

# Past this many operators, most cells of a node type's grid are empty at any one node. The choice
# decides how weights are laid out in checkpoints, so a change needs a migration.
LARGEST_DENSE_GRID = 144

# Past this many slots, HALO computes a node type's terms only where they occur.
MOST_DENSE_SLOTS = 8

Cell = tuple[tuple[str, ...], View, View]  # An operator: its carrier, contraction and expansion.


@dataclass(frozen=True)
class LayerSpec:
    """A layer class to emit. A `local` one has none of the operators that pool everything."""

    name: str
    summary: str
    sources: tuple[str, ...]
    targets: tuple[str, ...]
    local: bool = False


def standard_layers(schema: Schema) -> tuple[LayerSpec, ...]:
    nodes = tuple(node.name for node in schema.nodes)
    edges = tuple(edge.name for edge in schema.edges)
    return (
        LayerSpec("EquivariantLayer", "Maps all types to all types.", nodes + edges, nodes + edges),
        LayerSpec("Encoder", "Maps all types to the node types.", nodes + edges, nodes),
        LayerSpec("Decoder", "Maps the node types to the edge types.", nodes, edges),
        LayerSpec(
            "Readout",
            "Maps all types to one invariant vector for each graph.",
            nodes + edges,
            (WHOLE_GRAPH.type,),
        ),
    )


def sources_reaching(schema: Schema, targets: Collection[str], local: bool) -> tuple[str, ...]:
    """The types that have an operator into one of `targets`."""
    return tuple(
        name
        for name, source in schema.types.items()
        if any(
            operator.carrier or not local
            for target in targets
            for operator in enumerate_pair(source, schema.types[target], schema.pruning).operators
        )
    )


def lower(schema: Schema, pairs: Iterable[Pair], names: Names, spec: LayerSpec) -> Wiring:
    grids: dict[tuple[str, ...], set[tuple[View, View]]] = defaultdict(set)
    for nodes, contraction, expansion in _cells(schema, pairs, spec):
        grids[nodes].add((contraction, expansion))

    position = {name: i for i, name in enumerate([WHOLE_GRAPH.type, *schema.types])}

    def in_order(views: Iterable[View]) -> tuple[View, ...]:
        # Checkpoints depend on this order: types as in the schema, each with its untied view first.
        return tuple(sorted(set(views), key=lambda v: (position[v.type], v.is_diagonal, v)))

    biases = [view for target in spec.targets for view in _whole_views(schema, target)]
    carriers = []
    for nodes in sorted({*grids, *([()] if biases else [])}, key=lambda n: (not n, len(n), n)):
        grid = grids[nodes]
        contractions = in_order(contraction for contraction, _ in grid)
        expansions = in_order((expansion for _, expansion in grid) if nodes else biases)
        without = tuple(
            (i, j)
            for i, contraction in enumerate(contractions)
            for j, expansion in enumerate(expansions)
            if (contraction, expansion) not in grid
        )
        is_wide = len(contractions) * len(expansions) > LARGEST_DENSE_GRID
        matched = len(nodes) > 1 or (len(nodes) == 1 and is_wide)
        carriers.append(
            Carrier(names.mix(nodes), nodes, contractions, expansions, without, matched)
        )

    kept = [e.name for e in schema.edges if e.name in spec.sources and e.name in spec.targets]
    return Wiring(
        sources=spec.sources,
        targets=spec.targets,
        identities={name: names.identity(name) for name in kept},
        carriers=tuple(carriers),
        names=names.views,
    )


def lower_halo(schema: Schema) -> HaloWiring:
    filled = Counter(node for edge in schema.edges if len(edge.slots) > 1 for node in edge.slots)
    return HaloWiring(
        tuple(node.name for node in schema.nodes),
        {edge.name: edge.slots for edge in schema.edges},
        wide=tuple(node.name for node in schema.nodes if filled[node.name] > MOST_DENSE_SLOTS),
        unordered={edge.name: edge.unordered for edge in schema.edges if edge.unordered},
    )


def _cells(schema: Schema, pairs: Iterable[Pair], spec: LayerSpec) -> Iterator[Cell]:
    """The layer's operators, but for the identities of edge types, which pool nothing."""
    if WHOLE_GRAPH.type in spec.targets:
        for source in spec.sources:
            yield from (((), view, WHOLE_GRAPH) for view in _whole_views(schema, source))
    sources, targets = set(spec.sources), set(spec.targets)
    for pair in pairs:
        if pair.source.name in sources and pair.target.name in targets:
            for op in pair.operators:
                if (op.carrier or not spec.local) and (pair.source.is_node or not op.is_identity):
                    yield op.carrier, op.contraction, op.expansion


def _whole_views(schema: Schema, name: str) -> list[View]:
    if name == WHOLE_GRAPH.type:
        return [WHOLE_GRAPH]
    return whole_views(schema.types[name], schema.pruning.diagonals)
