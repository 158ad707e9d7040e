"""Arithmetic that a model would learn its way around, each piece held to its own law."""

from math import log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hgcompile.blueprint.settings import Settings
from hgcompile.data import TRAIN
from hgcompile.runtime.model.features import Projection, dropped
from hgcompile.runtime.model.inputs import TypeInput
from hgcompile.runtime.model.parts import Drop
from hgcompile.runtime.model.tuples import Overlap, pool_overlap
from hgcompile.runtime.model.units import Units
from hgcompile.training.context.votes import neighbour_vote
from hgcompile.training.loop import State, fit
from hgcompile.training.steps import Steps
from hgcompile.training.tasks.objectives import Classes, LabelSets, Numbers, best_threshold


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("kernels", ["auto", "torch"])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_dropout_drops_its_share_and_keeps_the_mean(monkeypatch, rate, kernels):
    monkeypatch.setenv("HGCOMPILE_KERNELS", kernels)
    x = torch.ones(7, 20_001)
    by_channel = Drop(rate, by="channel", node_types=())({"edge": x})["edge"]
    assert (by_channel == by_channel[0]).all()
    for y in (dropped(x, rate, True), by_channel):
        assert y.unique().tolist() == pytest.approx([0, 1 / (1 - rate)])
        assert (y == 0).float().mean() == pytest.approx(rate, abs=0.015)
    assert dropped(x, rate, False).equal(x)


@pytest.mark.parametrize("false", [1, 9])
def test_true_and_false_links_weigh_the_same_in_all(world, false):
    task = world.task("link", train="{decoder: pooled}")
    truth = np.repeat(np.float32([1, 0]), [3, 3 * false])
    loss = task.loss(torch.full((len(truth), 1), log(3)), truth)
    assert loss.item() == pytest.approx(-(log(3 / 4) + log(1 / 4)) / 2)


class Level(nn.Module):
    """One weight, whose loss is itself: each step of Adam lowers it by the learning rate."""

    def __init__(self):
        super().__init__()
        self.level = nn.Parameter(torch.zeros(()))

    def forward(self, batch):
        return self.level * 1


def fitted_level(world, train, weight=1.0):
    task = world.task(
        "{predict: class, target: user, column: club, split: {valid: 0}}", train=train
    )
    task.loss = lambda y, truth: y
    state = State.start(Level(), task)
    fit(state, task, steps=lambda rng: [SimpleNamespace(weight=weight, truth=None)])
    return state


def test_the_weights_that_are_kept_are_a_moving_average_that_warms_up(world):
    state = fitted_level(world, "{epochs: 6, lr: 1, averaging: 0.5, weight_decay: 0}")
    mean = 0.0
    for step, decay in enumerate([1 / 4, 2 / 5, 0.5, 0.5, 0.5, 0.5], 1):
        mean = decay * mean + (1 - decay) * -step
    assert state.network.level.item() == pytest.approx(mean)


def test_a_batch_counts_by_its_weight(world):
    assert fitted_level(world, "{epochs: 1}", weight=0.25).network.level.grad == 0.25


@pytest.mark.parametrize("units", [2, 7])
def test_the_ranks_shares_average_to_the_mean_over_all_units(world, units):
    task, values, means = world.task("node class"), np.arange(units) ** 2 + 1, []
    for rank in range(3):
        steps = Steps(task, None, SimpleNamespace(rank=rank, size=3))
        share, weight = steps._share(np.arange(units))
        means.append(weight * values[share].mean())
    assert np.mean(means) == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("task", "users", "decay"),
    [("node class", 90, 3e-3), ("node class", 2000, 2.5 / 1400), ("edge class", 90, 1e-5)],
)
def test_weight_decay_falls_as_examples_add_up(world, task, users, decay):
    more = world.tables["users"].iloc[np.arange(users) % 90]  # Of which 70% are for training.
    world.tables["users"] = more.assign(id=[f"u{n}" for n in range(users)])
    schema = """
nodes: [user, item]
edges: {rates: [user, item]}
data: {path: ., types: {user: {from: users.csv, key: id}, rates: {ends: [user, item]}}}
"""

    def weights(**settings):
        run = world.train(task, schema, width=2, layers=1, epochs=1, paths=0, **settings)
        return torch.cat([weight.flatten() for weight in run.model.parameters()])

    default = weights()
    assert default.equal(weights(weight_decay=decay))
    assert not default.equal(weights(weight_decay=1.1 * decay))


@pytest.mark.parametrize("feed", [0.25, 0.8])
def test_the_labels_that_a_step_shows_weigh_as_much_as_all_of_them(world, feed):
    task = world.task(
        "{predict: class, target: rates, column: verdict, sees: part}", train=f"{{feed: {feed}}}"
    )
    (batch,) = task.steps(np.random.default_rng(0))
    assert batch.labels[:, -1].sum() == pytest.approx(len(task.examples.of(TRAIN)), rel=0.01)
    assert len(batch.truth) == pytest.approx((1 - feed) * len(task.examples.of(TRAIN)), abs=1)


def test_a_vote_weighs_each_label_by_the_chance_that_a_walk_ends_there(world):
    world.tables["knows"] = world.tables["knows"][:40]
    schema = (
        "nodes: [user]\nedges: {knows: [user, user]}\ndata: {path: ., types: "
        "{user: {from: users.csv, key: id}, knows: {from: knows.csv, ends: [a, b]}}}"
    )
    task = world.task("node class", schema)
    links = np.zeros((90, 90))
    np.add.at(links, tuple(task.dataset.edges["knows"]), 1)
    step = sum(m / m.sum(1, keepdims=True).clip(min=1) for m in (links, links.T))
    (batch,) = task.steps(np.random.default_rng(0))
    known = np.flatnonzero(batch.labels[:, -1])
    reach = sum(np.linalg.matrix_power(step, hops) for hops in (1, 2, 3, 4))[:, known]
    labels, reached = np.eye(3)[task.labels[known]], reach.any(1)
    expected = np.tile(labels.mean(0), (90, 1))
    expected[reached] = reach[reached] @ labels / reach[reached].sum(1, keepdims=True)
    assert 0 < reached.sum() < 90
    assert neighbour_vote(batch.visible, "user", known, labels) == pytest.approx(expected, abs=1e-5)
    expected[known] = labels.mean(0)
    assert batch.labels[:, 3:6] == pytest.approx(expected - labels.mean(0), abs=1e-5)


def passing_on(channels):
    projection = Projection("x", channels, channels, 0.0)
    nn.init.eye_(projection.weight)
    return projection


def test_a_label_enters_times_its_weight_and_half_of_the_votes_are_dropped():
    part = TypeInput("user", 3)
    part.labels, part.label_channels = passing_on(3), 1
    labels = torch.tensor([[3.0, 0.25, 2.0]]).repeat(4000, 1)
    assert part.eval()(4000, None, labels, None)[0].tolist() == [6, 1, 2]
    mean = part.train()(4000, None, labels, None).mean(0)
    assert mean.tolist() == pytest.approx([6, 0.5, 2], abs=0.03)


def test_a_tenth_of_the_embeddings_is_left_out_in_training_only():
    part = TypeInput("user", 1)
    part.embedding = nn.Embedding.from_pretrained(torch.tensor([[0.0], [1.0]]))
    ids = torch.zeros(10_000, dtype=torch.int64)
    assert part.train()(len(ids), None, None, ids).mean().item() == pytest.approx(0.9, abs=0.01)
    assert part.eval()(2, None, None, torch.tensor([0, -1])).tolist() == [[1], [0]]


def test_degrees_enter_as_a_quarter_of_their_logarithm(build):
    _, package = build(
        "nodes: [user]\nedges: {knows: [user, user]}\ntask: {predict: class, target: user}\n"
        "train: {width: 2, feed: 0}"
    )
    model, graph = (
        package.Model({}, 2),
        package.Graph({"user": 3}, {"knows": [[0, 0, 0], [0, 1, 1]]}),
    )
    (weight,) = (w for name, w in model.inputs.named_parameters() if "degrees" in name)
    nn.init.eye_(weight)
    out_and_in = torch.tensor([[3.0, 1], [0, 2], [0, 0]])
    assert_close(model.inputs({}, graph, None, None)["user"], (1 + out_and_in).log() / 4)


@pytest.mark.parametrize("layout", [torch.Tensor.to_dense, torch.Tensor.to_sparse])
@pytest.mark.parametrize(("mass", "damped"), [(4, 4), (80, 10)])
def test_heavy_features_are_damped_to_a_mass_of_ten(mass, damped, layout):
    projection = passing_on(4)
    projection.damp(mass)
    assert projection(layout(torch.full((1, 4), mass / 4)), 1).sum().item() == damped


def test_numbers_are_standard_inside_and_in_their_own_units_outside():
    values = torch.tensor([1000.0, 1010, 1050])
    objective, model = Numbers(values.numpy(), (), Settings()), SimpleNamespace(units=Units())
    objective.prepare(model)
    standard = model.units.standard(torch.stack([values, torch.full((3,), 2.0)], 1))
    assert_close(standard[:, 0], (values - values.mean()) / values.std(correction=0))
    assert standard[:, 1].tolist() == [2, 2, 2]
    assert_close(model.units.original(standard[:, 0]), values)
    assert objective.loss(values.mean().expand(3, 1), values).item() == pytest.approx(1)


def test_smoothing_moves_the_best_answer_towards_even_odds():
    cases = {
        Classes: (torch.tensor([[0.85, 0.05, 0.05, 0.05]]).log(), torch.tensor([0])),
        LabelSets: (torch.tensor([[0.9, 0.1]]).logit(), torch.tensor([[1.0, 0]])),
    }
    for objective, (best, truth) in cases.items():
        settings = Settings(label_smoothing=0.2)
        objective(truth.numpy(), "x" * best.shape[1], settings).loss(
            best.requires_grad_(), truth
        ).backward()
        assert best.grad.abs().max() < 1e-6


def test_the_threshold_parts_labels_that_can_be_parted():
    truth = (np.arange(200) % 5 == 0).reshape(50, 4)
    y = 7 + 2 * truth + np.random.default_rng(0).random((50, 4))
    assert ((y > best_threshold(y, truth)) == truth).all()


def test_an_overlap_is_the_count_and_mean_of_the_rows_that_share_two_nodes():
    index, candidates, x = torch.randint(3, (3, 12)), torch.randint(4, (2, 20)), torch.randn(12, 2)
    found = pool_overlap(Overlap("tags", (2, 0), (0, 1)), index, x, candidates)
    for row, (a, b) in zip(found, candidates.T, strict=True):
        same = x[(index[2] == a) & (index[0] == b)]
        assert_close(row, torch.tensor([log(1 + len(same)), *same.mean(0).nan_to_num()]))
