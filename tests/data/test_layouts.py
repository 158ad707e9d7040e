"""Tables that are not one name and one cell for each column, parted by one character."""

import re
import zipfile

import pytest

from hgcompile import UserError

EDGES = "nodes: [a, b]\nedges: {e: [a, b]}\ndata: {types: {e: {ends: [s, t], %s}}}"


def pairs(data):
    ends = (data.ids[name].take(index) for name, index in zip("ab", data.edges["e"], strict=True))
    return list(zip(*(end.to_pylist() for end in ends), strict=True))


@pytest.mark.parametrize("has_header", [False, True])
@pytest.mark.parametrize(
    ("delimiter", "text"),
    [
        ("'::'", "s::t::n\n1::x: y, z::3\n2::a::\n"),
        ("'::'", 's::t::n\n1::"x: y, z"::"3::4"\n2::a::12"\n'),
        ("' '", '  s    t  n\n  1 "x: y, z"\t3 \r\n\n  2    a  4\n'),
        ("'~'", "s~t~n\n1~x: y, z~3\n2~a~4"),
        ("¦", "s¦t¦n\n1¦x: y, z¦3\n2¦a¦4"),
    ],
)
def test_any_delimiter_is_named_by_the_refusal_and_then_read(load, delimiter, text, has_header):
    keys, text = ("", text) if has_header else ("header: [s, t, n],", text.partition("\n")[2])
    with pytest.raises(UserError, match="`delimiter`"):
        load(EDGES % keys, {"e.txt": text})
    data = load(EDGES % f"{keys} delimiter: {delimiter}", {"e.txt": text})
    assert pairs(data) == [("1", "x: y, z"), ("2", "a")]


@pytest.mark.parametrize("tab", ["'\\t'", '"\\t"', "tab"])
def test_a_tab_as_people_type_it(load, tab):
    assert pairs(load(EDGES % f"delimiter: {tab}", {"e.txt": "s\tt\n1,2\tx y\n"})) == [
        ("1,2", "x y")
    ]


def test_rows_with_no_header_may_end_in_their_delimiter(load):
    data = load(EDGES % "header: [s, t]", {"e.txt": "1|x|\n2|y|\n"})
    assert pairs(data) == [("1", "x"), ("2", "y")]


def test_a_mistake_beside_a_long_delimiter_has_its_line(load):
    with pytest.raises(UserError, match=r"e.txt:4: this row has 1 of .* '3'; .* holds '::'"):
        load(EDGES % "delimiter: '::', header: [s, t]", {"e.txt": "% a\n1::x\n2::y\n3\n"})


def test_a_short_header_gets_a_remedy_that_works(load):
    files = {"e.csv": 's,t,list of features\n1,x,0.5,1,2\n"2",y,3, 4,5\n'}
    with pytest.raises(UserError, match=r"e.csv:2: this row has 5 of the header's 3") as error:
        load(EDGES % "", files)
    for header, column in (
        (re.search("`(.*)`", str(error.value))[1], "list of features"),
        ("header: [s, t, v...]", "v"),
    ):
        data = load(EDGES % f"{header}, features: {{{column}: vector}}", files)
        assert data.features["e"].tolist() == [[0.5, 1, 2], [3, 4, 5]]
    data = load(EDGES % "header: [s, t, x, y, z], features: {z: vector}", files)
    assert (pairs(data), data.features["e"].tolist()) == ([("1", "x"), ("2", "y")], [[2], [5]])


def test_row_names_that_the_header_leaves_out_get_a_remedy_that_works(load):
    files = {"e.csv": '"s","t"\n"1",7,"x"\n"2",8,"y"\n'}
    with pytest.raises(UserError) as error:
        load(EDGES % "", files)
    header = re.search("has no name, set `(.*)`", str(error.value))[1]
    assert pairs(load(EDGES % header, files)) == [("7", "x"), ("8", "y")]


@pytest.mark.parametrize(
    ("name", "text", "keys"),
    [
        ("e.txt", "0\n1 x y\n2 y \n", "header: [s, t...]"),
        ("e.csv", "0,,\n1,x,y\n2,y,\n", "header: [s, t...]"),
        ("e.jsonl", '{"s": 0, "t": []}\n{"s": 1, "t": ["x", "y"]}\n{"s": 2, "t": ["y"]}', ""),
        ("e.csv", "s,all\n0,\n1,x|y\n2,y\n", """columns: {t: 'string_split("all", ''|'')'}"""),
    ],
)
def test_a_list_in_an_end_is_a_row_for_each_id(load, name, text, keys):
    data = load(EDGES % f"features: {{s: vector}}, {keys}", {name: text})
    assert pairs(data) == [("1", "x"), ("1", "y"), ("2", "y")]
    assert data.features["e"].tolist() == [[1], [1], [2]]
    assert "e: skipped 1 row with an empty end" in data.notes


def test_cells_merged_downwards_in_an_ods_share_their_value(load, tmp_path):
    def cell(text, more=""):
        kind = f'office:value-type="string" {more}'
        return f"<table:table-cell {kind}><text:p>{text}</text:p></table:table-cell>"

    def sheet(name, *rows):
        gap = '<table:table-cell table:number-columns-repeated="2"/>'
        blank = f'<table:table-row table:number-rows-repeated="2">{gap}</table:table-row>'
        lines = "".join(f"<table:table-row>{gap}{row}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{blank}{lines}</table:table>'

    span, covered = 'table:number-rows-spanned="2"', "<table:covered-table-cell/>"
    rows = [cell("s") + cell("t"), cell(1, span) + cell("x"), covered + cell("y")]
    sheets = sheet("other", cell("p") + cell("q", span)) + sheet("e", *rows, cell(2) + cell("y"))
    names = "urn:oasis:names:tc:opendocument:xmlns"
    spaces = " ".join(f'xmlns:{n}="{names}:{n}:1.0"' for n in ("office", "table", "text"))
    with zipfile.ZipFile(tmp_path / "e.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        body = f"<office:body><office:spreadsheet>{sheets}</office:spreadsheet></office:body>"
        book.writestr(
            "content.xml", f"<office:document-content {spaces}>{body}</office:document-content>"
        )
    assert pairs(load(EDGES % "")) == [("1", "x"), ("1", "y"), ("2", "y")]
