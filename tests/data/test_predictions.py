import csv
import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hgcompile import UserError
from hgcompile.blueprint import parse_blueprint
from hgcompile.data import read_candidates, write_predictions
from hgcompile.data.predictions import refuse_to_replace_data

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
    assert sorted(path.name for path in tmp_path.iterdir()) == [".hgcompile", "out.csv"]


PAIRS = """
nodes: [user, item, shop]
edges: {buys: [user, item], sells: [shop, item]}
data: {types: {buys: {ends: [who, what], features: {n: number}}, sells: {ends: [shop, item]}}}
task: {predict: link, target: buys, split: {valid: 0, test: 0}}
"""


@pytest.fixture
def pairs(load, write):
    files = {"buys.csv": "who,what,n\n1,2,1\n2,1,2\n=u,x,3\nv,y,1\n", "sells.csv": "shop,item\n"}
    data, blueprint = load(PAIRS, files), parse_blueprint(PAIRS)
    return lambda text: read_candidates(write({"c.csv": text}) / "c.csv", blueprint, data)


@pytest.mark.parametrize("header", ["what,user", "Item ID,user_id", "item,buyer", "thing,who"])
def test_one_name_is_enough_to_place_a_column(pairs, header):
    assert pairs(f"{header}\n2,1\nx,'=u\n").index.tolist() == [[0, 2], [0, 2]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\nx,v\ny,=u\n", "'a' holds 'item' ids where 'user' ids belong"),
        ("shop_id,b\n1,2\n", "'shop_id' holds 'shop' ids where 'user' ids belong"),
        ("what,n\n1,2\n", "give a column for each"),
        ("row,who,thing\n1,2,1\n", "unclear which of"),
        ("1,99\n2,1\n", "the first line holds ids"),
    ],
)
def test_columns_are_not_taken_for_another_slot(pairs, text, message):
    with pytest.raises(UserError, match=message):
        pairs(text)


def test_a_new_id_is_reported(pairs, caplog):
    assert pairs("who,what\n1,2\n1,2.0\n").known.tolist() == [True, False]
    assert "c.csv:3: what '2.0' is no 'item' of the data" in caplog.text


def test_the_name_gives_the_format(tmp_path):
    table = pa.table({"id": ["007"], "score": [0.5]})
    for name in ("a.parquet", "a.tsv.gz"):
        write_predictions(tmp_path / name, table)
    assert pq.read_table(tmp_path / "a.parquet") == table
    assert gzip.decompress((tmp_path / "a.tsv.gz").read_bytes()) == b'"id"\t"score"\n"007"\t0.5\n'
    with pytest.raises(UserError, match="spreadsheets are not written"):
        write_predictions(tmp_path / "a.xlsx", table)


def test_predictions_replace_no_data(write):
    folder, blueprint = write({**FILES, "old.csv": ""}), parse_blueprint(BLUEPRINT)
    refuse_to_replace_data(folder / "old.csv", blueprint, folder)
    for path in (folder, folder / "buys.csv"):
        with pytest.raises(UserError, match="would overwrite the data"):
            refuse_to_replace_data(folder / "buys.csv", blueprint, path)
