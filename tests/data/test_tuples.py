"""Keys of tuples, on NumPy arrays and on tensors."""

import numpy as np
import pytest
import torch

from hgcompile.data.tuples import ranks
from hgcompile.runtime.tuples import tuple_keys

RANKS = {np.asarray: ranks, torch.as_tensor: lambda keys: keys.unique(return_inverse=True)[1]}


@pytest.mark.parametrize("array", RANKS)
@pytest.mark.parametrize("step", [1, 2**31])
@pytest.mark.parametrize("shape", [(1, 9), (2, 0), (2, 30), (5, 200)])
def test_keys_sort_as_their_tuples_do(array, step, shape):
    columns = np.random.default_rng(0).integers(3, size=shape) * step
    expected = np.unique(columns, axis=1, return_inverse=True)[1].ravel()
    assert ranks(np.asarray(tuple_keys(array(columns), RANKS[array]))).tolist() == expected.tolist()
