"""Derived types in `ops`, OPERATORS.md, the JSON Schema, the report and `verify`."""

import json
from unittest.mock import patch

import pytest
import yaml
from click.testing import CliRunner
from jsonschema import validate

from hgcompile.audit.derived_checks import derived_results
from hgcompile.audit.report import render_report
from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.grammar import json_schema
from hgcompile.cli import main

PATHS = """
nodes: [atom]
operators: {diagonals: false}
edges:
  bond: {nodes: [atom, atom], unordered: true}
  "<far>": {nodes: [atom, atom], roles: [a, c], unordered: true, match: "bond(a, b), bond(b, c)"}
"""
SIDE = "  side: {nodes: [ring, atom, atom], unordered: true, cycles: {of: bond, longest: 5}}"
RINGS = PATHS.replace("[atom]\n", "[atom, ring]\n") + SIDE
FAR = "(a, c) has a row wherever bond(a, b), bond(b, c), for some b."


def test_listings_and_the_report_say_where_rows_come_from(tmp_path):
    (path := tmp_path / "rings.yaml").write_text(RINGS)
    table, markdown, text = (
        CliRunner().invoke(main, ["ops", str(path), "--format", style]).output
        for style in ("table", "markdown", "json")
    )
    page = render_report(parse_blueprint(RINGS), 8)
    for shown, name in ((table, "<far>"), (markdown, "&#60;far&#62;"), (page, "&lt;far&gt;")):
        assert name + FAR in shown
        assert "ring has a node for each chordless cycle of bond with up to 5 nodes" in shown
    assert json.loads(text)["derived"][:2] == [
        {"type": "<far>", "roles": ["a", "c"], "match": "bond(a, b), bond(b, c)"},
        {"type": "side", "cycles": {"of": "bond", "longest": 5}},
    ]
    validate(yaml.safe_load(RINGS), json_schema())


@pytest.mark.parametrize("text", [PATHS, RINGS])
def test_verify_finds_a_graph_that_derives_other_rows(build, text):
    schema, package = build(text)
    (result,) = derived_results(package, schema)
    assert not result.faults and int(result.scope.split()[0].replace(",", "")) > 100
    far = package.Graph.derived["<far>"]
    wrong = {"<far>": far._replace(terms=(far.terms[0]._replace(unordered=()), far.terms[1]))}
    if text is RINGS:
        wrong = {"side": package.Graph.derived["side"]._replace(longest=4)}
    with patch.dict(package.Graph.derived, wrong):
        (result,) = derived_results(package, schema)
    assert f"{next(iter(wrong))}: its rows are not those of its pattern" in result.faults[0]
