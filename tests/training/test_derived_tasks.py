"""Derived types in every task: no hidden link or later row shows through one of their rows."""

from collections import Counter
from itertools import permutations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from torch.export import Dim
from torch.testing import assert_close

import hgcompile
from hgcompile.blueprint import load_blueprint
from hgcompile.compiler.importing import package_of
from hgcompile.data import TEST, VALID, load_dataset
from hgcompile.errors import UserError
from hgcompile.training import network
from hgcompile.training.tasks.base import answers
from hgcompile.training.tasks.choice import task_of

PEOPLE, END, NOW = 40, 24, 13
PAIR = {"nodes": ["user", "user"], "roles": ["a", "b"]}
DERIVED = {
    "two": {**PAIR, "match": "knows(a, c), knows(c, b)"},
    "three": {**PAIR, "unordered": True, "match": "two(a, c), two(b, c), in(a, t), in(b, t)"},
    "pairs": {**PAIR, "unordered": True, "match": "user(a), user(b)"},
    "side": {
        "nodes": ["ring", "user", "user"],
        "unordered": True,
        "cycles": {"of": "knows", "longest": 4},
    },
}
TASKS = {
    "node": {"predict": "class", "target": "user", "column": "y"},
    "edge": {"predict": "class", "target": "knows", "column": "y"},
    "link": {"predict": "link", "target": "knows"},
    "forecast": {
        "predict": "class",
        "target": "user",
        "forecast": {"of": "in", "value": "count(*) % 2", "within": 3, "every": 2},
    },
}
BY_TIME = {"by": "time", "valid": 10, "test": 16}


def written(path, kind, derived, timed=False, task=(), **train):
    own = {"features": {"x": "number"}} | ({"time": "t"} if timed else {})
    types = {"user": {"key": "id", **own}, "knows": {"ends": ["a", "b"], **own}}
    types["in"] = {"ends": ["a", "b"], **own}
    text = {
        "nodes": ["user", "town", *["ring"] * ("side" in derived)],
        "edges": {"knows": ["user", "user"], "in": ["user", "town"]},
        "operators": {"diagonals": False, "max_shared": 1},
        "data": {"types": types, "dangling": "drop"},
        "task": TASKS[kind] | ({"split": BY_TIME} if timed else {}) | dict(task),
        "train": {"width": 4, "epochs": 1, **train},
    }
    text["edges"] |= {name: DERIVED[name] for name in derived}
    (path := path / "people.yaml").write_text(yaml.safe_dump(text, sort_keys=False))
    return path


def edges(rng, count, start, towns=None):
    """Rows at times from `start` on, between users who have joined by then."""
    t = rng.integers(start, END, count)
    a, b = rng.integers(np.minimum(2 * t + 8, PEOPLE), size=(2, count))
    values = {"t": t, "x": rng.normal(size=count), "y": rng.integers(2, size=count)}
    return pd.DataFrame({"a": a, "b": b % towns if towns else b, **values})


def tables(seed=0):
    rng, ids = np.random.default_rng(seed), np.arange(PEOPLE)
    users = {"id": ids, "t": (ids // 2 - 3).clip(0), "x": rng.normal(size=PEOPLE), "y": ids % 2}
    knows = edges(rng, 110, 0).drop_duplicates(["a", "b"])
    return {"user": pd.DataFrame(users), "knows": knows, "in": edges(rng, 80, 0, towns=3)}


def changed(frames, now):
    """Rows after `now` are removed, changed and added."""
    rng, found = np.random.default_rng(1), {}
    for name, table in frames.items():
        table = table.assign(x=table.x.where(table.t <= now, 50))
        if name != "user":
            kept = table[(table.t <= now) | (rng.random(len(table)) < 0.5)]
            table = pd.concat([edges(rng, 40, now + 1, 3 * (name == "in")), kept])
        found[name] = table
    return found


def task_on(path, frames):
    blueprint = load_blueprint(path)
    return blueprint, task_of(blueprint, load_dataset(blueprint, frames=frames))


def assert_derived_from_shown_rows(visible):
    knows = set(zip(*visible.edge_index["knows"].tolist(), strict=True))
    two = Counter((a, b) for (a, c), (d, b) in permutations(knows, 2) if c == d)
    two -= Counter((a, b) for (a, c), (d, b) in permutations(knows, 2) if c == d and c in (a, b))
    rows = zip(*visible.edge_index["two"].tolist(), strict=True)
    counts = np.exp(visible.features("two")[:, 0]).round()
    assert dict(zip(rows, counts, strict=True)) == {
        (a, b): n for (a, b), n in two.items() if a != b
    }
    rings = nx.chordless_cycles(nx.Graph([(a, b) for a, b in knows if a != b]), 4)
    assert sorted(map(len, rings)) == sorted(visible.features("ring").argmax(1) + 3)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("decoder", ["product", "independent"])
def test_a_link_task_derives_rows_only_from_the_links_that_it_shows(tmp_path, decoder, timed):
    _, task = task_on(written(tmp_path, "link", ["two", "side"], timed, decoder=decoder), tables())
    steps = list(task.steps(np.random.default_rng(0)))
    batches = [*steps, *task.held_out(VALID), *task.held_out(TEST)]
    for batch in batches:
        assert batch.visible.count("knows") < task.dataset.edges["knows"].shape[1]
        assert_derived_from_shown_rows(batch.visible)
    assert batches[-1].visible.count("ring") > 0 and batches[-1].visible.count("two") > 0


def early_answers(run, kind, frames):
    if kind == "node":
        table = run.predict(frames=frames).to_pandas().set_index("id")
        return table.loc[tables()["user"].query("t <= @NOW").id.astype(str), "probability:1"].values
    asked = tables()["knows"].query("t <= @NOW").drop(columns="y")
    asked = pd.DataFrame({"id": asked.a, "time": asked.t}) if kind == "forecast" else asked
    table = run.predict(frames=frames, candidates=asked)
    return table["score" if kind == "link" else "probability:1"].to_numpy()


@pytest.mark.parametrize(
    ("kind", "derived", "train"),
    [
        ("node", ["two", "pairs"], {"model": "halo", "steps": 2, "fan_out": 3}),
        ("edge", ["two", "three"], {"batch_size": 32}),
        ("forecast", ["two", "three", "pairs"], {"global_operators": True}),
        ("link", ["two", "side"], {}),
    ],
)
def test_no_later_row_shows_through_a_derived_one(tmp_path, kind, derived, train):
    frames = tables()
    path = written(tmp_path, kind, derived, timed=True, **train)
    run = hgcompile.train(path, frames=frames, progress=False)
    before = early_answers(run, kind, frames)
    cut = {name: table[table.t <= NOW] for name, table in frames.items()}
    for other in (changed(frames, NOW), cut):
        assert early_answers(run, kind, other) == pytest.approx(before, abs=1e-6)
    assert early_answers(run, kind, changed(frames, NOW - 6)) != pytest.approx(before, abs=1e-5)


def test_a_part_of_a_split_by_time_has_no_match_of_a_later_part(tmp_path):
    _, task = task_on(written(tmp_path, "node", ["two"], True, {"sees": "part"}), tables())
    assert "two" not in task.dataset.features  # A count would tell of later matches.
    for part in range(3):
        index = task.visibility.existing(part).edge_index
        knows = set(zip(*index["knows"].tolist(), strict=True))
        two = {(a, b) for (a, c), (d, b) in permutations(knows, 2) if c == d and len({a, b, c}) > 2}
        assert two and set(zip(*index["two"].tolist(), strict=True)) == two


@pytest.mark.parametrize(
    ("kind", "name", "message"),
    [
        ("node", "side", r"yaml:\d+:3: 'knows' has times, and a later row can be a chord"),
        ("link", "pairs", r"yaml:\d+:3: a snapshot holds 'user' nodes that come later"),
    ],
)
def test_what_cannot_be_exact_under_times_is_refused(tmp_path, kind, name, message):
    with pytest.raises(UserError, match=message):
        task_on(written(tmp_path, kind, [name], timed=True), tables())


def test_a_hub_is_named_by_its_id(tmp_path):
    rng, others, hub = np.random.default_rng(0), list(map(str, range(5000))), ["hub"] * 5000
    users = {"id": [*others, "hub"], "x": rng.normal(size=5001), "y": rng.integers(2, size=5001)}
    knows = pd.DataFrame({"a": others + hub, "b": hub + others, "x": rng.normal(size=10_000)})
    frames = {"user": pd.DataFrame(users), "knows": knows, "in": knows[:3]}
    path = written(tmp_path, "node", ["two"])
    for load in (task_on, hgcompile.load_data):
        with pytest.raises(
            UserError, match=r"yaml:\d+:3: finding 'two' .* the hub is user 'hub', "
        ):
            load(path, frames=frames)


def test_a_full_sample_and_blocks_give_the_answers_of_one_pass(tmp_path, monkeypatch):
    path = written(tmp_path, "node", ["two", "side"], batch_size=8, fan_out="all", hops=3)
    blueprint, task = task_on(path, tables())
    model = network.Network.start(blueprint, package_of(blueprint), task)
    whole = task.held_out(TEST)[0]
    expected = answers(model, [whole])
    sample = model.passes.sample(whole.some(slice(1, 3)), None)
    assert_close(answers(model, [sample]), expected[1:3])
    monkeypatch.setattr(network, "LARGEST_PASS", 0)
    assert_close(answers(model, [whole]), expected)


def test_a_run_predicts_explains_and_exports_as_its_package_does(tmp_path):
    frames, path = (
        tables(),
        written(tmp_path, "node", ["two", "side"], feed=0, paths=0, model="halo", steps=1),
    )
    hgcompile.train(path, frames=frames, out=tmp_path / "run", progress=False)
    run = hgcompile.load_run(tmp_path / "run")
    chances = torch.tensor(run.predict(frames=frames)["probability:1"].to_numpy()).float()

    data = hgcompile.load_data(path, frames=frames)
    assert data.graph.num_nodes["ring"] > 0 and {"two", "ring"} <= data.x_dict.keys()
    ids = run.inputs(frames=frames).get("ids")
    assert_close(run.model(data.x_dict, data.graph, ids=ids).softmax(1)[:, 1], chances)

    # The rest of a model takes derived rows as any others, so only this part is exported.
    fewer = frames | {"knows": frames["knows"][:50]}
    first, second = (
        ({n: given["x_dict"][n] for n in ("two", "ring")}, dict(given["graph"]._tensors))
        for given in (run.inputs(frames=frames), run.inputs(frames=fewer))
    )
    free = [{key: [Dim.AUTO] * x.dim() for key, x in part.items()} for part in first]
    program = torch.export.export(run.model.memberships, first, dynamic_shapes=free)
    assert_close(program.module()(*second), run.model.memberships(*second))

    assert run.predict(frames=frames, states="user").num_rows == PEOPLE
    causes = run.predict(frames=fewer | {"in": frames["in"][:3]}, explain=frames["knows"].a[0])
    assert "knows" in causes["type"].to_pylist()
    assert not {"two", "side", "ring"} & set(causes["type"].to_pylist())


def test_a_first_state_holds_the_rings_of_each_length(tmp_path):
    blueprint = load_blueprint(written(tmp_path, "node", ["side"]))
    package = package_of(blueprint)
    memberships = package.Model({"ring": 2}).memberships
    knows = [[0, 1, 2, 1, 3, 4], [1, 2, 0, 3, 4, 0]]  # A triangle and a square with the side 0-1.
    graph = package.Graph({"user": 6, "town": 0}, {"knows": knows})
    sums = torch.tensor([[2, 1, 1], [2, 1, 1], [1, 1, 0], [1, 0, 1], [1, 0, 1], [0, 0, 0]])
    found = memberships(graph.derived_features(), graph)["user"]
    assert_close(found, sums.log1p() @ memberships.maps[0].weight)
    with pytest.raises(ValueError, match=r"x_dict\['ring'\] has shape \[3, 2\]; expected \[2, 2\]"):
        memberships({"ring": torch.ones(3, 2)}, graph)


def test_a_sampler_draws_derived_rows_but_hides_no_link_behind_them(tmp_path):
    graph = hgcompile.load_data(written(tmp_path, "node", ["two", "side"]), frames=tables()).graph
    sampler = hgcompile.Sampler(graph, hops=1, fan_out="all")
    sample = sampler.around_nodes("user", [0])
    assert (sample.graph.edge_index["two"] == sample.seeds).sum() == (
        graph.edge_index["two"] == 0
    ).sum()
    with pytest.raises(ValueError, match="would show the hidden links of 'knows'"):
        sampler.around_links("knows", [[0], [1]])
    with pytest.raises(ValueError, match="give `times` to the graph"):
        hgcompile.Sampler(graph, hops=1, times={"user": torch.zeros(PEOPLE)})


MOLECULES = """
nodes: [molecule, atom]
operators: {diagonals: false, max_shared: 1}
edges:
  part_of: [atom, molecule]
  pair: {nodes: [atom, atom], roles: [a, b], unordered: true, match: "atom(a), atom(b)"}
data:
  types:
    molecule: {key: id}
    part_of: {ends: [atom, molecule]}
task: {predict: number, target: molecule, column: y}
train: {small_graphs: true}
"""


def test_no_match_joins_two_small_graphs(tmp_path):
    (path := tmp_path / "molecules.yaml").write_text(MOLECULES)
    frames = {
        "molecule": {"id": range(20), "y": np.arange(20) % 7},
        "part_of": {"atom": range(60), "molecule": np.arange(60) % 20},
    }
    assert task_on(path, frames)[1].dataset.edges["pair"].shape == (2, 20 * 3)
    graph = hgcompile.load_data(path, frames=frames).graph
    assert graph.edge_index["pair"].shape == (2, 20 * 3) and graph.num_graphs == 20
