"""Which tensors the C code can read, and how it is told where they are."""

from collections.abc import Sequence
from typing import NoReturn

import torch
from torch import Tensor

from ...modes import is_eager_on_cpu
from ..memory import REUSED_BYTES, reused
from .library import Address, Struct, is_wanted, struct

_CLASSES = (Tensor, torch.nn.Parameter)
FLOAT = torch.empty(0, dtype=torch.float32, device="cpu")


@struct
class Rows(Struct):
    at: Address
    stride: int


def suits(inputs: Sequence[Tensor]) -> bool:
    """Whether the kernels are to compute with these: they can, and there is enough to do."""
    if not can_read(inputs):
        return False
    # Narrow rows count as 32 values, since they are mostly on their way to being wider.
    return is_wanted(sum([max(x.numel(), 32 * x.shape[0] if x.dim() == 2 else 0) for x in inputs]))


def can_read(tensors: Sequence[Tensor]) -> bool:
    return len(tensors) > 0 and are_floats(tensors) and is_eager_on_cpu()


def are_floats(tensors: Sequence[Tensor]) -> bool:
    """Whether all are ordinary, dense float32 tensors on the CPU."""
    for x in tensors:
        if type(x) not in _CLASSES or x.dtype is not torch.float32:
            return False
        if not x.is_cpu or x.layout is not torch.strided:
            return False
    return True


def empty(rows: int, width: int) -> Tensor:
    is_small = 4 * rows * width < REUSED_BYTES.start
    return FLOAT.new_empty(rows, width) if is_small else reused(FLOAT, (rows, width))


def bits(rows: int, width: int) -> Tensor:
    """Room for a mask: 16 bits for each vector, which has at least 4 floats."""
    return torch.empty(rows * -(-width // 4), dtype=torch.int16, device="cpu")


def rows_of(x: Tensor, rows: int, width: int, held: list[Tensor]) -> Rows:
    """Where the rows of `x` are. If they must be copied, the copy is added to `held`."""
    if x.shape != (rows, width) or x.dtype is not torch.float32 or not x.is_cpu:
        refuse(x)
    (stride, step), start = x.stride(), x.data_ptr()
    if (step != 1 and width > 1) or not start or x.is_neg():  # torch has zeros with no memory.
        held.append(x := empty(rows, width).copy_(x))
        return Rows(x.data_ptr(), width)
    return Rows(start, stride)


def address(x: Tensor, dtype: torch.dtype = torch.int32) -> Address:
    if x.dtype is not dtype or not x.is_cpu or not x.is_contiguous():
        refuse(x)
    return x.data_ptr()


def refuse(x: Tensor) -> NoReturn:
    raise RuntimeError(
        f"a tensor of shape {list(x.shape)} ({x.dtype}, on {x.device}) does not fit the other "
        "inputs; give the module, its inputs and the graph one dtype and one device"
    )
