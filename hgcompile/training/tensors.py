"""Arrays, dense or sparse, as tensors."""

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
