import copy
import pickle

import torch

from hgcompile.runtime.kernels import memory


def test_a_block_serves_again_only_once_nothing_reads_it(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})
    like, shape = torch.empty(0), (1000, 300)
    first = memory.reused(like, shape).fill_(1)
    address, row = first.data_ptr(), first[5].detach()
    assert pickle.loads(pickle.dumps(first)).equal(copy.deepcopy(first))
    del first
    second = memory.reused(like, shape).fill_(2)
    assert second.data_ptr() != address and (row == 1).all()
    del row
    assert memory.reused(like, (999, 300)).data_ptr() == address


def test_idle_blocks_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})
    monkeypatch.setattr(memory, "MOST_IDLE_BYTES", 2**21)
    held = [memory.reused(torch.empty(0), [2**18]) for _ in range(5)]
    held.clear()
    assert [size for size, _ in memory._idle.values()] == [2**20] * 2
