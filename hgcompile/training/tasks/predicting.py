"""The tables of predictions, under the user's own ids."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit, softmax

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Relation
from hgcompile.data import TEST, UNUSED, Candidates
from hgcompile.errors import UserError, suggest
from hgcompile.training.loop import answers
from hgcompile.training.network import Network
from hgcompile.training.progress import progress_bar
from hgcompile.training.tasks.base import PARTS, Batch, Task
from hgcompile.training.tasks.labels import GraphTask, LabelTask
from hgcompile.training.tasks.links import LinkTask
from hgcompile.training.tasks.negatives import TupleSet

DEFAULT_TOP = 10
MOST_PROBABILITY_COLUMNS = 100
SCORES_AT_ONCE = 2**19

Columns = dict[str, Any]


def predicted_labels(network: Network, task: LabelTask, stage: int) -> pa.Table:
    """One row for each node, edge or graph."""
    dataset, name = task.dataset, task.name
    y = np.empty((len(task.labels), task.out_channels))
    for units, batch in task.everything(stage):
        y[units] = answers(network, [batch]).cpu().numpy()
    if name in dataset.edges:
        keys = _ends(task, dataset.edges[name])
    else:
        keys = {"id": dataset.ids[name] if name else dataset.graph_ids}
    part = task.target.part
    split = pa.array(list(PARTS)).take(pa.array(part, mask=part == UNUSED))
    return _table(keys, {**_decided(task, y), "split": split})


def scored_candidates(network: Network, task: Task, asked: Candidates, stage: int) -> pa.Table:
    """The candidates' own table with their scores. No candidate is added to the graph."""
    batch = _context(task, stage)
    features = None if isinstance(task, LinkTask) else asked.features
    batch = replace(batch, candidates=asked.index, features=features)
    y = answers(network, [batch]).cpu().numpy().astype(np.float64)
    if isinstance(task, LinkTask):
        results = {"score": expit(y[:, 0])}
    else:
        results = _decided(task, y)
        if task.spec.predict == "number":
            results["score"] = y[:, 0]
        else:
            results["score"] = _probabilities(task, y).max(1)
    return _table(dict(zip(asked.table.column_names, asked.table.columns, strict=True)), results)


@torch.no_grad()
def top_links(
    network: Network,
    task: LinkTask,
    top: int,
    slot: int,
    queries: np.ndarray | None,
    progress: bool,
) -> pa.Table:
    """For each query, which fills the other slots, the best links that the data does not hold."""
    if network.pools_candidates:
        raise UserError("the pooled decoder cannot rank all links; give --candidates alone")
    context, slots = _context(task, TEST + 1), task.slots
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
    return _table(_ends(task, index), {"rank": rank, "score": expit(logits)})


def test_batch(task: Task) -> Batch:
    """The whole graph as the test part sees it, with the test part's candidates."""
    if isinstance(task, GraphTask):
        return Batch(task.existing(TEST), task.labels)
    if batches := task.held_out(TEST):
        return batches[0]
    index = task.dataset.edges.get(task.name)
    has_own = index is not None and isinstance(task, LabelTask)
    features = task.dataset.features.get(task.name) if has_own else None
    return replace(_context(task, TEST), candidates=index, features=features)


def slot_numbered(blueprint: Blueprint, slot: int | str | None) -> int:
    """A slot given by its number, role or node type. The default is the task's `corrupt`."""
    assert blueprint.task is not None and blueprint.task.target is not None
    relation = blueprint.schema.types[blueprint.task.target]
    if slot is None:
        return blueprint.task.corrupt % len(relation.slots)
    names = {str(number): number for number in range(len(relation.slots))}
    names |= {n: i for i, n in enumerate(relation.slots) if relation.slots.count(n) == 1}
    names |= {name: number for number, name in enumerate(_slot_names(relation))}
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


def _context(task: Task, stage: int) -> Batch:
    """A batch that asks nothing yet. It has every node, and what was known before `stage`."""
    if isinstance(task, LinkTask):
        return Batch(task.visible(stage), np.empty(0))
    assert isinstance(task, LabelTask)
    visible = task.existing(stage)
    return Batch(visible, np.empty(0), labels=task.fed(visible, task.known_before(stage)))


def _probabilities(task: Task, y: np.ndarray) -> np.ndarray:
    probabilities: np.ndarray = softmax(y, axis=1) if task.spec.predict == "class" else expit(y)
    return probabilities


def _decided(task: Task, y: np.ndarray) -> Columns:
    if task.spec.predict == "number":
        return {"prediction": y[:, 0].astype(np.float32)}
    classes = pa.array(task.target.classes, pa.string())
    probabilities = _probabilities(task, y).astype(np.float32)
    if task.spec.predict == "class":
        columns = {"prediction": classes.take(y.argmax(1)), "probability": probabilities.max(1)}
    else:
        chosen = y > task.threshold
        starts = np.concatenate([[0], chosen.sum(1).cumsum()])
        columns = {
            "prediction": pa.ListArray.from_arrays(starts, classes.take(chosen.nonzero()[1]))
        }
    if len(classes) <= MOST_PROBABILITY_COLUMNS:
        for name, column in zip(task.target.classes, probabilities.T, strict=True):
            columns[f"probability:{name}"] = column
    return columns


def _slot_names(relation: Relation) -> list[str]:
    slots = relation.slots
    numbered = [n if slots.count(n) == 1 else f"{n}_{i}" for i, n in enumerate(slots)]
    return list(relation.roles or numbered)


def _ends(task: Task, index: np.ndarray) -> Columns:
    relation = task.schema.types[task.name]
    ends = zip(_slot_names(relation), relation.slots, index, strict=True)
    return {column: task.dataset.ids[name].take(nodes) for column, name, nodes in ends}


def _table(keys: Mapping[str, Any], results: Mapping[str, Any]) -> pa.Table:
    """A key column that has the name of a result gives way, with `_` after its name."""
    columns = {}
    for name, column in keys.items():
        renamed = name
        while renamed in results or (renamed != name and renamed in keys):
            renamed += "_"
        columns[renamed] = column
    return pa.table(columns | dict(results))
