"""Drafts from graphs in memory. Neither PyG nor torch is imported."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from hgcompile.data.drafting.draft import Draft
from hgcompile.data.tuples import row_keys
from hgcompile.errors import UserError

Triple = tuple[str, str, str]
NODE_TYPE_KEYS = ("type", "node_type", "ntype")
EDGE_TYPE_KEYS = ("type", "edge_type", "etype", "relation")
ATTRIBUTES = ("edge_attr", "edge_weight")


@dataclass(frozen=True)
class Edges:
    index: np.ndarray
    features: int | None
    attributes: Mapping[str, np.ndarray] = field(default_factory=dict)  # A row for each edge.


def draft_blueprint(graph: Any) -> str:
    """The text of a blueprint for a PyG `HeteroData` or a networkx graph with `type` attributes.

    Stored reverses are left out. A relation's name that several pairs of types share becomes
    `source_relation_target`, which is how `Graph.from_pyg` finds it.
    """
    if isinstance(graph, nx.Graph):
        nodes, edges = _of_networkx(graph)
    elif hasattr(graph, "edge_items") and hasattr(graph, "node_items"):
        nodes, edges = _of_pyg(graph)
    else:
        raise UserError(
            f"cannot draft from a {type(graph).__name__}; pass a HeteroData or a networkx graph"
        )
    if not nodes:
        raise UserError("the graph has no nodes; add some of each type")
    draft = Draft(data=None)
    for name, width in nodes.items():
        draft.add(name, features=width)
    kept, unpaired = list[Triple](), list[Triple]()
    for triple in sorted(edges, key=lambda triple: triple[1].startswith("rev_")):
        twin = next((other for other in unpaired if _is_reverse(edges, triple, other)), None)
        if twin is None:
            kept.append(triple)
            unpaired.append(triple)
        else:
            unpaired.remove(twin)
            draft.left_out.append(f"{triple}: it is the reverse of {twin}")
    uses = Counter(relation for _, relation, _ in edges if relation)
    for triple in kept:
        source, relation, target = triple
        plain = uses[relation] == 1 and relation not in nodes and relation != "to"
        draft.add(
            relation if plain else "_".join(triple),
            (source, target),
            features=edges[triple].features,
            symmetric=_mirrors(edges, triple, triple),
        )
    return draft.text(f"a {type(graph).__name__}")


def _is_reverse(edges: Mapping[Triple, Edges], triple: Triple, other: Triple) -> bool:
    """Whether `triple` says nothing new: the other's rows turned round, with their attributes."""
    if not _mirrors(edges, triple, other):
        return False
    if _mirrors(edges, other, other) and triple[1] != f"rev_{other[1]}":
        return False  # A symmetric relation needs no stored reverse, so this is one of its own.
    one, two = edges[triple], edges[other]
    order, other_order = np.lexsort(one.index[::-1]), np.lexsort(two.index)
    return all(
        key in two.attributes and np.array_equal(values[order], two.attributes[key][other_order])
        for key, values in one.attributes.items()
    )


def _mirrors(edges: Mapping[Triple, Edges], triple: Triple, other: Triple) -> bool:
    one, two = edges[triple].index, edges[other].index[::-1]
    if triple[::2] != other[::-2] or one.shape != two.shape:
        return False
    if not one.size:
        return triple[1] == f"rev_{other[1]}"
    first, second = np.split(row_keys(np.hstack([one, two])), 2)
    return np.array_equal(np.sort(first), np.sort(second))


def _array(values: Any) -> np.ndarray:
    if not hasattr(values, "detach"):
        return np.asarray(values)
    values = values.detach().cpu().to_dense()
    return np.asarray(values.double() if values.is_floating_point() else values)


def _of_pyg(data: Any) -> tuple[dict[str, int | None], dict[Triple, Edges]]:
    def width(store: Any, key: str) -> int | None:
        return int(np.prod(store[key].shape[1:])) if key in store else None

    nodes = {name: width(store, "x") for name, store in data.node_items()}
    edges = {}
    for triple, store in data.edge_items():
        if "edge_index" not in store:
            raise UserError(f"{triple} has no edge_index; add one, or delete the edge type")
        attributes = {key: _array(store[key]) for key in ATTRIBUTES if key in store}
        edges[triple] = Edges(_array(store["edge_index"]), width(store, "edge_attr"), attributes)
        nodes = dict.fromkeys(triple[::2]) | nodes if set(triple[::2]) - set(nodes) else nodes
    return nodes, edges


def _of_networkx(graph: Any) -> tuple[dict[str, int | None], dict[Triple, Edges]]:
    def kind(facts: Mapping[str, Any], keys: tuple[str, ...]) -> Any:
        return next((facts[key] for key in keys if facts.get(key) is not None), None)

    nodes: dict[str, int | None] = {}
    types, numbers = {}, {node: number for number, node in enumerate(graph)}
    for node, facts in graph.nodes(data=True):
        if (name := kind(facts, NODE_TYPE_KEYS)) in (None, ""):
            raise UserError(f"node {node!r} has no type; give every node a `type` attribute")
        types[node] = str(name)
        nodes[str(name)] = int(np.size(facts["x"])) if "x" in facts else nodes.get(str(name))
    pairs: dict[Triple, list[tuple[int, int]]] = {}
    widths = {}
    values: dict[Triple, list[Any]] = {}
    for one, two, facts in graph.edges(data=True):
        name = kind(facts, EDGE_TYPE_KEYS)
        name = name[1] if isinstance(name, tuple) and len(name) == 3 else name  # As PyG writes it.
        if not graph.is_directed() and types[two] < types[one]:
            one, two = two, one
        triple = (types[one], "to" if name is None else str(name), types[two])
        pairs.setdefault(triple, []).append((numbers[one], numbers[two]))
        if not graph.is_directed() and types[one] == types[two]:
            pairs[triple].append((numbers[two], numbers[one]))
        if "edge_attr" in facts:
            widths[triple] = int(np.size(facts["edge_attr"]))
        own = values.setdefault(triple, [])
        own += [repr(np.ravel(facts.get("edge_attr", ())).tolist())] * (
            len(pairs[triple]) - len(own)
        )
    attributes = {triple: {"edge_attr": np.array(values[triple])} for triple in widths}
    return nodes, {
        t: Edges(np.array(rows).T, widths.get(t), attributes.get(t, {}))
        for t, rows in pairs.items()
    }
