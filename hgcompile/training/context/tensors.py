"""Arrays, dense or sparse, as tensors."""

import warnings
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from torch import Tensor


def as_tensor(matrix: Any) -> Tensor:
    if not issparse(matrix):
        return torch.from_numpy(np.require(matrix, requirements=["C", "W"]))
    entries = matrix.tocoo()
    index = torch.from_numpy(np.stack(entries.coords).astype(np.int64))
    return torch.sparse_coo_tensor(
        index,
        as_tensor(entries.data),
        entries.shape,
        check_invariants=False,
        is_coalesced=bool(matrix.has_canonical_format),
    )


def viewed(array: Any) -> Tensor:
    """A tensor on the same memory, which may be a file that is mapped for reading only."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.as_tensor(array)
