"""The best new links for each query."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Relation
from hgcompile.data import TEST
from hgcompile.errors import UserError, suggest
from hgcompile.training.progress import progress_bar
from hgcompile.training.tasks.negatives import TupleSet
from hgcompile.training.tasks.predicting import ends_of, slot_names, table_of

if TYPE_CHECKING:
    from hgcompile.training.network import Network
    from hgcompile.training.tasks.links import LinkTask

SCORES_AT_ONCE = 2**19


@torch.no_grad()
def top_links(
    network: "Network",
    task: "LinkTask",
    top: int,
    slot: int,
    queries: np.ndarray | None,
    progress: bool,
) -> pa.Table:
    """For each query, which fills the other slots, the best links that the data does not hold."""
    if network.pools_candidates:
        raise UserError("the pooled decoder cannot rank all links; give --candidates alone")
    context, slots = task.context(TEST + 1), task.slots
    sizes = [context.visible.num_nodes[name] for name in slots]
    if queries is None and len(slots) == 2:
        queries = np.arange(sizes[1 - slot])[None]
    elif queries is None:
        queries = np.unique(np.delete(task.index, slot, axis=0), axis=1)
    known, z = TupleSet(task.index), network.encode(context)
    alike = [other for other, name in enumerate(slots) if name == slots[slot] and other != slot]

    found = [(np.empty((len(slots), 0), np.int64), np.empty(0, np.int64), np.empty(0))]
    step = max(1, SCORES_AT_ONCE // max(sizes[slot], 1))
    for first in progress_bar(range(0, queries.shape[1], step), unit="block", disable=not progress):
        some = queries[:, first : first + step]
        nodes = np.tile(np.arange(sizes[slot]), some.shape[1])
        index = np.insert(some.repeat(sizes[slot], axis=1), slot, nodes, axis=0)
        y = network.score(z, replace(context, candidates=index))[:, 0].cpu()
        y[torch.from_numpy((known.number(index) >= 0) | (index[alike] == nodes).any(0))] = -np.inf
        best, place = y.view(some.shape[1], sizes[slot]).topk(min(top, sizes[slot]))
        query, rank = np.nonzero(best.isfinite().numpy())
        chosen = query * sizes[slot] + place.numpy()[query, rank]
        found.append((index[:, chosen], rank + 1, best.double().numpy()[query, rank]))
    index, rank, logits = (np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True))
    return table_of(
        ends_of(task.schema.types[task.name], task.dataset, index),
        {"rank": rank, "score": expit(logits)},
    )


def slot_numbered(blueprint: Blueprint, slot: int | str | None) -> int:
    """A slot given by its number, role or node type. The default is the task's `corrupt`."""
    assert blueprint.task is not None and blueprint.task.target is not None
    relation = blueprint.schema.types[blueprint.task.target]
    if slot is None:
        return blueprint.task.corrupt % len(relation.slots)
    names = {str(number): number for number in range(len(relation.slots))}
    names |= {n: i for i, n in enumerate(relation.slots) if relation.slots.count(n) == 1}
    names |= {name: number for number, name in enumerate(slot_names(relation))}
    if str(slot) not in names:
        raise UserError(f"--slot: {slot!r} names no single slot; {suggest(str(slot), names)}")
    return names[str(slot)]


def without(blueprint: Blueprint, slot: int) -> Blueprint:
    """The blueprint whose target lacks one slot, to read queries as if they were candidates."""
    assert blueprint.task is not None
    name = blueprint.task.target or ""

    def cut(items: Any) -> Any:
        return items and items[:slot] + items[slot + 1 :]

    edges = tuple(
        Relation(name, cut(edge.slots), roles=cut(edge.roles)) if edge.name == name else edge
        for edge in blueprint.schema.edges
    )
    data = blueprint.data
    if data is not None and name in data.types:
        source = replace(data.types[name], ends=cut(data.types[name].ends))
        data = replace(data, types={**data.types, name: source})
    return replace(blueprint, schema=replace(blueprint.schema, edges=edges), data=data)
