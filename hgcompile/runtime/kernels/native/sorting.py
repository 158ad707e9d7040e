"""Sorts a plan's entries by counting, which takes a fraction of the time of torch's sort."""

import torch
from torch import Tensor

from ...modes import is_watched
from .library import Address, Struct, Team, call, is_loaded, is_wanted, struct


@struct
class Sort(Struct):
    team: Team
    entries: int
    size: int
    limit: int
    owner: Address
    index: Address
    starts: Address
    counts: Address
    tail: int
    pieces: int
    head_index: Address
    tail_index: Address
    tail_starts: Address
    tail_owner: Address


def sorted_bags(owner: Tensor, index: Tensor, size: int, limit: int) -> list[Tensor] | None:
    """The fields of `Bags`, or None if torch is to find them. They are the same either way."""
    entries = owner.numel()
    if not (type(owner) is Tensor and owner.is_cpu and index.is_cpu and index.shape == (entries,)):
        return None
    if is_watched() or not (is_loaded() or is_wanted(entries // 8)):
        return None
    owner, index = owner.long().contiguous(), index.long().contiguous()
    starts, counts = (owner.new_empty(size + 1, dtype=torch.int32) for _ in range(2))
    sort = Sort(
        entries=entries,
        size=size,
        limit=limit,
        owner=owner.data_ptr(),
        index=index.data_ptr(),
        starts=starts.data_ptr(),
        counts=counts.data_ptr(),
    )
    call("count_bags", sort)
    head, tail = starts.new_empty(entries - sort.tail), starts.new_empty(sort.tail)
    tail_starts, tail_owner = starts.new_empty(sort.pieces + 1), owner.new_empty(sort.pieces)
    sort.head_index, sort.tail_index = head.data_ptr(), tail.data_ptr()
    sort.tail_starts, sort.tail_owner = tail_starts.data_ptr(), tail_owner.data_ptr()
    call("fill_bags", sort)
    return [head, starts, tail, tail_starts, tail_owner]
