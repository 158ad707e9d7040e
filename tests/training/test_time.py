"""How timed examples are sampled and ranked, and that what comes earlier is learnt."""

import numpy as np
import pandas as pd
import pytest
import yaml
from torch.testing import assert_close

import hgcompile
from hgcompile.blueprint import load_blueprint
from hgcompile.compiler.importing import package_of
from hgcompile.data import TEST, load_dataset
from hgcompile.errors import UserError
from hgcompile.training import network
from hgcompile.training.tasks.base import answers
from hgcompile.training.tasks.choice import task_of

END = 24
SPLITS = {"time": {"by": "time", "valid": 10, "test": 16}, "folds": {"folds": 4}}
MODELS = {
    "ehgn": {"norm": "batch", "global_operators": True},
    "plain": {},
    "whole": {"batch_size": 32, "fan_out": "all", "hops": 3},
    "neighbours": {"common_neighbours": True},
}


class Timed:
    """A random schema with tables. `a` has times, `b` has none, and `c` has no table."""

    def __init__(self, kind, seed):
        self.kind, self.rng = kind, np.random.default_rng(seed)
        first = "a" if kind == "node" else str(self.rng.choice(["a", "b", "c"]))
        self.edges = {"e": [first, *self.slots(1, 2)], "f": [first, *self.slots(0, 2)]}
        self.edges |= {"g": ["a", "b", "c"], "plain": ["b", "c"]}
        self.target = "e" if kind in ("edge", "link") else first
        self.tables = {name: self.rows(name, 60, 0) for name in ("a", *self.edges)}
        self.tables["a"]["t"] = np.clip(np.arange(60) // 2 - 4, 0, END - 1)
        self.tables["b"] = pd.DataFrame({"id": range(12), "x": self.rng.normal(size=12)})
        self.tables["plain"] = self.tables["plain"][:8]

    def slots(self, least, most):
        return self.rng.choice(["a", "b", "c"], self.rng.integers(least, most + 1)).tolist()

    def rows(self, name, count, start):
        rng = self.rng
        values = {"t": rng.integers(start, END, count), "x": rng.normal(size=count)}
        ends = {  # The nodes of `a` are mostly a little earlier than their rows, but not all.
            f"n{slot}": rng.integers(12, size=count) + (node == "a") * 2 * values["t"]
            for slot, node in enumerate(self.edges.get(name, ()))
        }
        ids = {"id": np.arange(count) + 100 * start} if name == "a" else ends
        return pd.DataFrame({**ids, **values, "y": rng.integers(2, size=count)})

    def blueprint(self, path, split, model):
        timed = {"time": "t", "features": {"x": "number"}}
        types = {"a": {"key": "id", **timed}, "b": {"key": "id", "features": {"x": "number"}}}
        for name, slots in self.edges.items():
            types[name] = {"ends": [f"n{i}" for i in range(len(slots))]}
            types[name] |= {} if name == "plain" else timed
        task = {"predict": "class", "target": self.target, "split": SPLITS[split]}
        task["trusted"] = ["plain", "a.t"]
        if self.kind == "forecast":
            task["forecast"] = {"of": "e", "value": "count(*) % 2", "within": 3, "every": 2}
        elif self.kind == "link":
            task["predict"] = "link"
        else:
            task |= {"column": "y", "known_after": 0}
        train = {"width": 4, "epochs": 1, "embedding_degree": 1, **MODELS[model]}
        data = {"dangling": "drop", "types": types}
        text = {"nodes": list("abc"), "edges": self.edges, "data": data, "task": task}
        path.write_text(yaml.safe_dump({**text, "train": train}))
        return path


@pytest.mark.parametrize(("seed", "kind"), list(enumerate(["forecast", "node", "edge"])))
def test_a_full_sample_and_blocks_give_the_answers_of_one_pass(tmp_path, monkeypatch, seed, kind):
    world = Timed(kind, 20 + seed)
    blueprint = load_blueprint(world.blueprint(tmp_path / "timed.yaml", "time", "whole"))
    task = task_of(blueprint, load_dataset(blueprint, frames=world.tables))
    model = network.Network.start(blueprint, package_of(blueprint), task)
    whole = task.held_out(TEST)[0]
    expected = answers(model, [whole])
    assert_close(
        answers(model, [model.passes.sample(whole.some(slice(1, 3)), None)]), expected[1:3]
    )
    monkeypatch.setattr(network, "LARGEST_PASS", 0)
    assert_close(answers(model, [whole]), expected)


def test_a_timed_link_is_shown_only_earlier_edges_and_set_against_no_later_node(tmp_path):
    world = Timed("link", 0)
    world.edges["e"] = ["b", "a"]
    world.tables["e"] = world.rows("e", 200, 0)
    blueprint = load_blueprint(world.blueprint(tmp_path / "timed.yaml", "folds", "neighbours"))
    task, rng = task_of(blueprint, load_dataset(blueprint, frames=world.tables)), world.rng
    contexts = [*task.visibility.training(rng), *task.visibility.held_out(TEST)]
    assert len(contexts) > 10
    for context in contexts:
        times, visible = task.visibility.time[context.asked], context.visible
        assert all((visible.times(name) < times.min()).all() for name in "efg")
        batch = task.beside_false(context, 5, rng)
        assert visible.times("a")[batch.candidates[1]].max() <= times.max()


LOG = """
nodes: [user, item]
edges: {buys: [user, item]}
data: {types: {buys: {ends: [user, item], time: t}}}
task: {predict: link, target: buys, split: {by: time}}
train: {width: 8, epochs: 2, lr: 0.05, averaging: 0}
"""
FRIENDS = """
nodes: [user]
edges: {knows: [user, user]}
data: {types: {knows: {ends: [user, friend]}}}
task: {predict: link, target: knows}
"""


def train_on_log(tmp_path, items, times, **settings):
    (path := tmp_path / "log.yaml").write_text(LOG)
    users = np.random.default_rng(1).integers(200, size=len(items))
    frames = {"buys": {"user": users, "item": items, "t": times}}
    return hgcompile.train(path, frames=frames, progress=False, **settings)


@pytest.mark.parametrize("decoder", ["product", "independent"])
def test_having_no_edge_yet_does_not_give_away_a_link(tmp_path, decoder):
    rng, times = np.random.default_rng(0), np.arange(1000)
    items = np.where(rng.random(1000) < 0.5, 1000 + times, rng.integers(100, size=1000))
    run = train_on_log(tmp_path, items, times, decoder=decoder)
    assert run.metrics["test"]["hits_at_10"] < 0.1
    first = pd.Series(times).groupby(items.astype(str)).min()
    at = int(times[items > 1500][0])
    for options, end in (({"at": at}, at), ({"hide_test": True}, 800)):
        assert first[run.predict(top=1000, **options)["item"].to_pylist()].max() < end


def test_a_link_to_a_new_node_is_missed_however_few_the_others(tmp_path):
    times = np.arange(100)
    run = train_on_log(tmp_path, np.where(times < 80, times % 3, times), times)
    for scores in (run.metrics, run.metrics["baseline"]):
        assert scores["test"]["filtered_mrr"] == scores["test"]["ndcg_at_10"] == 0
    with pytest.raises(UserError, match="no earlier edge"):
        train_on_log(tmp_path, times, times)


def test_links_of_one_time_are_enough_to_train_on(tmp_path):
    rows = np.arange(1000)
    items = np.where(
        rows % 4, 0, rows % 31
    )  # With no earlier edge, only popularity is there to learn.
    times = np.searchsorted([700, 800], rows, "right")
    run = train_on_log(tmp_path, items, times, epochs=8, dropout=0)
    losses = [epoch["train_loss"] for epoch in run.history]
    assert losses[-1] < 0.9 * losses[0]


def test_an_id_that_only_a_candidate_has_is_recommended_to_no_other(tmp_path):
    (path := tmp_path / "friends.yaml").write_text(FRIENDS)
    frames = {"knows": {"user": np.arange(40) % 9, "friend": np.arange(40) % 7}}
    run = hgcompile.train(path, frames=frames, epochs=1, progress=False)
    best = run.predict(top=20, candidates={"user": ["1", "typo"]})
    assert "typo" in best["user_0"].to_pylist()
    assert "typo" not in best["user_1"].to_pylist()


@pytest.mark.parametrize("kind", ["forecast", "link"])
def test_a_time_outside_the_data_gets_a_warning(tmp_path, caplog, kind):
    world = Timed(kind, 0)
    blueprint = world.blueprint(tmp_path / "timed.yaml", "time", "plain")
    run = hgcompile.train(blueprint, frames=world.tables, progress=False)
    for at in (None, 0, END - 1):
        run.predict(at=at)
    assert not caplog.text
    run.predict(at=-5)
    assert "-5 is before the data" in caplog.text
    run.predict(at=100)
    assert ("nothing happened in between" in caplog.text) == (kind == "forecast")


CARDS = """
nodes: [person, card]
edges: {holds: [person, card], event: [%s], label: [person]}
data:
  types:
    person: {key: id, time: joined}
    holds: {ends: [person, card]}
    event: {ends: [%s], time: day, features: {sign: number}}
    label: {ends: [person], time: day}
task: {predict: class, target: label, column: coin, trusted: [holds], split: {test: 0.4}}
train: {width: 8, epochs: 20, lr: 0.05, dropout: 0, averaging: 0, steps: 2}
"""


@pytest.mark.parametrize(
    ("model", "owner"), [("ehgn", "person"), ("ehgn", "card"), ("halo", "card")]
)
def test_a_signal_is_learnt_if_it_comes_earlier_and_only_then(tmp_path, model, owner):
    rng, people = np.random.default_rng(0), np.arange(400)
    coin, day = rng.integers(2, size=400), rng.permutation(400)
    (path := tmp_path / "cards.yaml").write_text(CARDS % (owner, owner))
    scores = []
    for delay in (-1, 0):
        frames = {
            "person": {"id": people, "joined": day - 50},
            "holds": {"person": people, "card": people},
            "event": {owner: people, "day": day + delay, "sign": coin},
            "label": {"person": people, "day": day, "coin": coin},
        }
        run = hgcompile.train(path, frames=frames, model=model, progress=False)
        scores.append(run.metrics["test"]["roc_auc"])
    assert scores[0] > 0.99
    assert scores[1] == pytest.approx(0.5, abs=0.12)
