"""However the rows of an unordered type are written, loading, training and ranking are the same."""

from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import hgcompile
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.data import TEST, load_dataset
from hgcompile.training.tasks.choice import task_of

BLUEPRINT = """
nodes: [user]
edges:
  knows: {nodes: [user, user], unordered: true}
  meets: {nodes: [user, user, user], unordered: [[0, 2]]}
operators: {diagonals: false, max_shared: 1}
data:
  types:
    user: {from: user, key: id, features: {age: number}}
    knows: {from: knows, ends: [a, b], features: {w: number}TIME}
    meets: {from: meets, ends: [a, b, c]TIME}
"""
SMALL = {"width": 4, "layers": 2, "epochs": 1, "dropout": 0, "degrees": True, "progress": False}
USERS = 12


def tables(swapped):
    rng = np.random.default_rng(0)
    frames = {"user": pd.DataFrame({"id": range(USERS), "age": rng.normal(size=USERS)})}
    for name, ends in {"knows": "ab", "meets": "abc"}.items():
        rows = rng.permutation(list(combinations(range(USERS), len(ends))))[:30]
        if swapped:
            rows[::2] = rows[::2, ::-1]
        frames[name] = pd.DataFrame(rows, columns=list(ends))
        frames[name] = frames[name].assign(
            w=rng.normal(size=30), y=rng.normal(size=30), t=range(30)
        )
    return frames


def written(tmp_path, task, timed=False):
    text = BLUEPRINT.replace("TIME", ", time: t" * timed)
    (path := tmp_path / "b.yaml").write_text(f"{text}task: {task}")
    return path


NUMBER = "{predict: number, target: meets, column: y}"
CASES = {
    "product": (
        "{predict: link, target: [knows, meets], corrupt: all}",
        {"pool": {"meets": "sum"}},
    ),
    "independent": ("{predict: link, target: meets}", {"common_neighbours": True}),
    "halo": (NUMBER, {"model": "halo", "layers": None, "steps": 2}),
    "timed": (NUMBER, {}),
    "timed halo": (NUMBER, {"model": "halo", "layers": None, "steps": 1, "fan_out": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_swaps_within_rows_change_no_score(tmp_path, case):
    task, settings = CASES[case]
    path, settings = written(tmp_path, task, "timed" in case), SMALL | settings
    settings = {key: value for key, value in settings.items() if value is not None}
    runs = [hgcompile.train(path, frames=tables(swapped), **settings) for swapped in (False, True)]
    assert runs[0].metrics["test"] == pytest.approx(runs[1].metrics["test"], abs=1e-4)
    if case == "product":
        assert runs[0].metrics["baseline"]["test"] == runs[1].metrics["baseline"]["test"]
        pools = {
            layer.pool_of("meets") for layer in runs[0].model.modules() if hasattr(layer, "pool_of")
        }
        assert pools == {"sum"}
    if "timed" not in case:
        asked = pd.DataFrame([[0, 1, 2], [2, 1, 0], [1, 0, 2]], columns=list("abc"))
        target = {"target": "meets"} if case == "product" else {}
        scores = runs[0].predict(candidates=asked, **target)["score"].to_numpy()
        assert scores[0] == pytest.approx(scores[1], abs=1e-6)
        assert scores[0] != pytest.approx(scores[2], abs=1e-6)


def test_no_reordering_of_a_known_link_is_a_negative_or_a_suggestion(tmp_path):
    path, frames = written(tmp_path, "{predict: link, target: knows}"), tables(True)
    known = {frozenset(row) for row in frames["knows"][["a", "b"]].to_numpy().tolist()}
    blueprint = load_blueprint(path)
    (batch,) = task_of(blueprint, load_dataset(blueprint, frames=frames)).held_out(TEST)
    assert [frozenset(link) in known for link in batch.candidates.T.tolist()] == list(batch.truth)

    best = hgcompile.train(path, frames=frames, **SMALL).predict(top=USERS).to_pandas()
    suggested = {tuple(map(int, row)) for row in best.iloc[:, :2].to_numpy()}
    assert suggested == {p for p in permutations(range(USERS), 2) if frozenset(p) not in known}


def test_a_row_that_restates_another_is_left_out_and_other_reorderings_share_its_part():
    frames = tables(False)
    rows = frames["knows"]
    turned = rows.rename(columns={"a": "b", "b": "a"})
    frames["knows"] = pd.concat([rows, turned[:20], turned[20:].assign(w=9), rows[:1]])
    text = BLUEPRINT.replace("TIME", "") + "task: {predict: link, target: knows}"
    dataset = load_dataset(parse_blueprint(text), frames=frames)
    assert "knows: left out 20 rows already given in another order" in dataset.notes
    kept = pd.concat([rows, turned[20:], rows[:1]])
    assert dataset.edges["knows"].tolist() == [list(kept["a"]), list(kept["b"])]
    assert list(dataset.target.part[30:40]) == list(dataset.target.part[20:30])


def test_a_sample_draws_from_a_whole_group_and_hides_every_order(build):
    _, package = build(BLUEPRINT.partition("data:")[0])
    spokes = [
        [0] * 8 + [9, 10],
        [*range(1, 9), 0, 0],
    ]  # Node 0 has 8 rows one way, and 2 the other.
    graph = package.Graph({"user": 11}, {"knows": spokes, "meets": [[1, 3], [2, 2], [3, 1]]})
    sampler = hgcompile.Sampler(graph, hops=1, fan_out=5)
    torch.manual_seed(0)
    drawn = torch.cat([sampler.around_nodes("user", [0]).rows["knows"] for _ in range(100)])
    assert len(drawn) == 500 and (drawn.bincount() - 50).abs().max() < 20

    layer = package.Encoder(1, 1, pool="sum")
    for hidden in ([[1], [0]], [[0], [9]]):
        sample = sampler.around_links("knows", hidden)
        assert len(sample.rows["knows"]) == 5
        x = {
            name: torch.ones(len(rows), 1) * (name == "knows") for name, rows in sample.rows.items()
        }
        summed = layer(x, sample.graph)["user"][0]  # Scaled up to the 9 rows that are not hidden.
        assert_close(summed, 9 * layer.operator_state()["knows", "user", "ab->a"][0])
    assert not len(sampler.around_links("meets", [[3], [2], [1]]).rows["meets"])
