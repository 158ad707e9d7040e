"""The processes that train one model together, as `torchrun` starts them."""

import atexit
import os
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hgcompile.errors import UserError

# The others wait while the first rank validates on the whole graph. A rank that dies is noticed
# by torchrun, not by this limit.
TIMEOUT = timedelta(hours=12)

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    """One process's place among them. With `size` 1, no method communicates."""

    rank: int = 0
    size: int = 1
    restarted: bool = False  # Whether torchrun has started this job before.

    @staticmethod
    def join(device: torch.device) -> "Ranks":
        """Join the processes that the environment names, or the group that already exists."""
        attempt = int(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"))
        if not dist.is_available() or not (dist.is_initialized() or _is_one_of_many()):
            return Ranks(restarted=attempt > 0)
        if not dist.is_initialized():
            store, rank, size = next(dist.rendezvous("env://", timeout=TIMEOUT))
            if device.type == "cuda":
                torch.cuda.set_device(device)
            dist.init_process_group(
                "nccl" if device.type == "cuda" else "gloo",
                # The store outlives a failed attempt, with the addresses of its dead ranks.
                store=dist.PrefixStore(f"attempt{attempt}", store),
                rank=rank,
                world_size=size,
                timeout=TIMEOUT,
            )
            atexit.register(lambda: dist.is_initialized() and dist.destroy_process_group())
        return Ranks(dist.get_rank(), dist.get_world_size(), attempt > 0)

    def first(self, work: Callable[..., Result], *args: Any) -> Result:
        """Only the first rank does the work. All get its result, or raise its `UserError`."""
        if self.size == 1:
            return work(*args)
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = work(*args)
            except UserError as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0)
        if outcome[1] is not None:
            raise outcome[1]
        result: Result = outcome[0]
        return result

    def gathered(self, value: Result) -> list[Result]:
        """Every rank's value."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def mean(self, value: Tensor) -> float:
        if self.size > 1:
            dist.all_reduce(value := value.detach() / self.size)
        return value.item()

    def parallel(self, network: nn.Module, tables: Collection[Tensor]) -> nn.Module:
        """The network whose backward pass averages all gradients but those of sparse `tables`."""
        if self.size == 1:
            return network
        for table in tables:
            table.requires_grad_(False)
        # A sample may lack a relation, and then the weights that only it would use.
        parallel = DistributedDataParallel(network, find_unused_parameters=True)
        for table in tables:
            table.requires_grad_(True)
        return parallel

    def average_rows(self, tables: Collection[Tensor]) -> None:
        """Average sparse gradients by gathering their rows, since NCCL reduces only dense ones."""
        for table in tables if self.size > 1 else ():
            rows, values = table.new_zeros(0, dtype=torch.int64), table.detach()[:0]
            if table.grad is not None:
                grad = table.grad.coalesce()
                rows, values = grad.indices()[0], grad.values()
            counts = torch.cat(self._gathered(rows.new_tensor([len(rows)]), [1] * self.size))
            rows, values = (torch.cat(self._gathered(x, counts.tolist())) for x in (rows, values))
            table.grad = torch.sparse_coo_tensor(
                rows[None], values / self.size, table.shape, check_invariants=False
            )

    def _gathered(self, x: Tensor, counts: list[int]) -> list[Tensor]:
        padded = x.new_zeros(max(*counts, 1), *x.shape[1:])
        padded[: len(x)] = x
        parts = [torch.empty_like(padded) for _ in counts]
        dist.all_gather(parts, padded)
        return [part[:count] for part, count in zip(parts, counts, strict=True)]


ALONE = Ranks()


def own_device(name: str | torch.device) -> str | torch.device:
    """Under torchrun, `cuda` is a different GPU for each rank of a machine."""
    is_shared = str(name) == "cuda" and _is_one_of_many()
    return f"cuda:{os.environ.get('LOCAL_RANK', '0')}" if is_shared else name


def _is_one_of_many() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ.get("WORLD_SIZE", "1")) > 1
