"""Sparse updates, so that a step's cost does not grow with an embedding table."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

SPARSE_FROM = 2**15  # The rows from which a table is updated sparsely, in training on samples.


def make_large_tables_sparse(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Embedding) and module.num_embeddings >= SPARSE_FROM:
            module.sparse = True


def sparse_tables(network: nn.Module) -> dict[str, Tensor]:
    """The weights that get sparse gradients, by their names in the `state_dict`."""
    tables = [(name, m) for name, m in network.named_modules() if isinstance(m, nn.Embedding)]
    return {f"{name}.weight": table.weight for name, table in tables if table.sparse}


class RowAdam(torch.optim.Adam):
    """Adam that, given a sparse gradient, moves and decays only the rows in it.

    Unlike `torch.optim.SparseAdam` it takes dense gradients too and has weight decay, so a run
    keeps one optimizer with one kind of state.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, lr, weight_decay=weight_decay, fused=True)

    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for table in group["params"]:
                if table.grad is not None and table.grad.is_sparse:
                    self._update_rows(table, table.grad.coalesce(), group)
                    table.grad = None
        return super().step(closure)

    @torch.no_grad()
    def _update_rows(self, table: Tensor, sparse: Tensor, group: dict[str, Any]) -> None:
        state, rows, (first, second) = self.state[table], sparse.indices()[0], group["betas"]
        if not state:
            state["step"] = table.new_zeros(())
            state["exp_avg"], state["exp_avg_sq"] = torch.zeros_like(table), torch.zeros_like(table)
        step, weights = state["step"].add_(1), table.index_select(0, rows)
        grad = sparse.values() + group["weight_decay"] * weights
        mean = state["exp_avg"].index_select(0, rows).lerp_(grad, 1 - first)
        square = state["exp_avg_sq"].index_select(0, rows).lerp_(grad.square(), 1 - second)
        state["exp_avg"].index_copy_(0, rows, mean)
        state["exp_avg_sq"].index_copy_(0, rows, square)
        spread = (square / (1 - second**step)).sqrt_().add_(group["eps"])
        table.index_copy_(0, rows, weights - group["lr"] / (1 - first**step) * mean / spread)
