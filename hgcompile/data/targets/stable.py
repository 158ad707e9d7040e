"""A random split of timed examples that later rows cannot change.

The run keeps a hash of what each test example asks about. In newer data the same labels or links
are then held out, so that an earlier prediction stays as it was.
"""

from base64 import b64decode, b64encode
from hashlib import blake2b

import numpy as np
import pyarrow as pa

from hgcompile.data.dataset import TEST, TRAIN, UNUSED
from hgcompile.data.request import Request
from hgcompile.data.tables.linking import Linked


def kept_apart(request: Request, linked: Linked, part: np.ndarray) -> np.ndarray:
    """`part` if it has the test part that training had, and else that with all others to train."""
    by_target = {}
    for number, name in enumerate(request.task.targets):
        slots, keys = request.blueprint.schema.types[name].slots, np.full(1, number, "<u8")
        for node, nodes in zip(slots, linked.edges.get(name, [slice(None)]), strict=True):
            keys = keys * np.uint64(0x9E3779B97F4A7C15) + _hashes(linked.ids[node])[nodes]
        by_target[name] = keys
    keys = request.of_targets(by_target)
    if request.fitting:
        request.fitted["tested"] = b64encode(np.unique(keys[part == TEST]).tobytes()).decode()
        return part
    is_test = np.isin(keys, np.frombuffer(b64decode(request.fitted["tested"]), "<u8"))
    same = np.where(part == UNUSED, UNUSED, np.where(is_test, TEST, TRAIN)).astype(np.int8)
    return part if np.array_equal(same == TEST, part == TEST) else same


def _hashes(ids: pa.Array) -> np.ndarray:
    digests = (blake2b(name.encode(), digest_size=8).digest() for name in ids.to_pylist())
    return np.frombuffer(b"".join(digests), "<u8")
