"""Every way of storing a table gives the same table."""

import gzip
import json
import signal
import sqlite3
import uuid
from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from pathlib import PureWindowsPath

import duckdb
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint
from hgcompile.data import cache, read_candidates
from hgcompile.data.predictions import refuse_to_replace_data
from hgcompile.data.tables import engine
from hgcompile.data.tables.sqlite import address

EDGES = "nodes: [a, b]\nedges: {e: [a, b]}\ndata: {types: {e: {ends: [s, t], %s}}}"
NUMBERED = EDGES % "features: {n: vector}, %s"
ROWS = [(1, "x", 0.5), (2, "y", 1.0), (1, "y", 2.0)]
RECORDS = [dict(zip("stn", row, strict=True)) for row in ROWS]


def text(rows, header="s,t,n\n", mark=","):
    return header + "".join(mark.join(map(str, row)) + "\n" for row in rows)


def parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records) if isinstance(records, list) else records, sink)
    return sink.getvalue().to_pybytes()


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    book.save(path)


def pairs(data):
    a, b = data.edges["e"]
    return list(
        zip(data.ids["a"].take(a).to_pylist(), data.ids["b"].take(b).to_pylist(), strict=True)
    )


def assert_has_the_rows(data):
    assert pairs(data) == [("1", "x"), ("2", "y"), ("1", "y")]
    assert data.features["e"].ravel().tolist() == [0.5, 1, 2]


PARTS = {"e/part-2.csv": text(ROWS[:1]), "e/part-10.csv": text(ROWS[1:])}
STORED = {
    "folder": ("", {**PARTS, "e/_SUCCESS": "", "e/.part-2.csv.crc": "?", "e/part-3.csv": ""}),
    "pattern": ("from: 'e/part-*.csv'", {**PARTS, "e/other.csv": "?"}),
    "list": ("from: [e/part-2.csv, rest]", {**PARTS, "rest.jsonl": lines(RECORDS[1:])}),
    "Spark's Parquet": (
        "from: e.parquet",
        {
            "e.parquet/part-0.snappy.parquet": parquet([{**RECORDS[0], "s": 1.0}]),
            "e.parquet/part-1.snappy.parquet": parquet(RECORDS[1:]),
            "e.parquet/_temporary/0.parquet": parquet(RECORDS),
        },
    ),
    "partitions": (
        "",
        {
            "e/t=x/0.parquet": parquet([{"s": 1, "n": 0.5}]),
            "e/t=y/0.csv": "n,s\n1,2\n2,1\n",
            "e/t=__HIVE_DEFAULT_PARTITION__/0.csv": "n,s\n1,2\n",
        },
    ),
    "JSON Lines": ("", {"e.jsonl": lines([{"other": [1], **r} for r in RECORDS]) + "\n"}),
    "gzipped JSON Lines": ("", {"e.ndjson.gz": gzip.compress(lines(RECORDS).encode())}),
    "a JSON list": ("", {"e.json": json.dumps(RECORDS, indent=2)}),
    "no header": ("header: [s, t, n]", {"e.txt": text(ROWS, "", "\t")}),
    "no header, and spaces": ("header: [s, t, n]", {"e.txt": text(ROWS, "# s t n\n", " ")}),
    "the CSV of several": ("", {"e.csv": text(ROWS), "e.jsonl": "?", "e/a.csv": "?"}),
    "long cells": ("", {"e.csv": text([(*r, f'"{"a, " * 42_000}"') for r in ROWS], "s,t,n,o\n")}),
}


@pytest.mark.parametrize("way", STORED)
def test_files_parts_and_patterns(load, way):
    keys, files = STORED[way]
    assert_has_the_rows(load(NUMBERED % keys, files))


@pytest.mark.parametrize(
    ("keys", "files", "message"),
    [
        ("", {**PARTS, "e/part-11.csv": "s,t,n\n1,x,1\n1,x,?\n"}, r"part-11.csv:3: n '\?'"),
        ("", {**PARTS, "e/z.csv": "s,t\n"}, "z.csv:1: there is no column 'n'"),
        ("", {**PARTS, "e/_delta_log/0.json": "{}"}, "deleted rows"),
        ("", {"e/_SUCCESS": ""}, "no file with rows"),
        ("from: 'f*.csv'", PARTS, r"has no table 'f\*.csv'"),
        ("from: [e, e/part-2.csv]", PARTS, "have the same rows"),
        ("", {"e.csv": "", "e.tsv": ""}, "may be e.csv or e.tsv"),
        ("", {"e.jsonl": lines(RECORDS) + '\n{"s": 1,\n'}, "e.jsonl:5: this is not JSON"),
        ("", {"e.jsonl": lines([*RECORDS, {**RECORDS[0], "n": "?"}])}, r"e.jsonl:4: n '\?'"),
        ("", {"e.jsonl": "7\n"}, "e.jsonl:1: 7 is not a record"),
        ("", {"e.xlsx": "s,t,n"}, "cannot be read as a workbook"),
        ("", {"e.tsv": text(ROWS, "", "\t")}, r"no header, name all its columns with `header:"),
        ("header: [s, t]", {"e.csv": text(ROWS, "")}, "3 cells, and `header` has 2"),
        ("header: [s, t, n]", {"e.csv": text(ROWS)}, "e.csv:1: .*remove this line, or `header`"),
    ],
)
def test_mistakes_name_their_part(load, keys, files, message):
    with pytest.raises(UserError, match=message):
        load(NUMBERED % keys, files)


def test_workbooks(load, tmp_path):
    table = [["Orders, March"], [], ["S", "t", "n"], ROWS[0], [], *ROWS[1:]]
    workbook(tmp_path / "e.xlsx", notes=[["Read me"]], e=table)
    assert_has_the_rows(load(NUMBERED % ""))
    assert_has_the_rows(load(NUMBERED % "", path=tmp_path / "e.xlsx"))
    workbook(tmp_path / "e.xlsx", old=[*table, [3, "z", "?"]], new=table)
    assert_has_the_rows(load(NUMBERED % "sheet: New"))
    for keys, message in {"": "`sheet: old`", "sheet: old": r"e.xlsx\[old\]:8: n '\?'"}.items():
        with pytest.raises(UserError, match=message):
            load(NUMBERED % keys)
    days = [date(1970, 1, 2), datetime(1970, 1, 2, 0, 1), "3 Jan 1970"]
    workbook(tmp_path / "e.xlsx", e=[["s", "t", "day"], *([1, 2, day] for day in days)])
    assert load(EDGES % "time: day").times["e"].tolist() == [86_400, 86_460, 172_800]


def test_triples_with_no_header_are_tables(load):
    keys = "header: [s, t, kind], where: kind = 'likes'"
    task = "\ntask: {predict: link, target: e, split: {files: {train: a, valid: b, test: c}}}"
    files = {f"{n}.txt": f"{n}\tx\tlikes\n{n}\ty\tknows\n" for n in "abc"}
    data = load(EDGES % keys + task, files)
    assert pairs(data) == [("a", "x"), ("b", "x"), ("c", "x")]
    assert data.target.part.tolist() == [0, 1, 2]


def test_parts_cannot_give_the_label_away(load):
    blueprint = """
nodes: [a, b]
edges: {e: [a, b], f: [a, b]}
data: {types: {e: {ends: [s, t]}, f: {from: e/part-2.csv, ends: [s, t]}}}
task: {predict: link, target: e}
"""
    with pytest.raises(UserError, match="held-out links"):
        load(blueprint, PARTS)


def test_the_cache_and_the_guard_on_outputs_know_every_part(write, tmp_path):
    folder = write({**PARTS, "b.yaml": NUMBERED % ""})
    blueprint = load_blueprint(folder / "b.yaml")
    assert_has_the_rows(cache.load_cached(blueprint, tmp_path / "cache", path=folder))
    write({"e/part-11.csv": text(ROWS)})
    assert len(pairs(cache.load_cached(blueprint, tmp_path / "cache", path=folder))) == 6
    with pytest.raises(UserError, match="overwrite the data"):
        refuse_to_replace_data(folder / "e/part-2.csv", blueprint, folder)


def database(path, script=""):
    connection = sqlite3.connect(path)
    connection.executescript(script or "CREATE TABLE e (s, t, n)")
    connection.executemany("INSERT INTO e VALUES (?, ?, ?)", ROWS)
    connection.commit()
    return closing(connection)


def test_a_folder_that_holds_one_database(load, tmp_path):
    with database(tmp_path / "shop.db"):
        assert_has_the_rows(load(NUMBERED % "", {"predictions.csv": "a\n"}))


def test_a_database_in_wal_mode_is_cached_until_it_changes(write, tmp_path, monkeypatch):
    blueprint, path = load_blueprint(write({"b.yaml": NUMBERED % ""}) / "b.yaml"), tmp_path / "d"
    loads, plain = [], cache.load_dataset
    monkeypatch.setattr(cache, "load_dataset", lambda *a, **k: loads.append(1) or plain(*a, **k))

    def rows():
        return len(pairs(cache.load_cached(blueprint, tmp_path / "cache", path=path))), len(loads)

    with database(path, "PRAGMA journal_mode = WAL; CREATE TABLE e (s, t, n)"):
        pass
    assert [rows(), rows(), rows()] == [(3, 1)] * 3
    with database(path, "SELECT 1"):  # The writer is still there, and its rows are in the log.
        assert [rows(), rows()] == [(6, 2)] * 2


@pytest.mark.parametrize("origin", ["e", "v"])
def test_rows_have_one_order_whatever_columns_are_read(load, tmp_path, origin):
    script = """CREATE TABLE e (s, t, n, PRIMARY KEY (t, s)) WITHOUT ROWID;
        CREATE INDEX narrow ON e (s DESC); CREATE VIEW v AS SELECT * FROM e"""
    with database(tmp_path / "d", script):
        few, more = (load(b % f"from: {origin}", path=tmp_path / "d") for b in (EDGES, NUMBERED))
    assert pairs(few) == pairs(more)


def test_a_unc_path_is_no_host_to_sqlite(tmp_path):
    assert address(PureWindowsPath(r"\\host\share\a b.db")) == "file:////host/share/a%20b.db"
    assert address(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"
    with database(tmp_path / "d"):  # The same form, for a path that this machine has.
        uri = address(PureWindowsPath(f"/{tmp_path.as_posix()}/d"))
        if tmp_path.drive == "":
            with closing(sqlite3.connect(uri, uri=True)) as connection:
                assert connection.execute("SELECT count(*) FROM e").fetchall() == [(3,)]


KEYED = "nodes: [a, b]\nedges: {e: [a, b]}\ndata: {types: {a: {key: id}, e: {ends: [s, t]}}}"
IDS = [uuid.UUID(int=2**127 + 10), uuid.UUID(int=11)]


@pytest.mark.parametrize(
    ("stored", "typed", "shown"),
    [
        (IDS, [str(IDS[0]), str(IDS[1]).upper()], list(map(str, IDS))),
        (IDS, [i.hex for i in IDS], list(map(str, IDS))),
        ([Decimal("7.00"), Decimal("0.00")], ["7", "0.00"], ["7", "0"]),
        ([Decimal("7.50"), Decimal("8.00")], ["7.5", "8"], ["7.50", "8.00"]),
    ],
)
def test_uuids_and_decimals_match_their_text(load, stored, typed, shown):
    ids = pa.array([i.bytes for i in stored], pa.uuid()) if stored is IDS else pa.array(stored)
    files = {"e.csv": text([(i, "x") for i in typed], "s,t\n")}
    frames = {"a": pa.table({"id": ids})}
    files["a.parquet"] = parquet(frames["a"])
    for options in ({}, {"frames": frames}, {"frames": {"a": {"id": stored}}}):
        data = load(KEYED, files, **options)
        assert pairs(data) == [(shown[0], "x"), (shown[1], "x")]


def test_half_floats_and_lists_of_records(load):
    halves = np.array([0.5, 1, 2], np.float16)
    frame = {"s": [1, 2, 1], "t": list("xyy"), "n": halves}
    assert_has_the_rows(load(NUMBERED % "", frames={"e": frame}))
    assert_has_the_rows(load(NUMBERED % "", frames={"e": {**frame, "n": halves[:, None]}}))
    frames = {"e": {**frame, "n": [[], [{"name": "p"}], [{"name": "q"}, {"name": "p"}]]}}
    with pytest.raises(UserError, match=r"row 2: n .* holds lists or records.*x.name for x in"):
        load(EDGES % "features: {n: category}", frames=frames)
    keys = "features: {names: category}, columns: {names: '[x.name for x in n]'}"
    assert load(EDGES % keys, frames=frames).features["e"].tolist() == [[0, 0], [1, 0], [1, 1]]


def test_duckdb_out_of_memory_blames_no_row(load, monkeypatch):
    monkeypatch.setattr(engine, "SETTINGS", (*engine.SETTINGS, "memory_limit = '1MB'"))
    with pytest.raises(UserError, match=r"^the tables do not fit in memory"):
        load(NUMBERED % "", {"e.csv": text(ROWS)})


def test_ctrl_c_inside_duckdb_blames_no_row(load, monkeypatch, request):
    def interrupted(*arguments, **options):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:  # As DuckDB reports one that reaches its reader of a stream.
            raise duckdb.InvalidInputException("KeyboardInterrupt") from None

    monkeypatch.setattr(duckdb.DuckDBPyConnection, "read_csv", interrupted)
    # A job in a shell's background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(partial(signal.signal, signal.SIGINT, before))
    with pytest.raises(KeyboardInterrupt):
        load(NUMBERED % "", {"e.csv": text(ROWS)})


def test_candidates_get_the_computed_columns(load, tmp_path):
    keys = "header: [s, t, n], columns: {s: s::bigint, m: n * 2}, features: {m: vector}"
    rows = [(f"{i}.0", "x", 1) for i in range(20)]
    data = load(EDGES % keys + "\ntask: {predict: link, target: e}", {"e.csv": text(rows, "")})
    (tmp_path / "c.jsonl").write_text(lines([{"n": 4, "t": "x", "S": "3.0"}]))
    found = read_candidates(tmp_path / "c.jsonl", load_blueprint(tmp_path / "blueprint.yaml"), data)
    assert (found.index.tolist(), found.features.tolist()) == ([[3], [0]], [[8]])
    assert found.table.to_pylist() == [{"n": 4, "t": "x", "S": "3.0"}]


def test_n_triples_as_rdf_1_1_has_them(load):
    string = "^^<http://www.w3.org/2001/XMLSchema#string>"
    files = {
        "a.nt": f'<x:s><x:p><x:o>.\n_:é <x:p> "a" .\n_:b<x:p>"a"{string}.\n<x:s> <x:p> _:b.\n',
        "b.nt": "_:b <x:p> <x:o> .\n",
    }
    data = load("nodes: [n]\nedges: {p: [n, n]}\ndata: {format: rdf}", files)
    assert data.ids["n"].to_pylist() == ["x:s", "x:o", "_:é", '"a"', "_:b", "_:b of b.nt"]
    assert data.edges["p"].tolist() == [[0, 2, 4, 0, 5], [1, 3, 3, 4, 1]]
    with pytest.raises(UserError, match="half a character"):
        load(
            "nodes: [n]\nedges: {p: [n, n]}\ndata: {format: rdf}", {"b.nt": r'_:b <x:p> "\ud800".'}
        )
