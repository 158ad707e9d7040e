"""The predictions of a link task: the best links for each query, or the scores of given ones."""

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from scipy.special import expit

from hgcompile.blueprint import Blueprint
from hgcompile.data import TEST, Candidates
from hgcompile.data.targets.moments import asked_time
from hgcompile.data.tuples import apart_from, in_order, with_each_in
from hgcompile.errors import UserError, suggest
from hgcompile.training.progress import progress_bar
from hgcompile.training.tasks.base import Question, answers
from hgcompile.training.tasks.predicting import (
    ends_of,
    own_columns,
    slot_names,
    table_of,
    warn_outside,
)
from hgcompile.training.tasks.ranking import (
    Scorer,
    Slot,
    answers_among,
    blocks,
    distinct_queries,
    never_repeated,
)
from hgcompile.training.tasks.standings import among_existing
from hgcompile.training.visible import Visible

if TYPE_CHECKING:
    from hgcompile.training.network import Network
    from hgcompile.training.tasks.links import LinkTask

DEFAULT_TOP = 10
SCORES_AT_ONCE = 2**25  # Enough rows for a quick product, even with very many nodes.


def checked(question: Question) -> Question:
    if question.candidates is None and question.top is None:
        question = replace(question, top=DEFAULT_TOP)
    if question.top is not None and question.top < 1:
        raise UserError("--top takes a number from 1, and a run that predicts links")
    if question.top is None:
        question.refuse_options_of_top()
    if question.hide_test and question.all_known:
        raise UserError("--hide-test and --all-known are opposites; leave one out")
    return question


def as_asked(blueprint: Blueprint, question: Question) -> Blueprint:
    """The blueprint by which to read candidates: one target, less the slot that `--top` fills."""
    assert blueprint.task is not None
    name, *others = _targets(blueprint, question)
    if others:
        raise UserError(f"say whose links the candidates are with --target, such as {name}")
    one = replace(blueprint, task=replace(blueprint.task, target=name, more_targets=()))
    if question.top is None:
        return one
    slot = _slot(blueprint, name, question.slot).number

    def cut(items: Any) -> Any:
        return items and items[:slot] + items[slot + 1 :]

    edges = tuple(
        type(edge)(name, cut(edge.slots), roles=cut(edge.roles)) if edge.name == name else edge
        for edge in blueprint.schema.edges
    )
    data = blueprint.data
    if data is not None and name in data.types:
        source = replace(data.types[name], ends=cut(data.types[name].ends))
        data = replace(data, types={**data.types, name: source})
    return replace(one, schema=replace(blueprint.schema, edges=edges), data=data)


def scored_links(
    task: "LinkTask", network: "Network", question: Question, asked: Candidates
) -> pa.Table:
    """No candidate is added to the graph."""
    (name,) = _targets(task.blueprint, question)
    y = np.empty(asked.index.shape[1])
    graphs = task.sight.asked_at(asked.times, name, asked.index, question.stage)
    total = 1 if asked.times is None else len(np.unique(asked.times))
    for some, visible in progress_bar(
        graphs, total=total, disable=total < 2 or not question.progress
    ):
        links = {name: visible.local_index(name, asked.index[:, some])}
        y[some] = answers(network, [task.batch(task.sight.fed(visible), links)])[:, 0].cpu().numpy()
    return table_of(own_columns(asked), {"score": expit(y)})


@torch.no_grad()
def best_links(
    task: "LinkTask", network: "Network", question: Question, asked: Candidates | None
) -> pa.Table:
    """For each query, the best nodes for its open slot. Several targets share one table."""
    if task.settings.decoder == "pooled":
        raise UserError("the pooled decoder cannot rank all links; give --candidates alone")
    slots = [_slot(task.blueprint, n, question.slot) for n in _targets(task.blueprint, question)]
    if asked is not None and asked.times is not None and question.at is None:
        logging.getLogger("hgcompile").warning(
            "warning: --top ignores the candidates' times; to rank as of one time, use --at"
        )
    if question.at is not None:
        warn_outside(task.dataset, asked_time(question.at, task.dataset))
    visible = task.sight.up_to(question.at, TEST if question.hide_test else TEST + 1)
    if asked is not None and not asked.known.all():
        visible = _without_strangers(visible, task, slots[0])
    scorer_for, tables = task.scorers(network, visible), []
    for slot in slots:
        relation, links = task.schema.types[slot.edge], task.dataset.edges[slot.edge]
        links = with_each_in(slot.number, links, relation.unordered)
        known = slot.links_of(visible) if question.hide_test or question.at is not None else links
        if asked is not None:
            queries = np.insert(asked.index, slot.number, 0, axis=0)
        elif len(links) == 2:
            nodes = visible.existing(relation.slots[1 - slot.number])
            queries = np.insert(nodes[None], slot.number, 0, axis=0)
        else:
            queries, _ = distinct_queries(links if question.at is None else known, slot.number)
        scorer = among_existing(scorer_for(slot), slot, visible)
        index, rank, logits = _best(scorer, slot, queries, known, visible, question)
        results: dict[str, Any] = {"rank": rank, "score": expit(logits)}
        if len(slots) > 1:
            results["target"] = pa.repeat(slot.edge, len(rank))
        tables.append(table_of(ends_of(relation, task.dataset, index), results))
    table = pa.concat_tables(tables, promote_options="default")
    return table.select([*(name for name in table.column_names if name not in results), *results])


def _without_strangers(visible: Visible, task: "LinkTask", slot: Slot) -> Visible:
    """A node that only the candidates name is no answer to the others."""
    name, data = task.schema.types[slot.edge].slots[slot.number], task.blueprint.data
    if data is None or data.types.get(name, data.defaults).key or name in visible.unheard_of:
        return visible
    strangers = Visible(task.dataset, task.schema).in_no_edge(name)
    return replace(visible, unheard_of={**visible.unheard_of, name: strangers})


def _best(
    scorer: Scorer,
    slot: Slot,
    queries: np.ndarray,
    known: np.ndarray,
    visible: Visible,
    question: Question,
) -> tuple[np.ndarray, ...]:
    """The best links as `[slots, links]`, their ranks and their logits."""
    types = visible.schema.types[slot.edge].slots
    size = visible.num_nodes[types[slot.number]]
    barred = never_repeated(known, types, slot.number)
    others = apart_from(slot.number, visible.schema.types[slot.edge].unordered)
    left_out = answers_among(
        in_order(queries, others), slot.number, known[:, :0] if question.repeats else known, size
    )
    shape = queries.shape[1], min(question.top or 0, size)
    logits, nodes = np.empty(shape), np.empty(shape, np.int64)
    steps = list(blocks(queries.shape[1], size, SCORES_AT_ONCE))
    for rows in progress_bar(steps, unit="block", disable=not question.progress):
        y = scorer(queries[:, rows])
        y[tuple(torch.tensor(np.stack(left_out[rows].nonzero())).long())] = -torch.inf
        for other in barred:
            y[torch.arange(len(y)), torch.tensor(queries[other, rows])] = -torch.inf
        logits[rows], nodes[rows] = (found.cpu().numpy() for found in y.topk(shape[1]))
    query, rank = np.nonzero(np.isfinite(logits))
    index = queries[:, query]
    index[slot.number] = nodes[query, rank]
    return index, rank + 1, logits[query, rank]


def _targets(blueprint: Blueprint, question: Question) -> tuple[str, ...]:
    assert blueprint.task is not None
    name, names = question.target, blueprint.task.targets
    if name is not None and name not in names:
        raise UserError(f"--target: this run does not predict {name!r}; {suggest(name, names)}")
    return names if name is None else (name,)


def _slot(blueprint: Blueprint, edge: str, slot: int | str | None) -> Slot:
    """A slot given by its number, role or node type. The default is the last that is corrupted."""
    assert blueprint.task is not None
    relation = blueprint.schema.types[edge]
    if slot is None:
        return Slot(edge, dict(blueprint.task.open_slots(blueprint.schema))[edge])
    names = {str(number): number for number in range(len(relation.slots))}
    names |= {n: i for i, n in enumerate(relation.slots) if relation.slots.count(n) == 1}
    names |= {name: number for number, name in enumerate(slot_names(relation))}
    if str(slot) not in names:
        problem = f"{slot!r} names no single slot" + f" of {edge!r}" * bool(
            blueprint.task.more_targets
        )
        raise UserError(f"--slot: {problem}; {suggest(str(slot), names)}")
    return Slot(edge, names[str(slot)])
