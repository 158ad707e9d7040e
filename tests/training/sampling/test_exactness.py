"""Samples with unlimited fan-out, and passes block by block, against one whole pass."""

import numpy as np
import pytest
import torch

import hgcompile
from hgcompile.data import TEST
from hgcompile.runtime.kernels import blockwise, rows
from hgcompile.training import network as networks
from hgcompile.training.steps import Steps
from hgcompile.training.tasks.base import answers

CASES = [
    ("node class", {"global_operators": True, "norm": "batch"}),
    ("node number", {"global_operators": True, "pool": "sum", "norm": "layer", "layers": 1}),
    ("node multilabel", {"pool": "max", "layers": 3, "base": "mlp", "encoder_width": 0}),
    ("node class", {"model": "halo", "steps": 2}),
    ("timed number", {"edge_start": "constant", "activation": "gelu"}),
    ("edge class", {"model": "halo", "steps": 1, "alpha": "safe", "prox": "none", "lam": 0.3}),
    ("symmetric link", {"layers": 1}),
    ("hyperlink", {"layers": 1, "pool": "sum"}),
]


@pytest.fixture
def in_blocks(monkeypatch):
    """Call it to make every later evaluation stream, through several blocks and files."""

    def in_blocks():
        monkeypatch.setattr(networks, "LARGEST_PASS", 0)
        monkeypatch.setattr(networks, "CANDIDATES_AT_ONCE", 500)
        monkeypatch.setattr(rows, "BLOCK", 64)
        monkeypatch.setattr(rows, "LARGEST_IN_MEMORY", 2000)

    return in_blocks


@pytest.mark.parametrize(("task", "settings"), CASES)
def test_samples_and_blocks_give_the_whole_graphs_answers(untrained, in_blocks, task, settings):
    problem, network = untrained(task, batch_size=4, fan_out="all", **settings)
    (whole,) = problem.held_out(TEST)
    expected = answers(network, [whole])
    assert expected.std() > 1e-3

    with network.pooling_over(whole):
        for asked in ([0], [5, 2], [len(expected) - 1]):
            sample = Steps(problem, network).sample(whole, np.array(asked))
            y = answers(network, [sample])
            torch.testing.assert_close(y, expected[asked], rtol=1e-4, atol=1e-4)
    if network.passes.depth < 3:
        assert sample.visible.count("rates") < whole.visible.count("rates")

    in_blocks()
    whole.visible.cache.clear()
    torch.testing.assert_close(answers(network, [whole]), expected, rtol=1e-4, atol=1e-4)
    assert (network.graph_class, torch.device("cpu")) not in whole.visible.cache


def test_a_sample_alone_would_distort_the_operators_that_pool_everything(untrained):
    task, settings = CASES[1]
    problem, network = untrained(task, batch_size=4, fan_out="all", **settings)
    (whole,) = problem.held_out(TEST)
    with network.pooling_over(whole):
        sample = Steps(problem, network).sample(whole, np.array([0]))
    y, expected = answers(network, [sample]), answers(network, [whole])[:1]
    assert (y - expected).abs() > 1


def test_the_head_counts_every_overlap_whatever_the_fan_out(untrained):
    task, network = untrained("hyperlink", batch_size=4, fan_out=0, layers=1)
    (whole,) = task.held_out(TEST)
    sample = Steps(task, network).sample(whole, np.arange(20)).visible
    pairs = set(map(tuple, whole.candidates[1:, :20].T.tolist()))
    tags = zip(whole.visible.rows("tags"), whole.visible.edge_index["tags"].T, strict=True)
    overlapping = {row for row, ends in tags if tuple(ends[1:]) in pairs}
    assert overlapping and overlapping <= set(sample.rows("tags"))


def test_fixed_matrices_spread_labels_in_blocks(untrained, in_blocks):
    matrices = dict.fromkeys(["rates", "tags", "knows"], np.eye(3))
    task, network = untrained("node class", model="halo", compatibility=matrices, batch_size=1)
    expected = answers(network, task.held_out(TEST))
    in_blocks()
    torch.testing.assert_close(answers(network, task.held_out(TEST)), expected)


def test_a_hubs_mean_stays_right():
    pool = blockwise.RunningPool(1, torch.zeros(0, 1), "mean")
    for _ in range(20):
        pool.add(torch.zeros(50_000, dtype=torch.int64), torch.full((50_000, 1), 0.1))
    assert pool.result().item() == pytest.approx(0.1, rel=1e-6)


@pytest.mark.parametrize(("task", "model"), [("node class", "halo"), ("link", "ehgn")])
def test_a_run_trains_and_predicts_in_blocks(world, monkeypatch, task, model):
    monkeypatch.setattr(networks, "LARGEST_PASS", 0)
    world.train(task, model=model, batch_size=64, epochs=1, out=world.folder / "run")
    streamed = hgcompile.load_run(world.folder / "run").predict()
    monkeypatch.undo()
    plain = hgcompile.load_run(world.folder / "run").predict()
    column = "score" if task == "link" else "probability"
    np.testing.assert_allclose(streamed[column], plain[column], rtol=1e-4)
