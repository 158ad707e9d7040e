"""Read the structure of a PyTorch Geometric `HeteroData`, without importing that library."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

Triple = tuple[str, str, str]


def read_pyg(
    data: Any,
    node_types: tuple[str, ...],
    edge_types: Mapping[str, tuple[str, ...]],
    names: Mapping[Any, str | None],
) -> dict[str, Any]:
    """The arguments of `Graph`."""
    if not hasattr(data, "edge_items"):
        raise ValueError(f"expected a HeteroData or a batch of them, got a {type(data).__name__}")
    nodes, edges = dict(data.node_items()), dict(data.edge_items())
    for key in names:
        if key not in nodes and key not in edges:
            raise ValueError(f"names has {key!r}, which the data lacks; it has {[*nodes, *edges]}")
    nodes = {name: store for name, store in nodes.items() if names.get(name, name) is not None}
    edges = {key: store for key, store in edges.items() if {key[0], key[2]} <= nodes.keys()}
    for name in nodes:
        if name not in node_types:
            raise ValueError(
                f"the data's node type {name!r} is none of {list(node_types)}; rename it, or "
                f"leave it out with names={{{name!r}: None}}"
            )
    num_nodes = dict.fromkeys(node_types, 0) | {name: s.num_nodes for name, s in nodes.items()}
    arguments: dict[str, Any] = {
        "num_nodes": num_nodes,
        "edge_index": _edges(edges, edge_types, names),
    }
    if hasattr(data, "num_graphs"):
        arguments["num_graphs"] = data.num_graphs
        arguments["batch"] = {name: [] for name in node_types}
        arguments["batch"] |= {name: store.batch for name, store in nodes.items()}
    return arguments


def _edges(
    stores: Mapping[Triple, Any],
    edge_types: Mapping[str, tuple[str, ...]],
    names: Mapping[Triple, str | None],
) -> dict[str, Tensor]:
    kept: dict[str, Triple] = {}
    others = []
    for triple, store in stores.items():
        if triple in names and names[triple] is None:
            continue
        if "edge_index" not in store:
            raise ValueError(f"{triple} has no edge_index; add one, or map it to None in names")
        name = names[triple] if triple in names else _name_of(triple, edge_types)
        if name is None:
            others.append(triple)
        elif edge_types.get(name) != triple[::2]:
            raise ValueError(f"names maps {triple} to {name!r}, no edge type between those nodes")
        elif name in kept:
            raise ValueError(f"{kept[name]} and {triple} are both {name!r}; choose one with names")
        else:
            kept[name] = triple

    reversible = list(kept.values())
    for triple in others:
        for other in reversible:
            if other[::2] == triple[::-2] and _is_reverse(stores[triple], stores[other]):
                reversible.remove(other)
                break
        else:
            raise ValueError(
                f"{triple} is neither an edge type of the blueprint nor the exact reverse of one; "
                f"pass names={{{triple}: <edge type>}}, with None to leave it out"
            )
    return {name: stores[triple].edge_index for name, triple in kept.items()}


def _name_of(triple: Triple, edge_types: Mapping[str, tuple[str, ...]]) -> str | None:
    fitting = [name for name, slots in edge_types.items() if slots == triple[::2]]
    for name in ("_".join(triple), triple[1]):
        if name in fitting:
            return name
    is_unnamed = triple[1] == "to"  # What PyG calls a relation that was given no name.
    return fitting[0] if is_unnamed and len(fitting) == 1 else None


def _is_reverse(store: Any, of: Any) -> bool:
    """Whether `store` says nothing new: the rows of the other turned round, with its attributes."""
    index, other = store.edge_index.flip(0), of.edge_index
    order, other_order = _order(index), _order(other)
    if not index[:, order].equal(other[:, other_order]):
        return False
    return all(
        key in of and store[key][order].equal(of[key][other_order])
        for key in ("edge_attr", "edge_weight")
        if key in store
    )


def _order(index: Tensor) -> Tensor:
    order = index[1].argsort(stable=True)
    return order[index[0, order].argsort(stable=True)]
