"""The peers that rank: a GraphSAGE under hgcompile's own head, and a ridge regression."""

from functools import cache, partial
from types import SimpleNamespace

import numpy as np
import torch
from peers import GraphSage
from scipy.sparse import csr_array
from torch import Tensor

from hgcompile.data import TEST, VALID
from hgcompile.runtime.model.products import ProductHead
from hgcompile.training.context.batch import Batch
from hgcompile.training.context.tensors import as_tensor
from hgcompile.training.context.visible import Visible
from hgcompile.training.tasks.links import LinkTask
from hgcompile.training.tasks.objectives import Metrics
from hgcompile.training.tasks.ranking import Scorer, Slot
from hgcompile.training.tasks.slots import outcomes

PENALTIES = (30, 100, 300, 1000, 3000)


class RankingSage(GraphSage):
    """It borrows the product head and its softmax, so only the layers differ from hgcompile's."""

    def __init__(self, task: LinkTask) -> None:
        super().__init__(task)
        counts = {name: table.num_embeddings - 1 for name, table in self.embeddings.items()}
        width, targets = task.settings.width, {self.target: self.slots}
        self.head = ProductHead(targets, width, 4 * width, counts, dropout=self.dropout)
        self.model = SimpleNamespace(head=self.head)

    def encode(self, batch: Batch) -> dict[str, Tensor]:
        visible, h = batch.visible, self.states(batch)
        plan = {f"edges:{name}": as_tensor(index) for name, index in visible.edge_index.items()}
        plan |= {f"batch:{name}": torch.zeros(count) for name, count in visible.num_nodes.items()}
        ids = {name: rows[visible.rows(name)] - 1 for name, rows in self.table_row.items()}
        return self.head.states(h, plan, ids)

    def score(self, z: dict[str, Tensor], batch: Batch) -> Tensor:
        return self.head(z, {}, as_tensor(batch.candidates))

    def forward(self, batch: Batch) -> Tensor:
        z = self.encode(batch)
        return outcomes(self.head, z, batch.softmax) if batch.softmax else self.score(z, batch)


def ridge_ranks(task: LinkTask) -> dict[str, Metrics]:
    """Each item is regressed on all the others, with the penalty that validates best."""

    @cache
    def ranks(part: int, penalty: float) -> Metrics:
        return task.ranking(part).of(lambda visible: partial(_ridge, visible, penalty))

    best = max(PENALTIES, key=lambda penalty: ranks(VALID, penalty)["ndcg_at_10"])
    return {"valid": ranks(VALID, best), "test": ranks(TEST, best)}


def _ridge(visible: Visible, penalty: float, slot: Slot) -> Scorer:
    """Solved among the users, who are far fewer. It holds only for items that a user lacks."""
    users, items = visible.edge_index[slot.edge]
    shape = [visible.num_nodes[name] for name in visible.schema.types[slot.edge].slots]
    x = torch.tensor(csr_array((np.ones(len(users), np.float32), (users, items)), shape).toarray())
    gram = x @ x.T
    solved = torch.linalg.solve(gram + penalty * torch.eye(len(x)), x)
    return lambda queries: gram[queries[0]] @ solved / (1 - (x * solved).sum(0))
