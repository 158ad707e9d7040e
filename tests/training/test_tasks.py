"""Both models learn every kind of task."""

import math

import numpy as np
import pytest

import hgcompile
from hgcompile import UserError

MODELS = ["ehgn", "halo"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("task", "metric", "at_least"),
    [
        ("node class", "micro_f1", 0.8),
        ("node multilabel", "micro_f1", 0.85),
        ("edge class", "micro_f1", 0.9),
        ("edge multilabel", "micro_f1", 0.9),
        ("link", "roc_auc", 0.62),
        ("hyperlink", "roc_auc", 0.85),
    ],
)
def test_a_planted_signal_is_found(world, model, task, metric, at_least):
    run = world.learn(task, model=model, epochs=50 if "link" in task else 20)
    assert run.metrics["test"][metric] >= at_least
    assert metric in run.metrics["baseline"]["test"]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("task", ["node number", "edge number", "timed number"])
def test_numbers_are_predicted_in_their_own_units(world, model, task):
    metrics = world.learn(task, model=model).metrics
    assert metrics["test"]["rmse"] < 0.6 * metrics["baseline"]["test"]["rmse"]


@pytest.mark.parametrize("model", MODELS)
def test_whole_graphs_are_classified(molecules, model):
    settings = {"width": 16, "epochs": 25, "lr": 0.02, "dropout": 0, "batch_size": 24}
    run = hgcompile.train(molecules(), model=model, readout="max", progress=False, **settings)
    assert run.metrics["test"]["roc_auc"] == 1
    table = run.predict()
    assert table["id"].to_pylist() == [str(graph) for graph in range(1, 61)]


def test_a_symmetric_link_scores_the_same_both_ways(world):
    run, pairs = world.train("symmetric link", epochs=1), world.tables["knows"]
    forth = run.predict(candidates=pairs)["score"].to_numpy()
    back = run.predict(candidates=pairs.rename(columns={"a": "b", "b": "a"}))["score"].to_numpy()
    assert forth.std() > 1e-4
    assert forth == pytest.approx(back, abs=1e-6)


def test_folds_are_all_trained_and_averaged(molecules):
    path = molecules("{predict: number, split: {folds: 3}}")
    metrics = hgcompile.train(path, width=8, epochs=2, progress=False).metrics
    scores = [fold["test"]["rmse"] for fold in metrics["folds"]]
    assert len(set(scores)) == 3
    assert metrics["test"]["rmse"] == pytest.approx(np.mean(scores))


def test_with_no_validation_part_the_last_epoch_is_kept(world):
    run = world.train("{predict: class, target: user, column: club, split: {valid: 0}}")
    assert run.metrics["best_epoch"] == 4
    assert "valid" not in run.metrics


def test_training_stops_early_and_keeps_the_best_epoch(world):
    run = world.learn("node number", epochs=500, patience=3, stop_on="loss", paths=0)
    best = min(range(len(run.history)), key=lambda at: run.history[at].get("loss", math.inf))
    assert run.metrics["best_epoch"] == best + 1 == len(run.history) - 3
    assert run.metrics["valid"]["rmse"] == pytest.approx(run.history[best]["rmse"])


@pytest.mark.parametrize(("averaging", "late"), [(0.8, [25, 27]), (0, range(21, 28))])
def test_an_average_of_single_steps_is_validated_less_often(world, averaging, late):
    run = world.learn("node number", epochs=27, averaging=averaging, paths=0)
    validated = [epoch for epoch, row in enumerate(run.history, 1) if "loss" in row]
    assert validated == [*range(1, 21), *late]
    assert run.metrics["best_epoch"] in validated


def test_a_seed_decides_the_run(world):
    first, again, other = (world.learn("link", epochs=3, seed=seed).history for seed in (1, 1, 2))
    assert first == again != other


def test_divergence_stops_training_and_leaves_no_run(world):
    with pytest.raises(UserError, match=r"diverged in epoch 1.*remove `alpha`"):
        world.train("node class", model="halo", alpha=30, prox="none", out=world.folder / "run")
    assert not (world.folder / "run").exists()


def test_a_mistake_in_a_keyword_is_reported_like_one_in_the_file(world):
    with pytest.raises(UserError, match="did you mean 'dropout'"):
        world.train("node class", dropuot=0.1)
    with pytest.raises(UserError, match="gives 'tag' no features"):
        world.train("node class", features=["tag"])
    with pytest.raises(UserError, match="'abacus' cannot be used"):
        world.train("node class", device="abacus")


FIXED = """
nodes: [user, item]
edges: {rates: [user, item]}
data:
  path: .
  types:
    user: {from: users.csv, key: id}
    rates: {from: rates.csv, ends: [user, item]}
"""


def test_fixed_matrices_spread_labels_between_types_of_different_widths(world):
    matrix = np.hstack([np.eye(3), np.zeros((3, 2))])
    run = world.train("node class", FIXED, model="halo", compatibility={"rates": matrix})
    assert run.history == []
    assert run.metrics["test"]["micro_f1"] > 0.85
    state = run.model.halo.compatibility_state()
    assert state["rates", 0, 1].tolist() == state["rates", 1, 0].T.tolist() == matrix.tolist()


def test_fixed_matrices_must_fit_the_classes(world):
    with pytest.raises(UserError, match="give 'user' 2 channels, but its labels have 3"):
        world.train("node class", FIXED, model="halo", compatibility={"rates": np.eye(2)})


def test_halos_matrices_learn_at_a_tenth_of_the_rate(world):
    """Adam's first step moves each weight by its learning rate."""
    start, moved = (
        world.train("node class", model="halo", epochs=1, lr=lr).model for lr in (1e-12, 0.02)
    )
    for name, rate in {"halo.compatibility.0": 0.002, "head.weight": 0.02}.items():
        change = moved.get_parameter(name) - start.get_parameter(name)
        assert change.abs().max().item() == pytest.approx(rate, rel=0.01)
