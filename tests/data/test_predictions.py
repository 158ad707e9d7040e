import csv

import pyarrow as pa
import pytest

from hgcompile import UserError
from hgcompile.compiler.blueprint import parse_blueprint
from hgcompile.data import read_candidates, write_predictions

BLUEPRINT = """
nodes: [user, item]
edges: {buys: [user, item]}
data:
  types:
    item: {key: [shelf, code]}
    buys: {ends: [who, [shelf, code]], features: {how: category}}
task: {predict: link, target: buys, split: {valid: 0, test: 0}}
"""
FILES = {
    "item.csv": "shelf,code\nA,1\nA,2\n",
    "buys.csv": "who,shelf,code,how\n007,A,1,web\n7,A,2,web\n",
}


@pytest.fixture
def candidates(load, write):
    data, blueprint = load(BLUEPRINT, FILES), parse_blueprint(BLUEPRINT)
    return lambda text: read_candidates(write({"c.csv": text}) / "c.csv", blueprint, data)


@pytest.mark.parametrize(
    "text",
    ["u,s,c\n7,A,1\nnew,A,2\n", "code;shelf;who\n1;A;7\n2;A;new\n", "u,i\n7,A|1\n\nnew,A|2\n"],
)
def test_candidates_by_position_or_name(candidates, text):
    found = candidates(text)
    assert found.index.tolist() == [[1, 2], [0, 1]]
    assert found.known.tolist() == [True, False]
    assert found.dataset.ids["user"].to_pylist() == ["007", "7", "new"]
    assert found.features.tolist() == [[0], [0]]


def test_candidates_bring_edge_features(candidates):
    assert candidates("who,shelf,code,how\n7,A,1,web\n").features.tolist() == [[1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u,s,c\n7,A,1\n7,B,1\n", "c.csv:3: s 'B', c '1' is no 'item'"),
        ("7,A,1\n007,A,2\n", "the first line holds ids"),
        ("u\n7\n", "give a column for each"),
    ],
)
def test_bad_candidates(candidates, text, message):
    with pytest.raises(UserError, match=message):
        candidates(text)


def test_ids_come_back_as_typed_and_formulas_stay_text(tmp_path):
    ids = ["007", "NA", "9007199254740993", "-5", 'a,"b"', "=1+1", "@x", "-1+2", "'=x"]
    table = pa.table({"id": ids, "=key": [{"a": "+x", "b": "y"}] * 9, "labels": [["u", "v"]] * 9})
    write_predictions(tmp_path / "out.csv", table)
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", "'=key", "labels"]
    assert [row[0] for row in rows] == [*ids[:5], "'=1+1", "'@x", "'-1+2", "''=x"]
    assert rows[0][1:] == ["'+x|y", "u|v"]
    assert [path.name for path in tmp_path.iterdir()] == ["out.csv"]
