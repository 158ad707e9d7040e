import io

import pytest
import torch

from hgcompile.audit.samples import random_graph
from hgcompile.runtime.kernels import memory

LIKE, SHAPE = torch.empty(0), (1000, 300)


@pytest.fixture(autouse=True)
def kept(monkeypatch):
    monkeypatch.setattr(memory, "_kept", {})


@pytest.mark.parametrize(
    "reader", [lambda x: x[5].detach(), torch.Tensor.untyped_storage, torch.Tensor.numpy]
)
def test_a_block_does_not_serve_again_while_something_reads_it(reader):
    first = memory.reused(LIKE, SHAPE)
    address, held = first.data_ptr(), reader(first)
    del first
    assert memory.reused(LIKE, SHAPE).data_ptr() != address
    del held


def test_a_block_serves_again_once_nothing_reads_it():
    memory.reused(LIKE, SHAPE).fill_(7)
    (block,) = memory._kept.values()
    assert memory.reused(LIKE, SHAPE[::-1]).data_ptr() == block.storage.data_ptr()


def test_a_block_that_was_shared_or_resized_does_not_serve_again():
    memory.reused(LIKE, SHAPE).share_memory_()
    assert not memory.reused(LIKE, SHAPE).is_shared()
    memory.reused(LIKE, SHAPE).resize_(2000, 300)
    assert memory.reused(LIKE, SHAPE).untyped_storage().nbytes() == 4 * 1000 * 300


def test_kept_blocks_stay_within_their_limit(monkeypatch):
    monkeypatch.setattr(memory, "MOST_KEPT_BYTES", 2**21)
    held = [memory.reused(LIKE, [2**18]) for _ in range(5)]
    held.clear()
    assert [block.size for block in memory._kept.values()] == [2**20] * 2


def test_a_layers_output_is_an_ordinary_tensor(build):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}")
    sample, layer = random_graph(schema, 4200, 9), package.EquivariantLayer(1, 65)
    x, graph = {n: v.float() for n, v in sample.features(1).items()}, sample.graph(package)
    with torch.no_grad():
        for _ in range(2):
            y = layer(x, graph)["u"]
    torch.save(y, file := io.BytesIO())
    stored = torch.load(io.BytesIO(file.getvalue()))
    assert stored.equal(y) and stored.untyped_storage().nbytes() == y.nbytes > 2**20
    assert y.resize_(2 * len(stored), 65)[: len(stored)].equal(stored)
