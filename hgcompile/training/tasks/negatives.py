"""False links, made by replacing one node of a true link."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
from scipy.sparse import csr_array

from hgcompile.blueprint.schema import Schema
from hgcompile.runtime.tuples import pair_keys

TRIES = 8


class TupleSet:
    """Tells which columns of an index are among some known ones, at any arity."""

    def __init__(self, index: np.ndarray) -> None:
        self.prefixes: list[np.ndarray] = []  # The distinct codes of the first 1, 2, ... slots.
        number = np.zeros(index.shape[1], dtype=np.int64)
        for nodes in index:
            codes, number = np.unique(pair_keys(number, nodes), return_inverse=True)
            self.prefixes.append(codes)

    def number(self, index: np.ndarray) -> np.ndarray:
        """Each column's place among the distinct known ones, or -1."""
        number = np.zeros(index.shape[1], dtype=np.int64)
        if not len(self.prefixes[0]):
            return number - 1
        for codes, nodes in zip(self.prefixes, index, strict=True):
            code = pair_keys(number, nodes)
            place = np.searchsorted(codes, code).clip(max=len(codes) - 1)
            number = np.where(codes[place] == code, place, -1)
        return number


class TwoHops:
    """Draws a node of one type from the end of a walk of two steps, along any edges."""

    def __init__(
        self,
        schema: Schema,
        num_nodes: Mapping[str, int],
        edge_index: Mapping[str, np.ndarray],
        end_type: str,
    ) -> None:
        sizes = np.array(list(num_nodes.values()))
        self.offset = dict(zip(num_nodes, np.cumsum(sizes) - sizes, strict=True))
        pairs = [np.empty((2, 0), dtype=np.int64)]
        for name, index in edge_index.items():
            nodes = index + [[self.offset[node]] for node in schema.types[name].slots]
            pairs += [nodes[[p, q]] for p, q in permutations(range(len(index)), 2)]
        source, target = np.concatenate(pairs, axis=1)
        links = csr_array((np.ones(len(source), bool), (source, target)), (sizes.sum(),) * 2)
        first = self.offset[end_type]
        self.second = links[:, first : first + num_nodes[end_type]]
        self.middles = np.flatnonzero(np.diff(self.second.indptr))
        self.first = links[:, self.middles]

    def draw(self, node_type: str, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """-1 where no such walk exists."""
        ends = _neighbours(self.first, nodes + self.offset[node_type], rng)
        ends[ends >= 0] = _neighbours(self.second, self.middles[ends[ends >= 0]], rng)
        return ends


def _neighbours(links: csr_array, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    start, degree = links.indptr[nodes], links.indptr[nodes + 1] - links.indptr[nodes]
    drawn = np.full(len(nodes), -1, dtype=np.int64)
    drawn[degree > 0] = links.indices[start[degree > 0] + rng.integers(degree[degree > 0])]
    return drawn


def corrupted(
    links: np.ndarray,
    slots: tuple[str, ...],
    slot: int,
    pool: np.ndarray,
    true: TupleSet,
    walks: TwoHops | None,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """One false link for each of `links`, and the column of `links` that each came from.

    The new node comes from `walks`, or else from `pool`. A false link is never a true one and does
    not repeat the new node. A link for which none is found gets none.
    """
    false, open_ = links.copy(), np.arange(links.shape[1])
    anchor = 0 if slot else len(slots) - 1
    alike = [other for other, node in enumerate(slots) if node == slots[slot] and other != slot]
    for attempt in range(0 if walks else TRIES, 2 * TRIES if len(pool) else 0):
        if not len(open_):
            break
        if walks is not None and attempt < TRIES:
            drawn = walks.draw(slots[anchor], links[anchor, open_], rng)
        else:
            drawn = pool[rng.integers(len(pool), size=len(open_))]
        false[slot, open_] = drawn
        tried = false[:, open_]
        open_ = open_[
            ~np.isin(drawn, pool) | (true.number(tried) >= 0) | (tried[alike] == drawn).any(0)
        ]
    found = np.setdiff1d(np.arange(links.shape[1]), open_, assume_unique=True)
    return false[:, found], found
