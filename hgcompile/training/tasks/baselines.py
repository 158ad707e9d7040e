"""The vote of neighbours, the baseline for node labels, and an input."""

from collections.abc import Callable
from itertools import permutations

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array

from hgcompile.runtime.kernels import native
from hgcompile.runtime.kernels.native.model import sparse_product
from hgcompile.training.visible import Visible

HOPS = 4  # Enough to go from an author through a venue to another author.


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
