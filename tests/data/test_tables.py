import gzip
import json
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hgcompile import UserError

SHOP = """
nodes: [user, item]
edges: {buys: [user, item]}
data:
  types:
    user: {from: users, key: id, features: {age: number}}
    buys: {from: buys, ends: [user, item], features: {n: number}}
"""
USERS = "id,age\n007,10\n7,20\nNA,\n9007199254740993,30\n"
BUYS = "user,item,n\n7,x,1\n007,y,2\nNA,x,3\n"
FILES = {"users.csv": USERS, "buys.csv": BUYS}
Z = 1.5**0.5


def assert_is_the_shop(data):
    assert data.ids["user"].to_pylist() == ["007", "7", "NA", "9007199254740993"]
    assert data.ids["item"].to_pylist() == ["x", "y"]
    assert data.edges["buys"].tolist() == [[1, 0, 2], [0, 1, 0]]
    np.testing.assert_allclose(data.features["user"], [[-Z, 0], [0, 0], [0, 1], [Z, 0]], rtol=1e-6)
    np.testing.assert_allclose(data.features["buys"], [[-Z], [0], [Z]], rtol=1e-6)


SPELLINGS = {
    "clean": lambda text: text,
    "semicolons": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "BOM and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 2),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n  \n,\n"),
    "title": lambda text: "Export, March\n\n" + text,
    "capitals": lambda text: text.replace("id,age", "Id, AGE "),
    "padding": lambda text: text.replace(",", " , "),
    "no last newline": str.rstrip,
    "quoted": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "database nulls": lambda text: text.replace("NA,\n", "NA,\\N\n"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_give_the_clean_result(load, spelling):
    assert_is_the_shop(
        load(SHOP, {name: SPELLINGS[spelling](text) for name, text in FILES.items()})
    )


def test_padding_is_found_in_any_block(load, monkeypatch):
    monkeypatch.setattr("hgcompile.data.tables.columns.BLOCK", 2)
    assert_is_the_shop(load(SHOP, {**FILES, "buys.csv": BUYS.replace("NA,x", "NA,x\u00a0")}))


def test_a_thread_that_outlives_the_main_one_can_load(write):
    script = """
import threading
from pathlib import Path
from hgcompile.blueprint import load_blueprint
from hgcompile.data import load_dataset

def load():
    print(load_dataset(load_blueprint(Path("shop.yaml")), path=Path()).edges["buys"].shape)

load()
threading.Thread(target=lambda: (threading.main_thread().join(), load())).start()
"""
    folder = write({**FILES, "shop.yaml": SHOP})
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout.splitlines() == ["(2, 3)"] * 2, done.stderr


def test_gzip_and_a_pattern_in_the_name(load):
    files = {"u[1].csv.gz": gzip.compress(USERS.encode()), "u1.csv": "id\n", "buys.csv": BUYS}
    assert_is_the_shop(load(SHOP.replace("from: users", 'from: "u[1].csv"'), files))


def test_parquet_sqlite_and_frames(load, tmp_path):
    users = {"id": ["007", "7", "NA", "9007199254740993"], "age": [10, 20, None, 30]}
    buys = {"user": ["7", "007", "NA"], "item": ["x", "y", "x"], "n": [1, 2, 3]}
    frames = {"user": pd.DataFrame(users).set_index("id"), "buys": pd.DataFrame(buys)}
    assert_is_the_shop(load(SHOP, path=None, frames=frames))
    with closing(sqlite3.connect(tmp_path / "shop #1.db")) as connection:
        for name, columns in {"users": users, "buys": buys}.items():
            pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
            pd.DataFrame(columns).to_sql(name, connection)
    assert_is_the_shop(load(SHOP))
    assert_is_the_shop(load(SHOP, path=tmp_path / "shop #1.db"))


def test_whole_floats_in_a_frame_are_the_same_ids(load):
    buys = pd.DataFrame({"user": [2, None, 1], "item": "x", "n": 1})
    data = load(SHOP, frames={"users": {"id": [1, 2], "age": [1, 2]}, "buys": buys})
    assert data.edges["buys"][0].tolist() == [1, 0]
    assert "buys: skipped 1 row with an empty end" in data.notes


def test_a_header_alone_is_an_empty_type(load):
    data = load(SHOP, {"users.csv": "id,age\n", "buys.csv": "user,item,n"})
    assert data.edges["buys"].shape == (2, 0)
    assert data.features["user"].shape == (0, 1)


def test_dropping_a_dangling_row_drops_its_features_and_new_nodes(load):
    files = {**FILES, "buys.csv": "user,item,n\n7,x,1\n8,y,100\nNA,x,3\n"}
    with pytest.raises(UserError, match=r"buys.csv:3: user '8' is no 'user'.*dangling: drop"):
        load(SHOP, files)
    data = load(SHOP + "  dangling: drop", files)
    assert data.features["buys"].tolist() == [[-1], [1]]
    assert data.ids["item"].to_pylist() == ["x"]


@pytest.mark.parametrize(
    ("users", "message"),
    [
        ("id,age\na,1\n\nb,2\na,3\n", r"users.csv:5: id 'a' is also the id at .*users.csv:2"),
        ('id,age\n"a\nb",1\nc\n', r"users.csv:4: this row has 1 of the header's 2"),
        ("id,age\na,1,2\n", r"users.csv:2: this row has 3"),
        ('id,age\na,1\n"b,2\nc,3\n', r"users.csv:3: this row has unpaired quotes"),
        ("Title\nid,age\na,NaN\n", r"users.csv:3: age 'NaN' is not a number"),
        ("id,age\na,1\nb,ten\n", r"users.csv:3: age 'ten' is not a number"),
        ("id;age\na;1,5\n", r'users.csv:2: age \'1,5\' .*decimal: ","'),
        ("id,age\n,1\n", r"users.csv:2: id is missing"),
        ("id,ages\n", r"users.csv:1: there is no column 'age'; did you mean 'ages'"),
        ("id,age,age\n", r"2 columns are called 'age'"),
        ("id,age\na,1\nid,age\n", r"users.csv:3: .*repeats the header"),
        ("", r"users.csv: there is no header"),
        ("id,age\né,1\n".encode("cp1252"), r"users.csv: the text is not utf-8.*data.encoding"),
    ],
)
def test_mistakes_name_file_line_and_value(load, users, message):
    with pytest.raises(UserError, match=message):
        load(SHOP, {"users.csv": users, "buys.csv": "user,item,n"})


def test_declared_widths_are_checked(load):
    with pytest.raises(UserError, match=r"blueprint.yaml:2:.*'user' 2 features, not 5"):
        load(SHOP.replace("nodes: [user, item]", "nodes: {user: {features: 5}, item: }"), FILES)


def test_composite_keys_foreign_keys_and_hyperedges(load):
    blueprint = """
nodes: [team, league, player]
edges: {in: [team, league], trade: [team, team, player]}
data:
  types:
    team: {from: teams.csv, key: [year, code]}
    in: {from: teams.csv, ends: [[year, code], league]}
    trade: {from: trades.csv, ends: [[year, old], [year, new], who]}
"""
    teams, trades = "year,code,league\n1,11,NA\n11,1,\n1,B,NA\n", "year,old,new,who\n1,B,11,p\n"
    data = load(blueprint, {"teams.csv": teams, "trades.csv": trades})
    assert data.ids["team"][1].as_py() == {"year": "11", "code": "1"}
    assert data.edges["in"].tolist() == [[0, 2], [0, 0]]
    assert data.edges["trade"].tolist() == [[2], [0], [0]]


@pytest.fixture
def encoded(load):
    """One column's features, fitted on `first` and, through JSON, applied to `then`."""

    def encoded(kind, first, then=None, keys=""):
        blueprint = (
            f"nodes: [n]\ndata: {{{keys} types: {{n: {{key: id, features: {{x: {kind}}}}}}}}}"
        )
        data = load(blueprint, frames={"n": {"id": range(len(first)), "x": first}})
        if then is not None:
            fitted = json.loads(json.dumps(data.fitted, allow_nan=False))
            data = load(blueprint, frames={"n": {"id": range(len(then)), "x": then}}, fitted=fitted)
        return data.features["n"]

    return encoded


def test_unseen_categories_items_and_words_give_zeros(encoded):
    assert encoded("category", ["b", "a"], ["a", "new", None]).tolist() == [[1, 0], [0, 0], [0, 0]]
    assert encoded('{split: "|"}', ["a | b", "c"], ["c|new|a|a", ""]).tolist() == [
        [1, 0, 1],
        [0] * 3,
    ]
    words = encoded("text", ["Red hat", "red shoe!"], ["HAT, shoe", "new", None])
    np.testing.assert_allclose(words, [[0.5**0.5, 0, 0.5**0.5], [0] * 3, [0] * 3], rtol=1e-6)


def test_categories_that_look_the_same_are_one(encoded):
    assert encoded("category", ["caf\xe9 a", "cafe\u0301\xa0a"]).tolist() == [[1], [1]]


def test_a_folder_with_spaces_and_other_scripts(load, write, tmp_path):
    (tmp_path / "my 数据").mkdir()
    write({f"my 数据/{name}": text for name, text in FILES.items()})
    assert_is_the_shop(load(SHOP, path=tmp_path / "my 数据"))


def test_wide_encodings_are_sparse(encoded):
    assert encoded("category", [f"c{i}" for i in range(500)]).nnz == 500


def test_vectors_pass_through(encoded):
    assert encoded("number", [[1.5, 2.0], None]).tolist() == [[1.5, 2], [0, 0]]
    assert encoded("vector", ["[1.5, 2]", "3 4"]).tolist() == [[1.5, 2], [3, 4]]
    with pytest.raises(UserError, match=r"row 2: .* does not hold 2 numbers"):
        encoded("vector", [[1, 2], [3]])


def test_decimal_commas_and_missing_words(encoded):
    keys = 'decimal: ",", missing: [NA],'
    assert encoded("number", ["0,5", "2,5", "NA"], keys=keys).tolist() == [[-1, 0], [1, 0], [0, 1]]
    with pytest.raises(UserError, match=r"'1\.234' is not a number"):
        encoded("number", ["1.234"], keys=keys)


def test_dates_in_any_unambiguous_spelling(encoded):
    clean = encoded("date", ["2024-02-01", "2024-03-05", "2023-12-31"])
    assert clean.shape == (3, 5)
    assert clean[:, 0].argsort().tolist() == [2, 0, 1]
    spelt = ["1 Feb 2024", "2024-03-05T02:00:00+02:00", "2023/12/31"]
    np.testing.assert_array_equal(encoded("date", spelt), clean)
    ambiguous = ["01/02/2024", "05/03/2024", "31/12/2023"]
    np.testing.assert_array_equal(
        encoded("date", ambiguous, keys='date_format: "%d/%m/%Y",'), clean
    )
    with pytest.raises(UserError, match=r"row 1: x '01/02/2024' is not a date.*date_format"):
        encoded("date", ambiguous)


def test_formula_one_is_split_by_its_races_dates(load_example):
    data = load_example("f1", "relational/f1")
    times, part = data.times["result"], data.target.part
    assert len(part) == 25_840
    assert times[part == 0].max() < times[part == 1].min() < times[part == 2].min()


def test_chinook_keeps_albums_whole(load_example):
    data = load_example("chinook", "relational/chinook/Chinook_Sqlite.sqlite")
    track, album = data.edges["on_album"]
    assert len(set(zip(album, data.target.part[track], strict=True))) == 347
