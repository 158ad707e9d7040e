"""Read the structure of a PyTorch Geometric `HeteroData`, without importing that library."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

Triple = tuple[str, str, str]


def read_pyg(
    data: Any,
    node_types: tuple[str, ...],
    edge_types: Mapping[str, tuple[str, ...]],
    names: Mapping[Triple, str | None],
) -> dict[str, Any]:
    """The arguments of `Graph`."""
    if not hasattr(data, "edge_items"):
        raise ValueError(f"expected a HeteroData or a batch of them, got a {type(data).__name__}")
    nodes = dict(data.node_items())
    num_nodes = dict.fromkeys(node_types, 0) | {name: s.num_nodes for name, s in nodes.items()}
    arguments: dict[str, Any] = {
        "num_nodes": num_nodes,
        "edge_index": _edges(dict(data.edge_items()), edge_types, names),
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
    for triple in names:
        if triple not in stores:
            raise ValueError(f"names has {triple}, which the data lacks; it has {list(stores)}")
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
        flipped = _ordered(stores[triple].edge_index.flip(0))
        for other in reversible:
            if other[::2] == triple[::-2] and _ordered(stores[other].edge_index).equal(flipped):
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


def _ordered(index: Tensor) -> Tensor:
    index = index[:, index[1].argsort(stable=True)]
    return index[:, index[0].argsort(stable=True)].to(torch.int64)
