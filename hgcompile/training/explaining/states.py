"""The states from which a model predicts, under the user's ids."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import torch

from hgcompile.data import Candidates
from hgcompile.errors import UserError, suggest
from hgcompile.training.explaining.asking import batches_for
from hgcompile.training.network import Network
from hgcompile.training.tasks.base import Batch, Question, Task


@torch.no_grad()
def node_states(network: Network, task: Task, question: Question, node_type: str) -> pa.Table:
    """A node of the target type has the state of its own prediction, with its label hidden."""
    nodes = [node.name for node in task.schema.nodes]
    if node_type not in nodes:
        raise UserError(f"--states: {node_type!r} is no node type; {suggest(node_type, nodes)}")
    if not network.family.learns:
        raise UserError("a model of fixed matrices has no states but its predictions")
    if network.along is not None and network.along.paths.share == 1:
        problem = "this run answers from inputs along paths alone, and not from these states"
        logging.getLogger("hgcompile").warning(f"warning: {problem}")
    found = list(_states(network, task, question, node_type))
    rows = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in found)])
    states = np.concatenate([states for _, states in found]) if found else np.empty((0, 0))
    order = rows.argsort()
    columns = {f"state_{number}": column[order] for number, column in enumerate(states.T)}
    return pa.table({"id": task.dataset.ids[node_type].take(rows[order]), **columns})


def _states(
    network: Network, task: Task, question: Question, name: str
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    is_asked_about = name == task.name
    for batch in _batches(task, question, is_asked_about):
        rows = batch.visible.rows(name)
        passes = [batch] if batch.times is None else network.passes.of(batch)
        states = []
        for plain in passes:
            if name not in (z := network.encode(plain)):
                have = [other for other in z if other in task.dataset.ids]
                problem = f"the model ends with no state for {name!r}"
                raise UserError(f"--states: {problem}; {suggest('', have)}")
            places = plain.nodes if is_asked_about else np.arange(len(rows))
            wanted = torch.as_tensor(places)
            states.append(z[name][wanted] if torch.is_tensor(z[name]) else z[name].take(wanted))
        if states:
            yield rows[batch.nodes] if is_asked_about else rows, torch.cat(states).cpu().numpy()


def _batches(task: Task, question: Question, is_asked_about: bool) -> list[Batch]:
    if is_asked_about or not task.name:
        return batches_for(task, question, None)
    asked, target = None, task.schema.types[task.name]
    if not target.is_node:  # Any link will do, since the states do not depend on it.
        index = np.zeros((len(target.slots), 1), np.int64)
        asked = Candidates(pa.table({"id": [0]}), index, None, np.ones(1, bool), task.dataset)
        question = replace(question, target=task.name)
    return [replace(batches_for(task, question, asked)[-1], times=None)]
