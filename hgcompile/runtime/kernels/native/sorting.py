"""Sorts a plan's entries by counting, which takes a fraction of the time of torch's sort."""

from array import array

import torch
from torch import Tensor

from ...modes import is_watched
from .library import call, is_loaded, is_wanted
from .tensors import address


def sorted_bags(owner: Tensor, index: Tensor, size: int, limit: int) -> list[Tensor] | None:
    """The fields of `Bags`, or None if torch is to find them. They are the same either way."""
    entries = owner.numel()
    if not (type(owner) is Tensor and owner.is_cpu and index.shape == (entries,)):
        return None
    if is_watched() or not (is_loaded() or is_wanted(entries // 8)):
        return None
    owner, index, found = owner.long().contiguous(), index.long().contiguous(), array("q", [0] * 3)
    starts, counts = (owner.new_empty(size + 1, dtype=torch.int32) for _ in range(2))
    words = (entries, size, limit, owner.data_ptr(), address(index, torch.int64))
    outputs = (starts.data_ptr(), counts.data_ptr(), found.buffer_info()[0])
    call("count_bags", *words, *outputs, 0, 0, 0, 0)
    _, tail, pieces = found
    parts = [*map(starts.new_empty, (entries - tail, tail, pieces + 1))]
    parts.append(owner.new_empty(pieces))
    call("fill_bags", *words, *outputs, *[part.data_ptr() for part in parts])
    return [parts[0], starts, *parts[1:]]
