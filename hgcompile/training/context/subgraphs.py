"""From a batch on a whole graph to one on what its examples reach."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.compiler.architecture import Overlap, as_stored
from hgcompile.runtime.graph.examples import with_examples
from hgcompile.runtime.swaps import positions
from hgcompile.runtime.tuples import pair_keys
from hgcompile.training.context.batch import Batch
from hgcompile.training.context.sampler import Copies, Drawn, Reach
from hgcompile.training.context.visibility import own_rows, own_slots
from hgcompile.training.context.visible import Visible

COPIED_HOPS = 2  # Behind a hub, each further hop would multiply the copies.

Static = Collection[tuple[str, int]]  # As `static_slots` gives them.


def around(
    visible: Visible,
    seeds: Sequence[tuple[str, np.ndarray]],
    reach: Reach,
    generator: torch.Generator | None,
    including: Copies = (),
) -> tuple[Visible, Drawn]:
    """One random sample around some nodes. It hides all that `visible` does."""
    copies = [(name, torch.tensor(nodes)) for name, nodes in seeds]
    drawn = visible.neighbours(False).draw(copies, reach, generator=generator, including=including)
    return visible.some(drawn.rows, edge_index=drawn.edge_index, degrees=drawn.degrees), drawn


def sampled(
    batch: Batch, reach: Reach, overlaps: Sequence[Overlap], generator: torch.Generator | None
) -> tuple[Batch, Drawn]:
    """Rows that share two nodes with a candidate are all kept, because the head counts them."""
    shared = [(edge, rows) for edge, _, rows in _overlapping(batch, overlaps, None)]
    visible, drawn = around(batch.visible, _seeds(batch), reach, generator, shared)
    return replace(batch, visible=visible, ends=_places(batch, drawn)), drawn


def apart(batch: Batch, reach: Reach, overlaps: Sequence[Overlap] = ()) -> tuple[Batch, Drawn]:
    """A graph for each timed example: the latest rows around it, as of its own time.

    It is how a model whose layers have no direction in time is kept from the future. Nothing is
    drawn at random, and what an example sees depends on no other example.
    """
    assert batch.times is not None
    drawn, schema = _latest(batch, reach, overlaps, None), batch.visible.schema
    for edge in own_rows(batch):  # An example's own rows count in its degrees too.
        index, degrees = drawn.edge_index[edge], drawn.degrees[edge]
        for group in positions(len(index), schema.types[edge].unordered):
            here = torch.bincount(index[list(group)].flatten(), minlength=len(degrees[group[0]]))
            degrees[group[0]].clamp_(min=here)
    visible = batch.visible.some(
        drawn.rows,
        edge_index=drawn.edge_index,
        degrees=drawn.degrees,
        batch={node.name: drawn.readers[node.name].numpy() for node in schema.nodes},
        num_graphs=len(batch.times),
    )
    ends = _places(batch, drawn, torch.arange(len(batch.times)))
    as_of = batch.times[drawn.readers[batch.target].numpy()]
    return replace(batch, visible=visible, ends=ends, times=None, as_of=as_of), drawn


def causal(batch: Batch, graph_class: Any, depth: int, static: Static) -> Batch:
    """All timed examples in one pass of causal layers, as further rows of one graph."""
    visible, times = batch.visible, torch.tensor(batch.times)
    if (key := (causal, graph_class)) not in visible.cache:
        visible.cache[key] = visible.graph(graph_class, times=visible.seen)
    slots = own_slots(batch)
    graph, origins, places = with_examples(
        visible.cache[key],
        [(name, torch.tensor(nodes), times) for name, nodes in _seeds(batch)],
        min(depth, COPIED_HOPS),
        static,
        [(edge, slots[edge][0], rows, times[at]) for edge, (at, rows) in own_rows(batch).items()],
    )
    grown = {name: rows for name, rows in origins.items() if len(rows) > visible.count(name)}
    ends, as_of = {batch.target: np.stack(places)}, graph.times[batch.target].numpy()
    return replace(batch, visible=visible.some(grown, graph), ends=ends, times=None, as_of=as_of)


def causal_sample(
    batch: Batch,
    graph_class: Any,
    depth: int,
    static: Static,
    reach: Reach,
    overlaps: Sequence[Overlap],
) -> Batch:
    """The same on the latest rows around the examples, whose nodes keep their true degrees."""
    drawn, whole = _latest(batch, reach, overlaps, static), batch.visible
    part = replace(batch, visible=whole.some(drawn.rows), ends=_places(batch, drawn))
    placed = causal(part, graph_class, depth, static)
    plan = graph_class.tensors_for(placed.visible.causal)
    for (edge, slot), incidence in whole.neighbours(True).incidences.items():
        node = whole.schema.types[edge].slots[slot]
        nodes = drawn.rows[node][plan[f"origins:{node}"]]
        plan[f"counts:{edge}:{slot}"].clamp_(min=incidence.extent(nodes, plan[f"times:{node}"])[1])
    return placed


def _latest(
    batch: Batch, reach: Reach, overlaps: Sequence[Overlap], static: Static | None
) -> Drawn:
    times = torch.tensor(batch.times)
    readers = torch.arange(len(times))
    return batch.visible.neighbours(True).draw(
        [(name, pair_keys(readers, torch.tensor(nodes))) for name, nodes in _seeds(batch)],
        reach,
        times,
        own=[(edge, pair_keys(*pairs)) for edge, pairs in own_rows(batch).items()],
        including=[(e, pair_keys(at, r)) for e, at, r in _overlapping(batch, overlaps, reach)],
        static=static,
    )


def _overlapping(
    batch: Batch, overlaps: Sequence[Overlap], latest: Reach | None
) -> list[tuple[str, Tensor, Tensor]]:
    """The rows that share two nodes with each candidate: their type, its place, and the rows."""
    neighbours, found = batch.visible.neighbours(latest is not None), []
    for edge, slots, shared in as_stored(overlaps, batch.visible.schema, batch.target):
        pairs = torch.tensor(batch.candidates[list(shared)])
        if latest is None:
            found.append((edge, *neighbours.sharing(edge, slots, pairs.unique(dim=1))))
        else:
            times, most = torch.tensor(batch.times), latest.fan_out[edge]
            found.append((edge, *neighbours.sharing(edge, slots, pairs, times, most)))
    return found


def _seeds(batch: Batch) -> list[tuple[str, np.ndarray]]:
    return list(zip(batch.visible.schema.types[batch.target].slots, batch.candidates, strict=True))


def _places(batch: Batch, drawn: Drawn, readers: Any = 0) -> dict[str, np.ndarray]:
    """The batch's ends as the subgraph numbers them."""
    places = [
        torch.searchsorted(
            pair_keys(drawn.readers[name], drawn.rows[name]),
            pair_keys(readers, torch.tensor(nodes)),
        )
        for name, nodes in _seeds(batch)
    ]
    return {batch.target: torch.stack(places).numpy()}
