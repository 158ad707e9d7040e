"""What a run of format 1 stored lines up with what the readers give, once it is converted."""

import uuid
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from hgcompile.blueprint import parse_blueprint
from hgcompile.data import load_dataset
from hgcompile.data.drift import differences, profile_from
from hgcompile.training.runs.stored_values import converted

NODES = "nodes: [n]\ndata: {types: {n: {%s}}}\n"
UUIDS = [uuid.UUID(int=2**127 + 10), uuid.UUID(int=11)]
HEX = [one.hex for one in UUIDS]


def opened(text, frame, ids=(), **fitted):
    tables = {"n": pa.table({"id": ids, "embedding": range(len(ids))})} if ids else {}
    blueprint, fitted, tables = converted(parse_blueprint(text), {"version": 1, **fitted}, tables)
    return load_dataset(blueprint, frames={"n": frame}, fitted=fitted), tables.get("n")


@pytest.mark.parametrize(
    ("cells", "stored"),
    [
        (UUIDS, HEX),
        (HEX, HEX),
        ([Decimal("7.00"), Decimal("0.00")], ["7.00", "0.00"]),
        ([Decimal("7.00000000"), Decimal("0E-8")], ["7.00000000", "0E-8"]),
        ([Decimal("7.50"), Decimal("8.00")], ["7.50", "8.00"]),
        (["7.0", "8.0"], ["7.0", "8.0"]),
        (["7.0", "7"], ["7.0", "7"]),
    ],
)
@pytest.mark.parametrize("is_composite", [False, True])
def test_each_node_finds_its_embedding(cells, stored, is_composite):
    if is_composite:  # Beside text that looks like a decimal.
        stored = [{"id": text, "part": "1.0"} for text in stored]
    text = NODES % ("key: [id, part]" if is_composite else "key: id")
    data, table = opened(text, {"id": cells, "part": ["1.0"] * 2}, stored)
    known = table["id"].to_pylist()
    found = [table["embedding"][known.index(one)].as_py() for one in data.ids["n"].to_pylist()]
    assert found == [0, 1]
    ids = {"n": table["id"].combine_chunks()}
    assert not list(differences(profile_from(data, ids), ids, data))


@pytest.mark.parametrize(
    ("kind", "cells", "values"),
    [
        ("{split: '|'}", ["['a']", "['b']"], ["['a']", "['b']"]),
        ("{split: ','}", ["{a,c}", "{b,c}"], ["{a", "{b"]),
        ("{split: ','}", ["('a', 'c')", "('c', 'b')"], ["('a'", "'b')"]),
        ("{split: '|'}", ["(no genre)", "Rock (live)"], ["(no genre)", "Rock (live)"]),
        ("category", ["[a]", "[b]"], ["[a]", "[b]"]),
        ("category", UUIDS, HEX),
    ],
)
def test_each_value_keeps_its_column(kind, cells, values):
    text, encoders = NODES % f"key: id, features: {{c: {kind}}}", {"n": {"c": {"values": values}}}
    data, _ = opened(text, {"id": [1, 2], "c": cells}, encoders=encoders)
    assert data.features["n"].tolist() == [[1, 0], [0, 1]]


def test_labels_keep_their_outputs():
    text = NODES % "key: id" + "task: {predict: multilabel, target: n, column: y}"
    frame = {"id": range(20), "y": ["['b']", "['a']"] * 10}
    data, _ = opened(text, frame, separator="|", classes=["['a']", "['a', 'b']", "['b']"])
    assert data.target.labels[:2].tolist() == [[0, 0, 1], [1, 0, 0]]
    frame["y"] = [2, 1] * 10
    data, _ = opened(text.replace("multilabel", "class"), frame, classes=["1.0", "2.0"])
    assert data.target.labels[:2].tolist() == [1, 0]


@pytest.mark.parametrize("first", [20231231, 1_703_980_800_000])
def test_a_date_that_was_read_as_a_number_is_scaled_as_it_was(first):
    state = {"periods": [], "mean": first + 4439, "scale": 4439, "gaps": False}
    frame = {"id": [1, 2], "d": [first, first + 8878]}
    data, _ = opened(NODES % "key: id, features: {d: date}", frame, encoders={"n": {"d": state}})
    assert data.features["n"].tolist() == [[-1], [1]]


def test_cuts_among_packed_dates_fall_on_the_same_days():
    text = NODES % "key: id, time: d" + "task: {predict: number, target: n, column: y, "
    frame = {"id": range(4), "y": range(4), "d": [20231230, 20231231, 20240101, 20240102]}
    data, _ = opened(text + "split: {by: time}}", frame, dates=False, cuts=[20231231, 20240101])
    assert data.target.part.tolist() == [0, 0, 1, 2]
    assert data.fitted["cuts"][1] == datetime(2024, 1, 1, tzinfo=UTC).timestamp()


def test_a_later_version_is_left_alone():
    fitted, ids = (
        {"version": 2, "separator": "|", "classes": ["['a']"]},
        {"n": pa.table([HEX], ["id"])},
    )
    blueprint = parse_blueprint("nodes: [n]")
    assert converted(blueprint, fitted, ids) == (blueprint, fitted, ids)
