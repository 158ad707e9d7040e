"""Memory for large results.

The allocator maps each large tensor anew, and the first touch of its 4 KiB pages costs several
times as much as a copy. On Linux, asking for huge pages, as NumPy does, removes most of that.
"""

import ctypes
import mmap
import sys
from collections.abc import Sequence
from math import prod

from torch import Tensor

LARGE_BYTES = 2**25  # From this size on, glibc never reuses freed memory.
HUGE_PAGE_BYTES = 2**21
_libc = ctypes.CDLL(None) if sys.platform == "linux" else None


def is_large(like: Tensor, shape: Sequence[int]) -> bool:
    return sys.platform == "linux" and like.is_cpu and prod(shape) * like.itemsize >= LARGE_BYTES


def fresh(like: Tensor, shape: Sequence[int]) -> Tensor:
    """An empty tensor on the CPU. Advice that is refused does no harm."""
    result = like.new_empty(shape)
    if _libc is not None and result.nbytes >= HUGE_PAGE_BYTES:
        page = ctypes.c_void_p(result.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE)
        _libc.madvise(page, ctypes.c_size_t(result.nbytes), mmap.MADV_HUGEPAGE)
    return result
