"""The vote of the labels near a node, which is the baseline for classes of nodes, and an input."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array

from hgcompile.blueprint.settings import FAN_OUT
from hgcompile.runtime.kernels import native
from hgcompile.runtime.kernels.native.model import sparse_product
from hgcompile.training.context.batch import Batch
from hgcompile.training.context.passes import LATEST_HOPS, LATEST_ROWS
from hgcompile.training.context.sampler import Reach
from hgcompile.training.context.subgraphs import apart
from hgcompile.training.context.visible import Visible
from hgcompile.training.examples import KnownLabels

HOPS = 4  # Enough to go from an author through a venue to another author.
VOTES_AT_ONCE = 2**10


def neighbour_vote(
    visible: Visible,
    target: str,
    known: np.ndarray,
    labels: np.ndarray,
    default: float | None = None,
) -> np.ndarray:
    """Each node's mean of the known labels, weighted by the chance that a short walk ends there.

    A node that no walk connects to a label gets `default`, or else the mean of all labels.
    """
    if _steps not in visible.cache:
        visible.cache[_steps] = _steps(visible)
    steps = visible.cache[_steps]
    start = np.zeros((visible.num_nodes[target], labels.shape[1] + 1), np.float32)
    start[known, :-1], start[known, -1] = labels, 1
    reached, votes = {target: start}, np.zeros_like(start)
    for hop in range(1, HOPS + 1):
        further: dict[str, np.ndarray] = {}
        for to, source, step in steps:
            if source in reached and (hop < HOPS or to == target):
                further[to] = further.get(to, 0) + step(reached[source])
        reached = further
        votes += reached.get(target, 0)
    weight = votes[:, -1:]
    otherwise = labels.mean(0) if default is None else default
    return np.where(weight > 0, votes[:, :-1] / weight.clip(min=1e-30), otherwise)


def earlier_vote(batch: Batch, known: KnownLabels) -> tuple[np.ndarray, np.ndarray]:
    """For each timed node: the mean of the labels known by then, and the lead of those near it."""
    assert batch.times is not None
    mean, _ = replace(known, row=0 * known.row).latest(0 * batch.candidates[0], batch.times)
    reach = Reach(
        HOPS, dict.fromkeys(batch.visible.dataset.edges, FAN_OUT), LATEST_HOPS, LATEST_ROWS
    )
    lead, name = np.zeros(mean.shape), batch.target
    for first in range(0, len(mean), VOTES_AT_ONCE):
        some = slice(first, first + VOTES_AT_ONCE)
        near, _ = apart(batch.some(some), reach)
        assert near.as_of is not None
        labels, has = known.latest(near.visible.rows(name), near.as_of)
        place = np.flatnonzero(has)
        values = labels[place] - mean[some][near.visible.batch[name][place]]
        lead[some] = neighbour_vote(near.visible, name, place, values, 0)[near.candidates[0]]
    return mean, lead


def _steps(visible: Visible) -> list[tuple[str, str, Callable[[np.ndarray], np.ndarray]]]:
    """For each ordered pair of slots: their node types, and a mean over the second."""
    steps = []
    for name, index in visible.edge_index.items():
        slots = visible.schema.types[name].slots
        for p, q in permutations(range(len(slots)), 2):
            shape = visible.num_nodes[slots[p]], visible.num_nodes[slots[q]]
            links = csr_array((np.ones(index.shape[1], np.float32), (index[p], index[q])), shape)
            means = csr_array(diags_array(1 / links.sum(1).clip(min=1)) @ links)
            steps.append((slots[p], slots[q], _product_with(means)))
    return steps


def _product_with(matrix: csr_array) -> Callable[[np.ndarray], np.ndarray]:
    """Every step of training takes a vote, so a large matrix gets the native kernel."""
    values = torch.from_numpy(matrix.data)
    if not native.suits([values]):
        return matrix.dot
    starts, columns = (torch.from_numpy(x).long() for x in (matrix.indptr, matrix.indices))
    return lambda x: sparse_product(torch.from_numpy(x).float(), starts, columns, values).numpy()
