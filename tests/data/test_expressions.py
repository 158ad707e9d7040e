import numpy as np
import pyarrow as pa
import pytest

from hgcompile import UserError
from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import make_table
from hgcompile.data.tables.expressions import aggregate, evaluate, parse

CELLS = {
    "n": ["9", "10", None],
    "Price": ["1.5", "2", "-3e1"],
    "day": ["2024-01-31", "2024-02-29", "1 Mar 2024"],
    "at": ["12:30:00", None, "01:00"],
    "kind": ["a", "b", "a"],
    "ok": ["True", "false", None],
    "rank": ["9", "10", "NA"],
    "zip": ["007", "010", "120"],
    "long": ["1" * 25, "2", "3"],
}
TABLE = make_table(
    "t.csv", {k: pa.array(v) for k, v in CELLS.items()}, 3, lambda r: f"t.csv:{r + 2}", Source()
)


def values(text):
    return evaluate(parse(text, "b.yaml:7:3"), TABLE).to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n > 9", [False, True, None]),
        ("price * 2 -- a comment", [3, 4, -60]),
        ("n / 0", [None] * 3),
        ("n / 0 > 1", [None] * 3),
        ("coalesce(n // (n - 9), n % (n - 9), -1)", [-1, 10, -1]),
        ("ln(n - 9)", [None, 0, None]),
        ("coalesce(log(n - 9), log2(-n), log(1, n), sqrt(-n), acos(n), 7)", [7, 0, 7]),
        ("(n - 9) ** -1 + pow(n - 9, -1)", [None, 2, None]),
        ("ln(" * 30 + "n" + ")" * 30, [None] * 3),
        ("list_sum(range(n)) + len(generate_series(1, n, 2))", [41, 50, None]),
        ("len(range(day, day + 2, INTERVAL 1 DAY))", [2] * 3),
        ("lpad(kind, 3, '0') || repeat(kind, 2)", ["00aaa", "00bbb", "00aaa"]),
        ("kind || 'e\u0301' IN ('a\xe9', '2024-01-01')", [True, False, True]),
        ("day - DATE '2024-01-30'", [1, 30, 31]),
        ("day >= '2024-02-01' and kind = 'a'", [False, False, True]),
        ("hour(day + coalesce(\"at\", '00:00'))", [12, 0, 1]),
        ("not ok", [False, True, None]),
        ("rank = 'NA'", [False, False, True]),
        ("try_cast(rank as int) < 10", [True, False, None]),
        ("long", CELLS["long"]),
        ("zip[:2] || kind", ["00a", "01b", "12a"]),
        ("zip + 1", [8, 11, 121]),
        ("zip > 8 or zip = 7", [True] * 3),
        ("kind.upper()", ["A", "B", "A"]),
        ("[x + n for x in [1]][1]", [10, 11, None]),
        ("list_transform([1], lambda x: x + n)[1]", [10, 11, None]),
        ("'one'", ["one"] * 3),
    ],
)
def test_columns_act_as_what_they_hold(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n +", "is not SQL"),
        ("1; select 2", "not one expression"),
        ("n, kind", "not one expression"),
        ("n from other", "not one expression"),
        ("1 union select 2", "not one expression"),
        ("(select count(*) from 'other.csv')", "subquery"),
        ("lag(n) over ()", "other rows"),
        ("n / sum(n)", "other rows"),
        ("geomean(n)", "one row with many"),
        ("columns(*)", "name each column"),
        ("#1", "by its number"),
        ("random()", "does not decide"),
        ("now()", "does not decide"),
        ("age(day)", "does not decide"),
        ("ago(interval 1 day)", "does not decide"),
        ("current_setting('threads')", "does not decide"),
        ("unnest([1, 2])", "does not decide"),
        ("nothing_like_it(n)", "nothing_like_it"),
        ("list_sum(range(n * 100000000))", "fails at t.csv:2 .*over 10,000"),
        ("generate_series(n * 1000000000, 0, -1)", "over 10,000"),
        ("repeat(repeat(kind, 9999), 9999)", "over 10,000"),
        ("rpad(kind, 2000000000, 'x')", "over 10,000"),
        ("list_resize([n], 2000000000)", "over 10,000"),
        ("[range(9999) for x in range(9999)]", "may fill the memory"),
        ("n >= 2024-01-31", "put a date in single quotes"),
        ("rank::int", "fails at t.csv:4"),
        ("rank > 3", "t.csv:4: rank 'NA' is not a number"),
        ("rank + 3", "t.csv:4: rank 'NA' is not a number"),
        ("greatest(rank, rank)", "t.csv:4: rank 'NA' is not a number"),
        ("day::timestamp - day::timestamp", "epoch"),
        ("abs(" * 1500 + "1" + ")" * 1500, "SQL|deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_expression_gets_its_place_and_cause(text, cause):
    with pytest.raises(UserError, match=cause) as error:
        values(text)
    assert "b.yaml:7:3" in str(error.value)


def test_aggregates_of_groups_that_overlap_or_are_empty():
    def of(text):
        rows, groups = np.array([0, 1, 1, 2]), np.array([0, 0, 2, 3])
        return aggregate(parse(text, "b.yaml:1:1", True), TABLE, rows, groups, 4).to_pylist()

    assert of("count(*)") == [2, 0, 1, 1]
    assert of("ln(count(*))")[1:] == [None, 0, 0]
    assert of("count(*) // count(n)") == [1, None, 1, None]
    assert of("max(n)") == [10, None, 10, None]
    assert of("count(*) filter (kind = 'a') > 0") == [True, False, False, True]
    with pytest.raises(UserError, match="put max"):
        of("n")
    with pytest.raises(UserError, match="takes 'rank' for text"):
        of("max(rank)")


@pytest.mark.parametrize(
    ("cells", "source"),
    [
        (["961231", "970101", "050101"], Source(date_format="%y%m%d")),
        ([19961231, 19970101, 20050101], Source()),
        (["1996", "1997", "2005"], Source(date_format="%Y")),
        ([35430, 35431, 38353], Source(time_unit="excel")),
        ([851990400.5, 852076800, 1104537600], Source(time_unit="seconds")),
    ],
)
def test_numbers_that_are_dates_compare_as_dates_and_as_numbers(cells, source):
    table = make_table("t", {"d": pa.array(cells), "n": pa.array([1999] * 3)}, 3, str, source)

    def of(text):
        return evaluate(parse(text, "b.yaml"), table).to_pylist()

    assert of("d >= '1997-01-01' and n > 5") == [False, True, True]
    assert of("d = '2005-01-01'") == [False, False, True]
    assert of("year(d) - n") == [-3, -2, 6]
    assert of(f"d = {cells[1]}") == [False, True, False]
    latest = parse("year(max(d))", "b.yaml", True)
    assert aggregate(latest, table, np.array([0, 2]), np.array([1, 0]), 2).to_pylist() == [
        2005,
        1996,
    ]


ROWS = "id,kind,cents,y,friend\n" + "".join(
    f"{i},{'ab'[i % 2]},{100 * i},{i % 3},{(i + 2) % 40}\n" for i in range(40)
)
BLUEPRINT = """
nodes: [p]
edges: {e: [p, p]}
data:
  types:
    p: {from: t, key: id, %s}
    e: {from: t, ends: [id, friend], dangling: drop, %s}
task: {predict: %s}
"""
LABEL = "class, target: p, column: y"


def test_where_and_columns_make_a_types_table(load):
    p = "where: big, columns: {big: cents >= 20, Cents: cents / 100}, features: {cents: vector}"
    data = load(BLUEPRINT % (p, "where: kind = 'a'", LABEL), {"t.csv": ROWS})
    assert data.ids["p"].to_pylist() == [str(i) for i in range(20, 40)]
    assert data.features["p"][:, 0].tolist() == list(range(20, 40))
    assert data.edges["e"].tolist() == [list(range(0, 18, 2)), list(range(2, 20, 2))]


@pytest.mark.parametrize(
    ("p", "message"),
    [
        ("where: id > 4, features: {kind: number}", r"t.csv:7: kind 'b' is not a number"),
        ("where: cent > 4", r"blueprint.yaml:6:\d+: .*no column 'cent'; did you mean 'cents'"),
        ("where: 'kind = \"a\"'", "single quotes"),
        ("where: kind", "not true or false"),
        ("columns: {a: b, b: a}", "from each other"),
        ("columns: {a: cells}, features: {a: text}", "no column 'cells'"),
        ("columns: {a: current_date}, features: {a: date}", "current_date"),
    ],
)
def test_mistakes_keep_their_lines(load, p, message):
    with pytest.raises(UserError, match=message):
        load(BLUEPRINT % (p, "", LABEL), {"t.csv": ROWS})


@pytest.mark.parametrize(
    ("p", "e", "label"),
    [
        ("columns: {a: Y + 1, b: a * 2}, features: {b: number}", "", "y"),
        ("columns: {cents: cents + y}, features: {cents: number}", "", "y"),
        ("columns: {t: y}, time: t", "", "y"),
        ("columns: {z: cents > 900}, features: {cents: number}", "", "z"),
        ("columns: {z: cents > y, w: not z}, features: {w: number}", "", "z"),
        ("", "where: y = 1", "y"),
        ("", "columns: {friend: y}", "y"),
        ("", "where: id > 5, features: {y: number}", "y"),
    ],
)
def test_no_expression_carries_the_label_back_in(load, p, e, label):
    with pytest.raises(UserError, match="would be given the answer"):
        load(BLUEPRINT % (p, e, f"class, target: p, column: {label}"), {"t.csv": ROWS})


def test_a_derived_label_may_share_a_part_with_features_and_is_optional_in_newer_data(load):
    p = "columns: {z: y / (1 + cents)}, features: {cents: number}"
    text = BLUEPRINT % (p, "", "number, target: p, column: z, trusted: [p.cents]")
    data = load(text, {"t.csv": ROWS})
    assert data.target.labels[1] == pytest.approx(1 / 101)
    newer = load(text, {"t.csv": ROWS.replace(",y,", ",other,")}, fitted=data.fitted)
    assert np.isnan(newer.target.labels).all()


def test_types_of_one_table_give_links_away_only_if_they_share_rows(load):
    text = """
nodes: [p]
edges: {e: [p, p], f: [p, p]}
data:
  types:
    e: {from: t, ends: [id, friend], where: kind = 'a'}
    f: {from: t, ends: [id, pal], where: %s, columns: {pal: friend}}
task: {predict: link, target: e}
"""
    assert load(text % "kind = 'b'", {"t.csv": ROWS}).edges["f"].shape == (2, 20)
    with pytest.raises(UserError, match="held-out links"):
        load(text % "id < 10", {"t.csv": ROWS})
