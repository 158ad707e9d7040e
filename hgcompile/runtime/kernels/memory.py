"""Memory for large results.

The allocator hands large blocks back to the system, and the first touch of their pages next time
costs several times as much as a copy. On Linux, asking for huge pages, as NumPy does, removes most
of that, and using a block again removes the rest.
"""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..modes import storage_users

LARGE_BYTES = 2**25  # From this size on, glibc never reuses freed memory.
REUSED_BYTES = range(2**20, 2**26)
MOST_KEPT_BYTES = 2**28


class _Block(NamedTuple):
    storage: torch.UntypedStorage
    size: int

    def readers(self) -> tuple[int | None, int]:
        """Its references from tensors, and from Python."""
        return storage_users(self.storage._cdata), sys.getrefcount(self.storage)

    def is_idle(self) -> bool:
        """Its last user may have resized it, fixed its size for NumPy, or shared it."""
        is_unread = self.readers() == _UNREAD
        is_unchanged = self.storage.nbytes() == self.size and self.storage.resizable()
        return is_unread and is_unchanged and not self.storage.is_shared()


_UNREAD = _Block(torch.UntypedStorage(1, device="cpu"), 1).readers()
_kept: dict[int, _Block] = {}  # The latest to be lent comes last.
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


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
    """`fresh`, in the storage of an earlier result of the same size that nothing reads any more."""
    size = prod(shape) * like.itemsize
    if size not in REUSED_BYTES or _UNREAD[0] is None:
        return fresh(like, shape)
    # Other threads change `_kept` at any time, and whoever pops a block has it.
    for key, block in reversed(_kept.copy().items()):
        is_free = block.size == size and block.is_idle()
        if is_free and _kept.pop(key, None) is block and block.is_idle():
            result = like.new_empty(0).set_(block.storage, 0, shape)  # type: ignore[call-overload]
            break
    else:
        _make_way(size)
        result = fresh(like, shape)
        block = _Block(result.untyped_storage(), size)
    _kept[id(block)] = block
    return result


def _make_way(size: int) -> None:
    """Let idle blocks go for a new one, so that the most ever held is the most ever in use."""
    total, wanted = size + sum(block.size for block in _kept.copy().values()), size
    for key, block in _kept.copy().items():
        is_idle = block.is_idle()
        if total > MOST_KEPT_BYTES or (is_idle and wanted > 0):
            _kept.pop(key, None)
            total, wanted = total - block.size, wanted - is_idle * block.size
