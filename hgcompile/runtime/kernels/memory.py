"""Memory for large results.

The allocator hands large blocks back to the system, and the first touch of their pages next time
costs several times as much as a copy. On Linux, asking for huge pages, as NumPy does, removes most
of that, and using a block again removes the rest.
"""

import ctypes
import mmap
import sys
import weakref
from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor

LARGE_BYTES = 2**25  # From this size on, glibc never reuses freed memory.
REUSED_BYTES = range(2**20, 2**26)
MOST_IDLE_BYTES = 2**28

_libc = ctypes.CDLL(None) if sys.platform == "linux" else None
_idle: dict[int, tuple[int, Tensor]] = {}  # Sizes and blocks, the latest to be freed last.


def is_large(like: Tensor, shape: Sequence[int]) -> bool:
    return sys.platform == "linux" and like.is_cpu and prod(shape) * like.itemsize >= LARGE_BYTES


def fresh(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor on the CPU. Advice that is refused does no harm."""
    result = like.new_empty(shape)
    if _libc is not None and result.nbytes >= LARGE_BYTES // 8:
        page = ctypes.c_void_p(result.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
        _libc.madvise(page, ctypes.c_size_t(result.nbytes), mmap.MADV_HUGEPAGE)
    return result


def reused(like: Tensor, shape: Sequence[int]) -> Tensor:
    """`fresh`, in a block that serves again once no tensor reads it."""
    size = prod(shape) * like.itemsize
    if size not in REUSED_BYTES:
        return fresh(like, shape)
    step = 1 << size.bit_length() - 4  # Eight sizes to a doubling, so that samples find a fit.
    size = -(-size // step) * step
    # Other threads and finalizers change `_idle` at any time, so each access is a single call.
    keys = [key for key, (length, _) in _idle.copy().items() if length == size]
    found = _idle.pop(keys[-1], None) if keys else None
    if found is None:  # Idle blocks make way, so that the most ever held is the most ever in use.
        _keep_idle(sum(length for length, _ in _idle.copy().values()) - size)
    block = found[1] if found else fresh(like, [size // like.itemsize])
    loan = (ctypes.c_char * size).from_address(block.data_ptr())
    weakref.finalize(loan, _take_back, size, block).atexit = False
    storage = torch.frombuffer(loan, dtype=like.dtype).untyped_storage()
    return like.new_empty(0).set_(storage, 0, shape)  # type: ignore[call-overload]


def _take_back(size: int, block: Tensor) -> None:
    _idle[id(block)] = size, block
    _keep_idle(MOST_IDLE_BYTES)


def _keep_idle(most: int) -> None:
    total = 0
    for key, (length, _) in reversed(_idle.copy().items()):
        total += length
        if total > most:
            _idle.pop(key, None)
