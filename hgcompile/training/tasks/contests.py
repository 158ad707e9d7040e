"""One step of softmax training: true links against the other nodes that could fill a slot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import log
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hgcompile.runtime.model.features import times
from hgcompile.runtime.modes import sent

NO_RIVAL = -1e4  # A logit that counts for nothing, yet leaves gradients finite.


@dataclass(frozen=True)
class Contest:
    """Some links of one target with one slot open. Links with the same query share its work."""

    edge: str
    slot: int
    types: Sequence[str]  # The node type of each array in `nodes`.
    # The distinct queries' nodes for each other slot, then each link's own node, then the rivals.
    nodes: Sequence[np.ndarray]
    query: np.ndarray  # Each link's query.
    stands_for: np.ndarray  # For each rival, the nodes that it represents if the rivals are drawn.
    excluded: np.ndarray  # [2, pairs]: a query, and a rival that is a true answer to it or barred.
    size: int  # The nodes that could fill the slot.

    def renumbered(self, rows: Mapping[str, np.ndarray]) -> "Contest":
        """In a sample that has these ascending rows of each node type."""
        pairs = zip(self.types, self.nodes, strict=True)
        return replace(self, nodes=[np.searchsorted(rows[name], nodes) for name, nodes in pairs])


def outcomes(head: Any, s: Mapping[str, Tensor], contests: Sequence[Contest]) -> Tensor:
    """`[links, 2]`, from a `ProductHead` and its states `s`.

    The columns are the log odds of a link against all its false rivals together, and the logarithm
    of the rivals' mean odds.
    """
    device = next(iter(s.values())).device

    def tensor(array: np.ndarray) -> Tensor:
        return sent(torch.from_numpy(array), device)

    gathered = {}
    for name in s:  # All at once, as the gradient of each gathering is as large as all the states.
        wanted = [n for c in contests for t, n in zip(c.types, c.nodes, strict=True) if t == name]
        if wanted:
            rows = s[name].index_select(0, tensor(np.concatenate(wanted)))
            gathered[name] = iter(rows.split([len(nodes) for nodes in wanted]))
    found = []
    for contest in contests:
        *others, own, rivals = (next(gathered[name]) for name in contest.types)
        vectors, offsets = head.product(contest.edge).query(others, contest.slot)
        logits = times(vectors, rivals.T) + tensor(contest.stands_for).log().to(own.dtype)
        with torch.no_grad():  # Their gradient is 0 already.
            logits[tuple(tensor(contest.excluded))] = NO_RIVAL
        query, total = tensor(contest.query), logits.logsumexp(1)
        odds = (vectors.index_select(0, query) * own).sum(1) - total[query]
        level = (total + offsets[:, 0] - log(contest.size)) * (total > NO_RIVAL / 2)
        found.append(torch.stack([odds, level[query]], dim=1))
    return torch.cat(found)
