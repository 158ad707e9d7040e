"""Nodes asked about at given times, as further rows of a graph that read and are never read.

Such a row is a copy of its node with the example's time. It pools the node's own rows up to then,
so one pass of a causal model answers all examples. An edge with no time would show its far end as
that was at the very start, so where timed rows lie behind it, it and its ends are copied too.

`origins:<type>` has the original of each row. `reads:<edge>:<slot>` has the node whose rows each
node pools: its original, or itself if it has copies of them.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..tuples import pair_keys
from .as_of import time_tensors
from .keying import Keyer
from .sparse import equal_pairs


class Examples(NamedTuple):
    graph: Any  # Each type's own rows, in order, and then its copies.
    rows: dict[str, Tensor]  # For every type, the original of each row.
    places: list[Tensor]  # The row of each node that was asked about.


def with_examples(
    graph: Any,
    asked: Sequence[tuple[str, Tensor, Tensor]],
    hops: int,
    static: Collection[tuple[str, int]] | None = None,
    own: Sequence[tuple[str, int, Tensor, Tensor]] = (),
) -> Examples:
    """`asked` has node types, each with nodes and their times. `hops` is the model's depth.

    `static` has the edge types and slots in which no row is later than its node. Those are the
    ones to copy. Default: the slots of the edge types with no times.

    `own` has an edge type and a slot, with rows and times: an example of that time with the row's
    node in that slot gets a copy of the row, even if the row is later.
    """
    keyer, times = Keyer(graph.slots(), graph.tensors_for(graph)), dict(graph.times)
    moments, moment = torch.cat([at.double() for _, _, at in asked]).unique(return_inverse=True)
    base, none = max(len(moments), 1), moment[:0]  # A copy is known by `original * base + moment`.
    parts = zip(asked, moment.split([len(nodes) for _, nodes, _ in asked]), strict=True)
    wanted = [(name, pair_keys(nodes, at, base)) for (name, nodes, _), at in parts]

    copies = dict.fromkeys(keyer.slots, none)
    opened = {
        (edge, p): none for edge, slots in graph.edge_types.items() for p in range(len(slots))
    }
    static = [(edge, p) for edge, p in opened if edge not in times] if static is None else static
    distance, reached = _distances(graph.edge_types, static), wanted

    def copy(edge: str, rows: Tensor, at: Tensor) -> list[tuple[str, Tensor]]:
        copies[edge] = _union(copies[edge], pair_keys(rows, at, base))
        return [(node, pair_keys(index[rows], at, base)) for node, index in keyer.ends(edge)]

    of_own = []
    for edge, p, rows, at in own:
        of_own += (far := copy(edge, rows, torch.searchsorted(moments, at)))
        opened[edge, p] = _union(opened[edge, p], far[p][1])

    for left in reversed(range(-1, max(hops, 1))):  # The last round only adds the ends of `own`.
        new = {
            name: _union(none, *(c for n, c in reached if n == name)) for name in graph.node_types
        }
        new = {name: some[~torch.isin(some, copies[name])] for name, some in new.items()}
        copies |= {name: _union(copies[name], some) for name, some in new.items()}
        reached, of_own = of_own, []
        for edge, p in opened:
            slots = graph.edge_types[edge]
            beyond = (distance.get(node, hops) for q, node in enumerate(slots) if q != p)
            if (edge, p) in static and any(steps <= left for steps in beyond):
                codes, (nodes, order) = new[slots[p]], keyer.ends(edge)[p][1].sort(stable=True)
                owner, place = equal_pairs(nodes, codes // base)
                rows, at = order[place], codes[owner] % base
                is_seen = times[edge][rows] <= moments[at] if edge in times else slice(None)
                opened[edge, p] = _union(opened[edge, p], codes)
                reached += copy(edge, rows[is_seen], at[is_seen])

    def row_of(name: str, codes: Tensor) -> Tensor:
        return keyer.count(name) + torch.searchsorted(copies[name], codes)

    origins, all_times, edge_index = {}, {}, {}
    for name, codes in copies.items():
        rows, at = codes // base, codes % base
        origins[name] = torch.cat([torch.arange(keyer.count(name), device=keyer.device), rows])
        if name in times or name in graph.node_types:  # An edge's copy has the time of its ends.
            own = times.get(name, moments.new_full((keyer.count(name),), -torch.inf))
            all_times[name] = torch.cat([own, moments[at]])
        if name in graph.edge_types:
            edge_index[name] = torch.stack(
                [
                    torch.cat([i, row_of(n, pair_keys(i[rows], at, base))])
                    for n, i in keyer.ends(name)
                ]
            )

    joined = type(graph)(
        {name: len(origins[name]) for name in graph.node_types},
        edge_index,
        batch={name: graph_of[origins[name]] for name, graph_of in graph.batch.items()},
        num_graphs=graph.num_graphs,
    )
    tensors = joined._tensors
    tensors |= {f"origins:{name}": rows for name, rows in origins.items()}
    for (edge, p), codes in opened.items():
        node = graph.edge_types[edge][p]
        rows = row_of(node, codes)
        tensors[f"reads:{edge}:{p}"] = origins[node].index_copy(0, rows, rows)
    tensors |= time_tensors(Keyer(keyer.slots, tensors), all_times)
    return Examples(joined, origins, [row_of(name, codes) for name, codes in wanted])


def _union(*parts: Tensor) -> Tensor:
    codes: Tensor = torch.cat(parts).unique()
    return codes


def _distances(
    edge_types: Mapping[str, Sequence[str]], static: Collection[tuple[str, int]]
) -> dict[str, int]:
    """The hops that each node type needs to read rows that come as time goes on."""
    distance = {
        node: 1
        for edge, slots in edge_types.items()
        for p, node in enumerate(slots)
        if (edge, p) not in static
    }
    for hops in range(1, len(edge_types)):
        near = [s for s in edge_types.values() if any(distance.get(node) == hops for node in s)]
        distance = {node: hops + 1 for slots in near for node in slots} | distance
    return distance
