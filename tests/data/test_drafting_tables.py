"""What `infer` makes of tables. Each draft must load, with the task that it proposes."""

import os
import sqlite3
from contextlib import closing
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint
from hgcompile.cli import main
from hgcompile.data.drafting import draft_from_path


def table(header, row, size=60, mark=","):
    rows = [header.split(","), *(map(str, row(i)) for i in range(size))]
    return "".join(mark.join(cells) + "\n" for cells in rows)


def day(number):
    return date(2020, 1, 1) + timedelta(number)


def types_of(blueprint):
    return {name: " ".join(kind.slots) for name, kind in blueprint.schema.types.items()}


CUSTOMERS = table("customer_id,age", lambda i: (i, 20 + i % 7), 20)


@pytest.mark.parametrize("own_id", ["", "payment_id,"])
@pytest.mark.parametrize(
    "written",
    [
        str,
        lambda when: when.strftime("%d/%m/%Y"),
        lambda when: when.strftime("%Y%m%d"),
        lambda when: (when - date(1970, 1, 1)).days * 86_400_000,
    ],
)
def test_an_event_log_is_a_timed_edge_type_with_a_forecast(draft, own_id, written):
    def row(i):
        return *[i][: len(own_id)], i * 7 % 20, written(day(i)), i % 9 / 2

    payments = table(f"{own_id}customer_id,date,amount", row, 200)
    blueprint, dataset = draft({"customers.csv": CUSTOMERS, "payments.csv": payments})
    assert types_of(blueprint) == {"customer": "customer", "payments": "customer"}
    assert dataset.times["payments"][:2].tolist() == [1577836800, 1577923200]
    assert blueprint.task.forecast.value == "sum(amount)"


def test_type_columns_give_a_type_for_each_value(draft):
    kinds = ("Drug", "Gene", "O'Neil's")
    nodes = table("id,kind", lambda i: (f"n{i}", kinds[i % 3]), 30, "\t")
    links = table(
        "source,metaedge,target",
        lambda i: (f"n{i % 10 * 3}", "binds" if i % 2 else "treats", f"n{i // 10 * 3 + 2 - i % 2}"),
        mark="\t",
    )
    blueprint, dataset = draft({"nodes.tsv": nodes, "edges.sif": links})
    edges = {name: slots for name, slots in types_of(blueprint).items() if " " in slots}
    assert edges == {"binds": "Drug Gene", "treats": "Drug O_Neil_s"}
    assert [index.shape[1] for index in dataset.edges.values()] == [30, 30]


def test_kinds_beside_the_ends_type_nodes_that_have_no_table(draft):
    def row(i):
        return f"u{i % 12}", "user", f"t{i // 2}", ("film", "book")[i % 2], ("saw", "read")[i % 2]

    blueprint, _ = draft({"kg.csv": table("x_id,x_type,y_id,y_type,relation", row)})
    assert {e.name: e.slots for e in blueprint.schema.edges} == {
        "read": ("user", "book"),
        "saw": ("user", "film"),
    }


@pytest.mark.parametrize(
    ("name", "header", "both_ways", "symmetric"),
    [
        ("links", "source,target", True, True),
        ("links", "source,target", False, False),
        ("friends", "source,target", False, True),
        ("links", "protein1,protein2", False, True),
    ],
)
def test_undirected_edges(draft, name, header, both_ways, symmetric):
    def row(i):
        pair = f"p{i // 2}", f"p{(i // 2 + 1 + (0 if both_ways else i % 2)) % 30}"
        return pair[::-1] if both_ways and i % 2 else pair

    blueprint, _ = draft({f"{name}.csv": table(header, row)})
    assert blueprint.schema.types[name].symmetric == symmetric
    assert len(blueprint.schema.nodes) == 1


def test_features_are_chosen_by_what_they_hold_and_by_when_they_are_known(draft):
    def person(i):
        return f"p{i}", 1950 + i, 1 + i % 28, 2021, f"c{i % 3}", f"N{i % 4}", 60 + i, "LR"[i % 2]

    header = "playerID,birthYear,birthDay,deathYear,deathCity,nameFirst,weight,bats"
    pay = table("yearID,playerID,salary", lambda i: (1980 + i // 10, f"p{i * 7 % 30}", i), 300)
    blueprint, dataset = draft({"People.csv": table(header, person, 30), "Salaries.csv": pay})
    assert list(blueprint.data.types["person"].features) == ["birthYear", "weight", "bats"]
    assert (dataset.times["salaries"][0], blueprint.task.forecast.within.amount) == (1980, 1)


def test_a_label_and_its_copy_are_no_features_and_float_ids_match(draft):
    def order(i):
        return i, f"{i % 6 + 1}.0", "ab"[i % 4 // 3], i % 4 // 3, i % 5

    shops = table("id", lambda i: [i + 1], 6)
    blueprint, dataset = draft({"order.csv": table("id,shop,y,late,n", order), "shop.csv": shops})
    assert (blueprint.task.column, list(blueprint.data.types["order"].features)) == ("y", ["n"])
    assert dataset.edges["order_shop"][1].tolist() == [i % 6 for i in range(60)]


def test_a_table_with_one_row_for_each_node_is_no_node_type(draft):
    users = table("id,t,y", lambda i: (i, 1_700_000_000_000 + i * 10**8, i % 2))
    events = table("u,k,t", lambda i: (i, f"k{i % 2}", 1_710_000_000 + i * 10**5))
    blueprint, dataset = draft({"user.csv": users, "ev.csv": events})
    assert types_of(blueprint) == {"k": "k", "user": "user", "ev": "user k"}
    assert (dataset.times["user"][0], blueprint.task.split.by) == (1.7e9, "time")


def test_links_that_another_table_repeats_are_not_proposed(draft):
    def pairs(shift, size):
        return table("user_id,item_id", lambda i: (i % 15, (i // 15 + shift) % 20), size)

    files = {
        "orders.csv": pairs(0, 150),
        "shipments.csv": pairs(0, 140),
        "views.csv": pairs(12, 90),
    }
    assert draft(files)[0].task.target == "views"


def test_files_in_parts_with_stray_quotes_or_with_no_header(draft, tmp_path):
    (tmp_path / "likes.parquet").mkdir()
    for part in range(2):
        rows = pa.table({"user": [f"u{i % 12}" for i in range(24)], "item": [f"i{part}"] * 24})
        pq.write_table(rows, tmp_path / "likes.parquet" / f"part-{part}.parquet")
    notes = {3: '"so', 30: 'inch"'}
    files = {
        "user.tsv": table("id,note", lambda i: (f"u{i}", notes.get(i, "plain")), mark="\t"),
        "follows.txt": "# who follows whom\n" + "".join(f"u{i} u{i + 1}\n" for i in range(50)),
        "buys_1.csv": table("user,item", lambda i: (f"u{i % 30}", f"i{i // 30 + 2}")),
        "buys_2.csv": table("user,item", lambda i: (f"u{i % 30}", f"i{i // 30 + 4}")),
        "README.md": "About the data.",
        "photo.png": b"\x89PNG",
    }
    _, dataset = draft(files)
    sizes = {name: index.shape[1] for name, index in dataset.edges.items()}
    assert (len(dataset.ids["user"]), sizes) == (60, {"buys": 120, "follows": 50, "likes": 48})


def test_train_and_test_files_are_the_split(draft):
    def pairs(first, size):
        return table("user_id,item_id", lambda i: (i % 15, first + i // 15), size)

    _, dataset = draft({"buys_train.csv": pairs(0, 90), "buys_test.csv": pairs(6, 30)})
    assert np.flatnonzero(dataset.target.part == 2).tolist() == list(range(90, 120))


def test_a_folder_with_one_database_and_its_views(draft, tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database, database:
        database.executescript(
            "CREATE TABLE shop (id INTEGER PRIMARY KEY); CREATE VIEW big AS SELECT * FROM shop;"
            "CREATE TABLE sale (id INTEGER PRIMARY KEY, shop REFERENCES shop, label);"
        )
        database.executemany("INSERT INTO shop VALUES (?)", [[i] for i in range(5)])
        database.executemany(
            "INSERT INTO sale VALUES (?,?,?)", [[i, i % 5, i % 2] for i in range(40)]
        )
    blueprint, _ = draft({"LICENSE.txt": "Free to use."})
    assert list(types_of(blueprint)) == ["sale", "shop", "sale_shop"]
    assert "big: a view" in blueprint.text


def test_another_drive_gets_a_whole_path_and_data_is_never_overwritten(write, monkeypatch):
    def across_drives(*paths):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    folder = write({"customers.csv": CUSTOMERS})
    monkeypatch.chdir(folder)
    monkeypatch.setattr(os.path, "relpath", across_drives)
    assert CliRunner().invoke(main, ["infer", ".", "-o", "b.yaml"]).exit_code == 0
    assert load_blueprint("b.yaml").data.path == folder.resolve().as_posix()
    result = CliRunner().invoke(main, ["infer", ".", "-o", "customers.csv", "--force"])
    assert (result.exit_code, (folder / "customers.csv").read_text()) == (1, CUSTOMERS)


@pytest.mark.parametrize("gap", ["NA", "NULL"])
@pytest.mark.parametrize("spelt", ["{}", "{}.0"])
def test_a_word_for_no_value_is_no_node_and_hides_no_kind(draft, gap, spelt):
    def order(i):
        cells = spelt.format(i % 20), spelt.format(100 + i % 13), day(i), i * 1.5
        return (gap if i == 20 + at else cell for at, cell in enumerate(cells))

    items = table("item_id,price", lambda i: (100 + i, i / 2), 13)
    orders = table("customer_id,item_id,day,amount", order)
    blueprint, data = draft({"customers.csv": CUSTOMERS, "items.csv": items, "orders.csv": orders})
    assert {name: len(ids) for name, ids in data.ids.items()} == {"customer": 20, "item": 13}
    source = blueprint.data.types["orders"]
    assert {c: f.kind for c, f in source.features.items()} == {"day": "date", "amount": "number"}
    assert data.edges["orders"].shape == (2, 58)


def test_namibia_is_a_country(draft):
    codes = ["NA", "ZA", "BW"]
    countries = table("code,area", lambda i: (codes[i], [5, 7, "NA"][i]), 3)
    people = table("id,country,age,y", lambda i: (i, codes[i % 3], i or "NA", i % 2))
    _, data = draft({"countries.csv": countries, "people.csv": people})
    assert data.ids["country"].to_pylist() == codes
    assert [index.shape[1] for index in data.edges.values()] == [60]


def test_the_index_of_a_pandas_parquet_file(draft, tmp_path):
    users = pd.DataFrame({"age": np.arange(20) % 7}, pd.RangeIndex(5, 25, name="user_id"))
    users.to_parquet(tmp_path / "users.parquet")
    orders = pd.DataFrame({"user_id": 5 + np.arange(90) % 20, "item_id": np.arange(90) % 13})
    orders[orders.index % 7 > 0].to_parquet(tmp_path / "orders.parquet")
    _, data = draft({})
    assert data.ids["user"].to_pylist() == [str(n) for n in range(5, 25)]
    assert list(data.features) == ["user"]


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"a.json": '{"id": {"0": 1}, "x": {"0": 2}}'}, 'orient="records"'),
        ({"a.csv": CUSTOMERS.encode("utf-16")}, "with --encoding"),
        ({"raw/a.csv": CUSTOMERS, "raw/b.csv": "id,x\n1,2\n"}, "give .*raw as the path"),
    ],
)
def test_a_folder_that_gives_no_draft_gets_a_remedy(write, files, remedy):
    with pytest.raises(UserError, match=remedy):
        draft_from_path(write(files), ".")


def test_a_column_that_is_filled_for_one_class_is_no_feature(draft):
    def user(i):
        left = i % 2
        return i, i % 6, left, "ab"[i % 3 > 0] * left, str(i) * (1 - left), i * 3 if i % 5 else ""

    users = table("id,shop_id,churned,reason,renewal,age", user)
    blueprint, _ = draft({"user.csv": users, "shop.csv": table("id", lambda i: [i], 6)})
    assert list(blueprint.data.types["user"].features) == ["age"]


@pytest.mark.parametrize("copy", ["buys (1).csv", "buys.tsv"])
def test_a_copy_of_a_file_is_left_out(draft, copy):
    buys = table("user_id,item_id", lambda i: (i % 15, i % 13))
    blueprint, data = draft({"buys.csv": buys, copy: buys})
    assert data.edges["buys"].shape == (2, 60)
    assert f"{copy}: it seems to be a copy of buys.csv" in blueprint.text


def test_ids_with_a_few_gaps_and_no_table_are_ends(draft):
    buys = table("user_id,item_id", lambda i: (i % 15 if i else "NULL", i % 13 if i < 59 else ""))
    assert draft({"buys.csv": buys})[1].edges["buys"].shape == (2, 58)


def test_senders_and_receivers_are_one_type(draft):
    blueprint, _ = draft({"paid.csv": table("sender,receiver", lambda i: (i % 15, i % 13))})
    assert types_of(blueprint)["paid"] == "node node"
