import numpy as np
import pytest

from hgcompile import UserError
from hgcompile.data import TEST, TRAIN, UNUSED, VALID

NODES = """
nodes: [n]
data: {types: {n: {key: id, time: t, features: {x: number, c: category}}}}
task: {predict: class, target: n, column: y, split: %s}
"""
LINKS = """
nodes: [n, m]
edges: {e: %s}
data: {types: {e: {ends: [a, b], time: t, features: {x: number}}}}
task: {predict: link, target: e, split: %s}
"""
UNTIMED = NODES.replace("time: t, ", "")
SYMMETRIC = "{nodes: [n, n], symmetric: true}"


def nodes(size=100):
    i = np.arange(size)
    return {"id": i, "t": i // 2, "x": i * 1.0, "c": i % 7, "y": i % 3, "g": i % 20}


def links(size=400):
    a, b = np.random.default_rng(0).integers(0, 15, (2, size))
    return {"a": a, "b": b, "t": np.arange(size), "x": np.arange(size) * 1.0}


def test_fractions_and_seeds(load):
    one, again, other = (load(UNTIMED % "{}", frames={"n": nodes()}, seed=s) for s in (0, 0, 1))
    assert np.bincount(one.target.part).tolist() == [70, 10, 20]
    assert (one.target.part == again.target.part).all()
    assert (one.target.part != other.target.part).any()


def test_three_rows_fill_three_parts(load):
    assert sorted(load(UNTIMED % "{}", frames={"n": nodes(3)}).target.part) == [TRAIN, VALID, TEST]
    with pytest.raises(UserError, match="the split leaves 1 node to train and 0"):
        load(NODES % "{}", frames={"n": nodes(1)})


def test_folds_test_each_unit_once(load):
    tests = [
        load(NODES % "{folds: 4}", frames={"n": nodes()}, fold=k).target.part == TEST
        for k in range(4)
    ]
    assert (np.sum(tests, axis=0) == 1).all()
    assert np.sum(tests, axis=1).tolist() == [25] * 4


def test_groups_stay_whole(load):
    part = load(NODES % "{group: g}", frames={"n": nodes()}).target.part
    assert (part.reshape(5, 20) == part[:20]).all()
    assert np.bincount(part).tolist() == [70, 10, 20]


@pytest.mark.parametrize("split", ["{}", "{group: g}", "{folds: 3}", "{by: time}"])
def test_test_rows_shape_nothing(load, split):
    before, changed = load(NODES % split, frames={"n": nodes()}), nodes()
    test = before.target.part == TEST
    for column in "xcy":
        changed[column] = np.where(test, -99, changed[column])
    after = load(NODES % split, frames={"n": changed})
    assert after.fitted == before.fitted
    assert (after.target.part == before.target.part).all()
    assert (after.features["n"][~test] == before.features["n"][~test]).all()
    assert (after.target.labels == np.where(test, -1, before.target.labels)).all()


def test_newer_data_needs_no_labels(load):
    first, newer = load(NODES % "{}", frames={"n": nodes()}), nodes(120)
    del newer["y"]
    later = load(NODES % "{}", frames={"n": newer}, fitted=first.fitted)
    assert (later.target.part == UNUSED).all()
    assert later.target.classes == ("0", "1", "2")
    assert (later.features["n"][:100] == first.features["n"]).all()


@pytest.mark.parametrize("split", ["{}", "{group: x}", "{folds: 3}", "{by: time}"])
def test_copies_of_a_link_share_a_part(load, split):
    data, parts = load(LINKS % (SYMMETRIC, split), frames={"e": links(100)}), {}
    rows = list(map(tuple, data.edges["e"].T))
    assert set(rows) == {row[::-1] for row in rows}
    for row, part in zip(rows, data.target.part, strict=True):
        parts.setdefault(frozenset(row), set()).add(part)
    assert {len(found - {UNUSED}) for found in parts.values()} == {1}
    assert set(data.target.part) >= {TRAIN, VALID, TEST}


def test_swapped_ids_of_two_types_are_different_links(load):
    frame = {"a": [1, 2, 1, 3], "b": [2, 1, 2, 3], "t": range(4), "x": [0] * 4}
    text = LINKS.replace("time: t, ", "") % ("[n, m]", "{}")
    assert load(text, frames={"e": frame}).target.group.tolist() == [0, 1, 0, 2]


def test_a_row_after_the_time_cut_changes_nothing_earlier(load):
    rows = {column: values[::-1].copy() for column, values in links().items()}
    before = load(LINKS % ("[n, m]", "{by: time}"), frames={"e": rows})
    rows["a"][0], rows["x"][0], rows["t"][0] = -1, 1e6, 410
    after = load(LINKS % ("[n, m]", "{by: time}"), frames={"e": rows})
    assert after.fitted == before.fitted
    assert (after.edges["e"][:, 1:] == before.edges["e"][:, 1:]).all()
    assert (after.target.part[1:] == before.target.part[1:]).all()
    assert (after.ids["n"][-1].as_py(), after.period["n"][-1]) == ("-1", TEST)


def test_files_of_links_hold_out_every_copy(load):
    train = "a,b,t,x\n" + "".join(f"{i},{i + 1},0,0\n" for i in range(11))
    files = {"train.csv": train, "test.csv": "a,b,t,x\n1,0,0,0\n"}
    data = load(LINKS % (SYMMETRIC, "{files: {train: train.csv, test: test.csv}}"), files)
    assert np.bincount(data.target.part).tolist() == [18, 2, 2]
    assert data.target.part[0] == TEST


def test_files_may_list_the_ids_and_labels_of_a_table(load):
    blueprint = """
nodes: [n]
data: {types: {n: {from: all.csv, key: id}}}
task: {predict: multilabel, target: n, column: y, split: {files: {train: a, valid: b, test: c}}}
"""
    files = {"all.csv": "id\np\nq\nr\ns\n", "a.csv": "id,y\ns,u|v\n", "b.csv": "y,id\nv,p\n"}
    target = load(blueprint, {**files, "c.csv": "id,y\nq,u|new\n"}).target
    assert target.part.tolist() == [VALID, TEST, UNUSED, TRAIN]
    assert target.labels.tolist() == [[0, 1], [1, 0], [0, 0], [1, 1]]


def test_years_are_not_compared_with_dates(load):
    blueprint = "nodes: [n, m]\ndata: {types: {n: {key: id, time: t}, m: {key: id, time: t}}}"
    frames = {"n": {"id": [1], "t": [1971]}, "m": {"id": [1], "t": ["1971-01-01"]}}
    with pytest.raises(UserError, match=r"date_format: .%Y"):
        load(blueprint, frames=frames)
    times = load(blueprint.replace("{types", '{date_format: "%Y", types'), frames=frames).times
    assert times["n"] == times["m"] == 365 * 86_400
