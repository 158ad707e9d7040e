"""The reference judges everything else, so its own values are worked out by hand."""

import pytest
import torch

from hgcompile.audit import reference
from hgcompile.audit.samples import Sample
from hgcompile.blueprint import parse_blueprint

SCHEMA = parse_blueprint("nodes: [n]\nedges: {e: [n, n]}").schema
GRAPH = Sample.of(SCHEMA, {"n": 3}, {"e": [[0, 1, 0, 1], [1, 0, 1, 1]]})  # 01, 10, 01 again, 11
X = {"n": torch.tensor([[1.0], [2], [3]]), "e": torch.tensor([[-1.0], [10], [-3], [100]])}


@pytest.mark.parametrize(
    ("key", "pool", "expected"),
    [
        (("e", "e", "ab->ab"), "sum", [-1, 10, -3, 100]),
        (("e", "e", "ab->ba"), "sum", [10, -4, 10, 100]),
        (("e", "e", "aa->aa"), "sum", [0, 0, 0, 100]),
        (("e", "n", "ab->a"), "mean", [-2, 55, 0]),
        (("e", "n", "ab->a"), "max", [-1, 100, 0]),
        (("e", "n", "aa->b"), "mean", [100, 100, 100]),
        (("n", "e", "a->bb"), "sum", [0, 0, 0, 6]),
        (("n", "e", "a->ba"), "max", [2, 1, 2, 2]),
        (("e", None, "ab->"), "sum", [106]),
        ((None, "e", "->aa"), "sum", [0, 0, 0, 1]),
    ],
)
def test_operators_in_a_batch_of_two_copies(key, pool, expected):
    weight = torch.ones(1, 1) if key[0] else torch.ones(1)
    x = {name: torch.cat([value, value]) for name, value in X.items()}
    y = reference.layer_output({key: weight}, x, Sample.join([GRAPH, GRAPH]), pool)
    assert y[key[1]].flatten().tolist() == 2 * expected


def test_halo_on_one_edge():
    sample = Sample.of(SCHEMA, {"n": 2}, {"e": [[0], [1]]})
    state = {("e", 0, 1): torch.tensor([[2.0]]), ("e", 1, 0): torch.tensor([[0.0]])}
    f = {"n": torch.tensor([[1.0], [1.0]])}
    # energy = ((a - 1)^2 + (b - 1)^2 + (2a - b)^2 + a^2) / 2
    assert reference.halo_energy(state, f, f, sample, lam=1) == 1
    assert reference.halo_step(state, f, f, sample, 1, 1, None)["n"].tolist() == [[-0.5], [1.5]]
    assert reference.halo_step(state, f, f, sample, 1, 1, "relu")["n"].tolist() == [[0], [1.5]]
    least = reference.halo_minimiser(state, f, sample, lam=1)["n"]
    assert least.flatten().tolist() == pytest.approx([0.5, 1])
