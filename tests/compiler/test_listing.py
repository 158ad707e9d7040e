import html
import json
import re

import pytest

from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler import listing
from hgcompile.compiler.build import compile_blueprint
from hgcompile.compiler.operators import enumerate_schema
from hgcompile.compiler.wording import arithmetic, describe

LIBRARY = parse_blueprint("""
nodes: [author, paper, venue]
edges:
  writes: [author, paper]
  cites: [paper, paper]
  reviews: {nodes: [author, paper, author], roles: [reviewer, work, editor]}
""")
PAIRS = {(pair.source.name, pair.target.name): pair for pair in enumerate_schema(LIBRARY.schema)}


@pytest.mark.parametrize(
    ("source", "target", "signature", "words"),
    [
        (
            "writes",
            "cites",
            "ab->bc",
            "pool over author a for each paper b; broadcast over paper c to (b, c)",
        ),
        ("cites", "cites", "ab->ab", "take each row; leave it in place"),
        ("cites", "cites", "ab->ba", "take each (paper a, paper b); transpose"),
        ("cites", "paper", "aa->a", "take the diagonal; place at paper a"),
        ("cites", "paper", "aa->b", "take the diagonal, pool it all; broadcast to every row"),
        ("venue", "cites", "a->bb", "pool everything; broadcast onto the diagonal"),
        ("paper", "cites", "a->aa", "take each paper a; place on the diagonal"),
        (
            "reviews",
            "reviews",
            "aba->cbc",
            "take the rows (a, b, a), pool over reviewer a for each work b; "
            "broadcast over reviewer c onto the rows (c, b, c)",
        ),
    ],
)
def test_operators_in_words(source, target, signature, words):
    pair = PAIRS[source, target]
    [operator] = [operator for operator in pair.operators if operator.signature == signature]
    assert "; ".join(describe(operator, pair)) == words


def test_no_two_operators_of_a_pair_have_the_same_words():
    for pair in PAIRS.values():
        assert len({describe(operator, pair) for operator in pair.operators}) == pair.complete


def test_bell_arithmetic():
    assert arithmetic(PAIRS["writes", "cites"]) == "Bell(1) x Bell(3) = 1 x 5 = 5 operators"
    assert arithmetic(PAIRS["author", "venue"]) == "Bell(1) x Bell(1) = 1 operator"
    pruned = parse_blueprint("nodes: [a]\nedges: {e: [a, a]}\noperators: {diagonals: false}")
    assert arithmetic(enumerate_schema(pruned.schema)[-1]) == "Bell(4) = 15 operators, 7 kept"


def test_every_format_lists_every_operator():
    pairs = list(PAIRS.values())
    expected = [(o.source, o.target, o.signature) for pair in pairs for o in pair.operators]
    signatures = sorted(signature for *_, signature in expected)
    listed = json.loads(listing.as_json(LIBRARY, pairs))["operators"]
    assert [(o["source"], o["target"], o["signature"]) for o in listed] == expected
    assert sorted(re.findall(r"(?m)^  (\w+->\w+)", listing.as_table(pairs))) == signatures
    markdown = listing.as_markdown(LIBRARY, pairs)
    assert sorted(re.findall(r"(?m)^\| `(\w+->\w+)`", markdown)) == signatures


def test_each_line_of_the_listing_names_variables_of_the_source():
    files = compile_blueprint(LIBRARY).files
    cells = re.findall(r"(?m)`([^`]+)` \|$", files["OPERATORS.md"])
    assert len(cells) == listing.count(PAIRS.values())
    named = {name for cell in cells for name in re.findall(r"\w+", cell)}
    assert named <= set(re.findall(r"\w+", files["layers.py"]))


@pytest.mark.parametrize("name", ["a|b", "<b>", "{{ x }}", "`*_x_*`", "[a](b)", "&amp;", "a\\"])
def test_names_stay_text_in_markdown(name):
    blueprint = parse_blueprint(json.dumps({"name": name, "nodes": [name], "edges": {"e": [name]}}))
    markdown = listing.as_markdown(blueprint, enumerate_schema(blueprint.schema))
    assert name not in markdown
    assert html.unescape(markdown).startswith(f"# Operators of {name}\n")
    assert {line.count("|") for line in markdown.splitlines() if line.startswith("|")} == {6}


def test_a_line_break_in_a_name_breaks_no_line():
    blueprint = parse_blueprint('nodes: ["a\\nb"]')
    table = listing.as_table(enumerate_schema(blueprint.schema))
    assert table.splitlines()[0] == r"'a\nb' -> 'a\nb': Bell(2) = 2 operators"


def test_a_long_listing_gives_way_to_a_summary():
    blueprint = parse_blueprint("nodes: [a]\nedges: {e: [a, a, a, a]}")
    markdown = compile_blueprint(blueprint).files["OPERATORS.md"]
    assert "```mermaid" in markdown and len(markdown.splitlines()) < 60
    assert "| e(a, a, a, a) | 4,192 | 4,192 |" in markdown
    assert "| Bell(8) = 4,140 operators | 1 | e(a, a, a, a) -> e(a, a, a, a) |" in markdown


def test_a_reordered_blueprint_gives_the_same_files():
    first = "name: x\nnodes: [a, b]\nedges: {e: [a, b], f: [b, b]}"
    second = "edges:\r\n  f: [b, b]\r\n  e: {nodes: [a, b]}\r\nnodes: {b: , a: }\r\nname: x\r\n"
    files = compile_blueprint(parse_blueprint(first, "one.yaml")).files
    assert compile_blueprint(parse_blueprint(second.encode("utf-16"), "two.yaml")).files == files
    fingerprint = parse_blueprint(first).schema.fingerprint
    for text in files.values():
        opening = "".join(text.splitlines()[:2])
        assert "'x'" in opening and fingerprint in opening and "Do not edit" in opening
