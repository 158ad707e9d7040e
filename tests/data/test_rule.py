"""From when each row and each label is known."""

import numpy as np
import pyarrow as pa
import pytest

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.data import TEST, TRAIN, VALID, read_candidates
from hgcompile.data.cache import load_cached

DAY, HOUR = 86_400, 3_600
ORDERS = """
nodes: [order, customer]
edges: {by: [order, customer], refund: [order]}
data:
  types:
    order: {key: id, time: t}
    by: {from: order, ends: [id, customer]}
    refund: {ends: [order], time: t%s}
task: {predict: class, target: order, column: y%s}
"""
EVENTS = """
nodes: [user]
edges: {buy: [user], ship: [user]}
data: {types: {buy: {ends: [user], time: t}, ship: {ends: [user], time: t%s}}}
task:
  predict: number
  target: user
  forecast: {of: buy, value: "count(*)", within: 1 day%s}
  split: {valid: 1970-01-11, test: 1970-01-16}
"""
PAYMENTS = """
nodes: [user, shop, device]
edges: {pay: [user, shop], on: [user, device]}
data:
  types:
    pay: {ends: [user, shop], time: t}
    on: {from: pay, ends: [user, device], time: t}
task: {predict: class, column: y, target: pay%s}
"""


def days(numbers, clock=""):
    return [f"{np.datetime64(int(n), 'D')}{clock}" for n in numbers]


def orders(times, refunded):
    order = {"id": range(20), "t": times, "customer": np.arange(20) % 3, "y": np.arange(20) % 2}
    return {"order": order, "refund": {"order": range(20), "t": refunded}}


def events(bought, shipped):
    return {n: {"user": ["u"] * len(t), "t": t} for n, t in (("buy", bought), ("ship", shipped))}


def payments(**columns):
    i = np.arange(40)
    pay = {"user": i % 4, "shop": i % 3, "device": i % 5, "t": days(i // 2), "y": i % 2}
    return {"pay": pay | columns}


def just_after(times):
    return np.nextafter(np.asarray(times, float), np.inf).tolist()


def test_a_tie_is_hidden_unless_it_is_trusted(load):
    frames = orders(range(20), range(20))
    data = load(ORDERS % ("", ""), frames=frames)
    assert data.seen.keys() == data.times.keys()
    for name in ("order", "by", "refund"):
        assert data.seen[name].tolist() == just_after(range(20))
    assert data.target.own["by"].tolist() == [*range(20)]
    assert (data.target.own.keys(), data.target.own_slots) == ({"by"}, {"by": 0})

    data = load(ORDERS % ("", ", trusted: [refund]"), frames=frames)
    assert data.seen["refund"].tolist() == data.seen["order"].tolist() == [*range(20)]
    data = load(ORDERS % ("", ", trusted: [order]"), frames=frames)
    assert data.seen["by"].tolist() == [*range(20)] != data.seen["refund"].tolist()
    assert not data.target.own


@pytest.mark.parametrize("task", ["class, column: y", "link"])
def test_the_target_is_never_seen_at_its_own_time(load, task):
    text = PAYMENTS.replace("class, column: y", task) % ", trusted: [pay, on]"
    data = load(text, frames=payments(t=range(40), user=range(40)))
    assert data.seen["pay"].tolist() == just_after(range(40))
    assert data.seen["on"].tolist() == (just_after(range(40)) if task == "link" else [*range(40)])


def test_an_example_owns_the_edges_of_its_row_that_exist_by_then(load):
    text = PAYMENTS.replace("device], time: t", "device], time: used, where: user > 0") % ""
    used = np.arange(40) + (np.arange(40) == 5)
    device = [None if i == 7 else i % 5 for i in range(40)]
    data = load(text, frames=payments(t=range(40), used=used, device=device))
    assert data.target.own["on"].tolist() == [
        -1 if i == 5 else i for i in range(40) if i % 4 and i != 7
    ]
    assert not data.target.own_slots


@pytest.mark.parametrize(
    ("cells", "keys", "seconds"),
    [
        (days(range(1, 21)), "", DAY),
        (days(range(1, 21), " 00:00:00"), "", DAY),
        (days(range(1, 21), "T00:00:00Z"), "", DAY),
        (pa.array(range(1, 21), pa.int32()).cast(pa.date32()), "", DAY),
        (pa.array(np.arange(1, 21) * DAY, pa.timestamp("s")), "", DAY),
        (range(25_570, 25_590), ", time_unit: excel", DAY),
        ([f"{d}.1.1970" for d in range(2, 22)], ', date_format: "%d.%m.%Y"', DAY),
        (days(range(1, 21)), ', time_zone: "-08:00"', DAY + 8 * HOUR),
    ],
)
def test_a_date_is_seen_from_the_end_of_its_day(load, cells, keys, seconds):
    text = (ORDERS % (keys, "")).replace("id, time: t", "id, time: t, time_zone: UTC")
    data = load(text, frames=orders(days(range(20), " 10:00"), cells))
    assert (data.seen["refund"] == np.arange(1, 21) * DAY + seconds).all()


def test_one_column_may_mix_dates_and_timestamps(load):
    clocks = ["", " 00:00", " 06:00", " 12:00"] * 5
    cells = [day + clock for day, clock in zip(days(range(20)), clocks, strict=True)]
    data = load(ORDERS % ("", ""), frames=orders(cells, cells))
    assert data.target.times[:4].tolist() == [0, DAY, 2 * DAY + 6 * HOUR, 3 * DAY + 12 * HOUR]
    assert data.seen["order"][:4].tolist() == [DAY, *just_after(data.target.times[1:4])]


def test_a_year_is_seen_from_its_end(load):
    data = load(
        ORDERS % (', date_format: "%Y"', ""), frames=orders(days([0, *range(19)]), [1970] * 20)
    )
    assert set(data.seen["refund"]) == {365 * DAY}


def test_a_zone_follows_its_summer_time_and_spares_cells_that_have_one(load):
    cells = [
        "2024-01-10 12:00",
        "2024-07-10 12:00",
        "2024-07-10 12:00Z",
        "2024-07-10 12:00 PST",
    ] * 5
    frames = orders([f"2024-01-0{1 + i % 9} 09:00Z" for i in range(20)], cells)
    data = load(ORDERS % (", time_zone: Europe/Berlin", ""), frames=frames)
    assert (data.times["refund"][:4] % DAY / HOUR).tolist() == [11, 10, 12, 20]
    derived = ', columns: {t: "t + interval 1 hour"}, time_zone: Europe/Berlin'
    frames["refund"]["t"] = ["2024-07-10 12:00Z"] * 20
    assert load(ORDERS % (derived, ""), frames=frames).times["refund"][0] % DAY == 13 * HOUR


def test_cuts_and_candidates_are_in_the_zone_of_the_data(load, tmp_path):
    text = (EVENTS % ("", "")).replace("data: {", 'data: {time_zone: "+02:00", ')
    data = load(text, frames=events(days(range(20), " 01:00"), days(range(20), " 05:00")))
    assert data.target.times[data.target.part == VALID].min() == 10 * DAY - 2 * HOUR
    blueprint = load_blueprint(tmp_path / "blueprint.yaml")
    asked = {"user": ["u", "u"], "time": ["1970-01-05", "1970-01-05 03:00Z"]}
    times = read_candidates(asked, blueprint, data).times
    assert times.tolist() == [4 * DAY - 2 * HOUR, 4 * DAY + 3 * HOUR]
    assert read_candidates({"user": ["u"]}, blueprint, data, "1970-01-05").times[0] == times[0]


def test_where_all_times_are_dates_a_forecast_is_made_at_the_end_of_a_day(load):
    data = load(EVENTS % ("", ""), frames=events(days([0, 3, 3, *range(4, 20)]), days(range(20))))
    assert (data.seen["ship"] == data.times["ship"]).all()
    assert data.target.labels[:3].tolist() == [0, 0, 2]


@pytest.mark.parametrize("every", ["", ", every: 12 hours"])
def test_beside_timestamps_a_dated_row_is_in_no_label_that_it_could_be_read_from(load, every):
    bought = [0, 3, 3, *range(5, 20)]
    data = load(EVENTS % ("", every), frames=events(days(bought), days(range(20), " 09:00")))
    assert (data.seen["buy"] == data.times["buy"] + DAY).all()
    assert (data.seen["ship"] == data.times["ship"]).all()
    target = data.target
    for time, label, known in zip(target.times, target.labels, target.known, strict=True):
        day = np.ceil(time / DAY)  # The first that lies wholly after the example.
        assert label == bought.count(day)
        assert known >= (day + 1) * DAY


def test_a_row_that_a_trusted_edge_shows_is_in_no_label(load):
    task = "task: {predict: number, target: customer, trusted: [by], forecast: {of: order, value: "
    task += '"count(*)", within: 1 day}, split: {valid: 1970-01-11, test: 1970-01-16}}'
    frames = orders(days([*range(5), *range(6, 21)]), days(range(1, 21), " 10:00"))
    target = load((ORDERS % ("", "")).partition("task:")[0] + task, frames=frames).target
    assert [target.labels[target.times == day * DAY].sum() for day in (4, 5)] == [0, 1]


def test_a_node_with_no_table_is_asked_about_once_it_is_seen(load):
    frames = events(days(range(20)), days(range(20), " 09:00"))
    frames["buy"]["user"][5] = "new"
    data = load(EVENTS % ("", ", active: 9 days"), frames=frames)
    assert data.target.times[data.target.nodes == 1].min() == 6 * DAY


def test_an_edge_that_is_earlier_than_an_end_keeps_its_time_and_is_seen_later(load):
    text = PAYMENTS.replace("    pay:", "    shop: {key: id, time: opened}\n    pay:") % ""
    frames = payments(t=range(40)) | {"shop": {"id": range(3), "opened": [0, 0, 6]}}
    data = load(text, frames=frames)
    assert data.target.times.tolist() == [*range(40)]
    assert data.seen["pay"][[2, 5, 8]].tolist() == just_after([6, 6, 8])
    assert "2 rows of pay: earlier than their shop, and seen from its time" in data.notes
    task = (
        'task: {predict: number, target: user, forecast: {of: pay, value: "count(*)", within: 4}}'
    )
    target = load(text.partition("task:")[0] + task, frames=frames).target
    assert set(target.labels[target.part >= TRAIN]) == {1}


def test_labels_are_never_known_unless_the_blueprint_says_when(load):
    data = load(PAYMENTS % "", frames=payments())
    assert np.isinf(data.target.known).all() and data.target.late is None
    blueprint = parse_blueprint(PAYMENTS % "")
    assert blueprint.train.for_task(blueprint.task).feed == 0
    blueprint = parse_blueprint(PAYMENTS % ", known_after: 0 days")
    assert blueprint.train.for_task(blueprint.task).feed == 0.5


@pytest.mark.parametrize(
    ("keys", "wait"), [("0 days", 1), ("5 days", 6), ("settled", 4), ("before", 1)]
)
def test_a_label_is_known_after_its_span_or_at_its_column(load, keys, wait):
    day = np.arange(40) // 2
    frames = payments(settled=days(day + 3), before=days(day - 1))
    target = load(PAYMENTS % f", known_after: {keys}", frames=frames).target
    assert (target.known == (day + wait) * DAY).all()
    assert target.late.tolist() == ((day < 14) & (day + wait > 14)).tolist()


def test_a_trusted_label_is_still_hidden_at_its_own_time(load):
    target = load(PAYMENTS % ", known_after: 0, trusted: [pay]", frames=payments()).target
    assert target.known.tolist() == just_after(target.times)
    with pytest.raises(UserError, match="no training label is known"):
        load(PAYMENTS % ", known_after: 1 year", frames=payments())


@pytest.mark.parametrize("split", ["", ", split: {test: 0.5}"])
def test_timed_examples_are_split_by_time(load, split):
    part = load(PAYMENTS % split, frames=payments()).target.part
    assert (np.diff(part) >= 0).all() and set(part) == {TRAIN, VALID, TEST}


@pytest.mark.parametrize("split", ["", ", split: {folds: 2}"])
def test_in_newer_data_a_missing_time_is_yet_to_happen(load, split):
    first = load(ORDERS % ("", split), frames=orders(days(range(20)), days(range(20))))
    frames = orders([*days(range(19)), None], [None, *days(range(1, 20))])
    newer = load(ORDERS % ("", split), frames=frames, fitted=first.fitted)
    assert newer.seen["refund"][1:19].max() <= newer.target.times[-1] < newer.seen["refund"][0]
    assert not [note for note in newer.notes if "warning" in note]


@pytest.mark.parametrize("task", ["link", "class, column: y"])
def test_rows_that_are_stored_both_ways_share_a_part(load, task):
    text = "nodes: [p]\nedges: {e: [p, p]}\ndata: {types: {e: {ends: [s, t]}}}\n"
    text += f"task: {{target: e, predict: {task}}}"
    s, t = np.arange(100), (np.arange(100) * 7 + 1) % 101 + 100
    both = {"e": {"s": [*s, *t[:95]], "t": [*t, *s[:95]], "y": np.arange(195) % 2}}
    data = load(text, frames=both)
    assert (data.target.group[:95] == data.target.group[100:]).all()
    assert (data.target.part[:95] == data.target.part[100:]).all()
    assert (
        len(set(load(text, frames=both, preset={"trained_before_rule": True}).target.group)) == 195
    )
    few = {"e": {column: cells[:130] for column, cells in both["e"].items()}}
    first = load(text, frames=few)
    assert len(set(first.target.group)) == 130
    assert len(set(load(text, frames=both, fitted=first.fitted).target.group)) == 195


@pytest.mark.parametrize(
    ("predict", "cells"), [("number", [0, 1, None]), ("multilabel", ["no", "TRUE", None])]
)
def test_each_column_of_labels_has_its_own_gaps(load, predict, cells):
    text = "nodes: [n]\ndata: {types: {n: {key: id}}}\n"
    text += f"task: {{predict: {predict}, target: n, column: [a, b]}}"
    frames = {"n": {"id": range(27), "a": cells * 9, "b": sorted(cells * 3, key=cells.index) * 3}}
    target = load(text, frames=frames).target
    assert target.classes == ("a", "b")
    np.testing.assert_equal(target.labels[[1, 2, 6]], [[1, 0], [np.nan, 0], [0, np.nan]])
    assert np.flatnonzero(target.part < TRAIN).tolist() == [8, 17, 26]
    with pytest.raises(UserError, match="use `predict: multilabel`"):
        load(text.replace(predict, "class"), frames=frames)


def test_the_cache_keeps_what_the_rule_decided(write):
    rows = "".join(f"{i},{i},{i % 3},{i % 2}\n" for i in range(20))
    text = ORDERS % ("", ", known_after: 3")
    folder = write(
        {"b.yaml": text, "order.csv": f"id,t,customer,y\n{rows}", "refund.csv": "order,t\n0,4"}
    )
    blueprint = load_blueprint(folder / "b.yaml")
    plain, cached = (load_cached(blueprint, at, path=folder) for at in (None, folder / "cache"))
    np.testing.assert_equal(dict(cached.seen), dict(plain.seen))
    np.testing.assert_equal(vars(cached.target), vars(plain.target))
    assert cached.target.late.any() and cached.target.own
