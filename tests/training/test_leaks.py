"""Nothing that is held out reaches the model, and the metrics cannot be flattered."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from hgcompile.data import TEST, TRAIN, VALID
from hgcompile.data.tuples import TupleSet
from hgcompile.training.tasks.ranking import mean_reciprocal_rank

PAIRS = """
nodes: [left, right]
edges: {pair: [left, right]}
data: {path: ., types: {pair: {from: pairs.csv, ends: [left, right]}}}
"""
PAIR_TASK = "{predict: link, target: pair}"


def tuples(index):
    return set(map(tuple, index.T.tolist()))


def batches(task):
    rng = np.random.default_rng(0)
    steps = [batch for _ in range(3) for batch in task.steps(rng)]
    return steps + task.held_out(VALID) + task.held_out(TEST)


@pytest.mark.parametrize("task", ["link", "timed link", "symmetric link", "hyperlink"])
def test_no_copy_of_a_link_that_is_asked_about_is_in_the_graph(world, task):
    world.tables = {n: t if "id" in t else pd.concat([t, t]) for n, t in world.tables.items()}
    problem = world.task(task, train="{decoder: independent}")
    for batch in batches(problem):
        shown = tuples(batch.visible.edge_index[problem.name])
        assert shown
        assert not shown & tuples(batch.candidates)
        if task == "symmetric link":
            assert not shown & tuples(batch.candidates[::-1])


def test_swapped_ids_of_two_types_are_different_links(world):
    pairs = [(a, b) for a in range(12) for b in range(12) if (a + b) % 3]
    world.tables = {"pairs": pd.DataFrame(pairs, columns=["left", "right"])}
    task = world.task(PAIR_TASK, PAIRS)
    rng = np.random.default_rng(0)
    assert sum(len(task.positives(task.examples.of(p), rng)) for p in (0, 1, 2)) == len(pairs)
    assert TupleSet(np.array([[1], [2]])).number(np.array([[1, 2], [2, 1]])).tolist() == [0, -1]


@pytest.mark.parametrize("model", ["ehgn", "halo"])
def test_a_random_matching_scores_at_chance(world, model):
    right = np.random.default_rng(0).permutation(1000)
    world.tables = {"pairs": pd.DataFrame({"left": range(1000), "right": right})}
    run = world.train(PAIR_TASK, PAIRS, model=model, epochs=15, embedding_degree=0)
    assert run.metrics["test"]["roc_auc"] == pytest.approx(0.5, abs=0.07)
    assert run.history[-1]["train_loss"] > 0.3


@pytest.mark.parametrize("task", ["link", "hyperlink", "edge number"])
def test_a_candidate_scores_the_same_alone_and_among_others(world, task):
    run = world.train(task)
    table = world.tables["tags" if task == "hyperlink" else "rates"]
    among = run.predict(candidates=table[::-1])["score"].to_numpy()[::-1]
    assert among.std() > 0
    for row in (0, 17):
        alone = run.predict(candidates=table[row : row + 1])["score"].to_numpy()
        assert alone == pytest.approx(among[row], abs=1e-5)


def test_the_pooled_decoder_does_depend_on_other_candidates(world):
    run, table = world.train("link", decoder="pooled"), world.tables["rates"]
    among, alone = (run.predict(candidates=some)["score"][0].as_py() for some in (table, table[:1]))
    assert abs(among - alone) > 1e-5


@pytest.mark.parametrize(
    ("task", "table", "column"),
    [
        ("node class", "users", "club"),
        ("node multilabel", "users", "tastes"),
        ("{predict: number, target: rates, column: stars, sees: part}", "rates", "stars"),
    ],
)
def test_test_labels_change_no_prediction(world, task, table, column):
    before = world.learn(task, epochs=4)
    held_out = np.array(before.predict()["split"]) == "test"
    rows = world.tables[table]
    rows.loc[held_out, column] = rows[column][0]
    after = world.learn(task, epochs=4)
    assert after.predict() == before.predict()
    assert after.metrics["test"] != before.metrics["test"]


def test_test_links_change_no_score(world):
    task = "{predict: link, target: pair, split: {files: {train: pairs.csv, test: later.csv}}}"
    schema = PAIRS.replace("types: {", "types: {left: {from: users.csv, key: id}, ").replace(
        "pair: {from", "right: {from: items.csv, key: id}, pair: {from"
    )
    links = world.tables["rates"][["user", "item"]].set_axis(["left", "right"], axis=1)
    links = links.sample(frac=1, random_state=0)
    scores = []
    for later in (links[400:450], links[450:]):
        world.tables |= {"pairs": links[:400], "later": later}
        scores.append(world.train(task, schema).predict(candidates=links))
    assert scores[0] == scores[1]


@pytest.mark.parametrize(
    "settings", [{"norm": "batch", "global_operators": True}, {"model": "halo"}]
)
def test_a_row_after_the_time_cut_changes_nothing_earlier(world, settings):
    before = world.train("timed number", **settings)
    rates = world.tables["rates"]
    rates.loc[rates["day"].idxmax(), ["item", "hour", "stars"]] = ["i44", 10_000, -50]
    after = world.train("timed number", **settings)
    tables = [run.predict().to_pandas().query("split != 'test'") for run in (before, after)]
    assert tables[0].equals(tables[1])
    assert before._record["fitted"] == after._record["fitted"]
    assert before.metrics["test"] != after.metrics["test"]


def test_under_a_time_split_a_step_shows_only_the_past(world):
    task = world.task(
        "{predict: number, target: rates, column: stars, split: {by: time}, sees: part}"
    )
    days = task.dataset.times["rates"]
    day_of = dict(zip(map(tuple, task.dataset.edges["rates"].T.tolist()), days, strict=True))
    for batch in batches(task):
        shown = days[batch.visible.rows("rates")][batch.labels[:, -1] > 0]
        assert shown.max(initial=-1) < min(day_of[link] for link in tuples(batch.candidates))


def test_a_label_that_is_asked_about_is_never_fed_in(world):
    task = world.task("node class")
    asked_once = [task.batch(context) for context in task.visibility.everything()]
    assert sorted(np.concatenate([batch.candidates[0] for batch in asked_once])) == list(range(90))
    for batch in batches(task) + asked_once:
        assert batch.labels.any()
        label_and_weight = batch.labels[:, [0, 1, 2, -1]]
        assert not label_and_weight[batch.candidates[0]].any()
        assert not label_and_weight[task.examples.of(TEST)].any()


def test_no_vote_counts_a_hidden_label(world):
    task = world.task("node class")
    (before,) = task.steps(np.random.default_rng(0))
    task.labels[before.candidates[0]] = (task.labels[before.candidates[0]] + 1) % 3
    (after,) = task.steps(np.random.default_rng(0))
    assert before.labels[before.candidates[0], 3:6].any()
    assert np.array_equal(before.labels, after.labels)


def test_a_constant_scorer_is_at_chance(world):
    task = world.task("link")
    (batch,) = task.held_out(TEST)
    chance = np.mean(1 / np.arange(1, 12))
    metrics = task.measure(np.zeros((len(batch.truth), 1)), TEST)
    assert metrics == pytest.approx({"roc_auc": 0.5, "mrr": chance})


def test_ties_count_as_the_mean_over_their_orders():
    scores = np.array([2, 3, 2, 2, 1, 5, 0])
    is_true, query = np.array([1, 0, 0, 0, 0, 1, 0], bool), np.array([0, 0, 0, 0, 0, 1, 1])
    first = np.mean([1 / (2 + order.index(0)) for order in permutations(range(3))])
    assert mean_reciprocal_rank(scores, is_true, query) == pytest.approx((first + 1) / 2)


def test_label_sets_are_cut_at_one_threshold_from_validation(world):
    run = world.learn("node multilabel")
    table = run.predict().to_pandas()
    cut = 1 / (1 + np.exp(-run._record["threshold"]))
    for label in ("folk", "jazz", "rock"):
        chosen = table["prediction"].map(lambda labels, label=label: label in labels)
        assert chosen.equals(table[f"probability:{label}"] > cut)
    assert {1, 2} <= set(table["prediction"].map(len))


def test_two_hop_negatives_are_two_hops_away_and_false(world):
    world.tables["knows"] = world.tables["knows"][::2]
    task = world.task("{predict: link, target: knows, negatives: two_hop}")
    for name in ("rates", "tags"):
        task.dataset.edges[name] = task.dataset.edges[name][:, :0]
        task.dataset.features.pop(name, None)
    links = np.zeros((90, 90), int)
    links[tuple(task.dataset.edges["knows"][:, task.examples.of(TRAIN)])] = 1
    (batch,) = task.steps(np.random.default_rng(0))
    heads, tails = batch.candidates[:, batch.truth == 0]
    assert not links[heads, tails].any() and (heads != tails).all()
    assert ((links @ links)[heads, tails] > 0).mean() > 0.8  # By chance, under 0.1 are.
