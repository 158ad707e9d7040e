"""All timed examples in one pass of causal layers, as further rows of one graph."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.blueprint import Blueprint
from hgcompile.runtime.graph.examples import with_examples
from hgcompile.training.sampling.indices import viewed
from hgcompile.training.sampling.passes import Passes
from hgcompile.training.sampling.past import Past, Reach, apart
from hgcompile.training.sampling.subgraphs import Sampled
from hgcompile.training.tasks.base import Batch
from hgcompile.training.visible import Visible

COPIED_HOPS = 2  # Behind a hub, each further hop would multiply the copies.


@dataclass(frozen=True, eq=False)
class Causal(Visible):
    """The rows of a timed batch, followed by the copies that stand for its examples."""

    graph: Any = field(kw_only=True)
    whole: Batch = field(kw_only=True)

    @cached_property
    def edge_index(self) -> dict[str, np.ndarray]:
        return {edge: index.numpy() for edge, index in self.graph.edge_index.items()}


@dataclass(frozen=True)
class CausalPasses(Passes):
    graph_class: Any

    def of(self, whole: Batch) -> list[Batch]:
        return [self.single(whole)] if len(whole.truth) else []

    def single(self, whole: Batch) -> Batch:
        if self.graph_class not in whole.cache:
            # A copy with no cache of its own, so that nothing waits for the garbage collector.
            whole.cache[self.graph_class] = self._joined(replace(whole))
        plain: Batch = whole.cache[self.graph_class]
        return plain

    def step(self, whole: Batch, rng: np.random.Generator) -> Batch:
        return whole

    def sample(self, whole: Batch, asked: np.ndarray | slice) -> Batch:
        """One subgraph for all these examples, whose nodes keep their true degrees."""
        visible, whole, past = whole.visible, whole.some(asked), Past.of(whole.visible)
        drawn = past.merged(self.target, torch.tensor(whole.ends), viewed(whole.times), self.reach)
        rows = {name: some.numpy() for name, some in drawn.items()}
        kept = {n: visible.kept[n][some] if n in visible.kept else some for n, some in rows.items()}
        slots = zip(visible.schema.types[self.target].slots, whole.ends, strict=True)
        ends = np.stack([np.searchsorted(rows[name], nodes) for name, nodes in slots])
        part = Visible(visible.dataset, visible.schema, kept, delayed=visible.delayed)
        plain = self._joined(whole.moved(part, ends, rows[self.target]))
        assert isinstance(plain.visible, Causal)
        plan = self.graph_class.tensors_for(plain.visible.graph)
        for (edge, slot), line in past.lines.items():
            node = visible.schema.types[edge].slots[slot]
            nodes = drawn[node][plan[f"origins:{node}"]]
            plan[f"counts:{edge}:{slot}"].copy_(line.span(nodes, plan[f"times:{node}"]).size)
        return plain

    def _joined(self, whole: Batch) -> Batch:
        visible, times = whole.visible, viewed(whole.times)
        if self.graph_class not in visible.cache:
            visible.cache[self.graph_class] = self.graph_class(
                visible.num_nodes,
                {edge: viewed(index) for edge, index in visible.edge_index.items()},
                times={name: visible.times(name) for name in visible.dataset.times},
            )
        slots = zip(visible.schema.types[self.target].slots, whole.ends, strict=True)
        graph, origins, places = with_examples(
            visible.cache[self.graph_class],
            [(name, torch.tensor(nodes), times) for name, nodes in slots],
            min(self.reach.depth, COPIED_HOPS),
            self.reach.static,
        )
        rows = {name: some.numpy() for name, some in origins.items()}
        grown = {n: visible.rows(n)[r] for n, r in rows.items() if len(r) > visible.count(n)}
        joined = Causal(
            visible.dataset, visible.schema, {**visible.kept, **grown}, graph=graph, whole=whole
        )
        as_of = graph.times[self.target].numpy()
        return whole.placed(joined, np.stack(places), rows[self.target], as_of, self.target)


def heads_part(
    batch: Batch, asked: slice, z: Any, target: str, reach: Reach
) -> tuple[Batch, dict[str, Tensor]]:
    """Some candidates on a graph of only what the head reads, and its states, from blocks `z`."""
    assert isinstance(batch.visible, Causal)
    whole = replace(batch.visible.whole.some(asked), labels=None)
    near = apart(whole, target, replace(reach, hops=0, fan_out=dict.fromkeys(reach.fan_out)))
    assert isinstance(near.visible, Sampled)
    rows = {name: some.clone() for name, some in near.visible.drawn.rows.items()}
    slots = whole.visible.schema.types[target].slots
    for name, here, there in zip(slots, near.ends, batch.ends[:, asked], strict=True):
        rows[name][here] = torch.tensor(there)
    return near, {name: z[name].take(rows[name]) for name in z}


def static_slots(blueprint: Blueprint) -> frozenset[tuple[str, int]]:
    """The edge types and slots in which a node has all its rows from its own start.

    An example's time travels along these, so that it sees their far ends as they are by then.
    """
    sources = blueprint.data.types if blueprint.data else {}
    dated = {name for name, source in sources.items() if source.time}
    target = blueprint.task and blueprint.task.target
    return frozenset(
        (edge.name, slot)
        for edge in blueprint.schema.edges
        for slot in range(len(edge.slots))
        if edge.name != target
        and dated.isdisjoint([edge.name, *edge.slots[:slot], *edge.slots[slot + 1 :]])
    )
