from pathlib import Path

import pytest
import yaml
from jsonschema import Draft7Validator

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.blueprint.grammar import json_schema

EXAMPLES = sorted((Path(__file__).parents[2] / "schemas").glob("*.yaml"))


def properties(schema):
    if isinstance(schema, dict | list):
        if isinstance(schema, dict):
            yield from schema.get("properties", {}).items()
        for value in schema.values() if isinstance(schema, dict) else schema:
            yield from properties(value)


def test_the_json_schema_is_valid_and_describes_every_key():
    Draft7Validator.check_schema(json_schema())
    described = {name: value["description"] for name, value in properties(json_schema())}
    assert {"nodes", "max_shared", "ends", "corrupt", "width"} <= described.keys()
    assert [name for name, text in described.items() if not text] == []


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_editors_accept_the_examples(path):
    Draft7Validator(json_schema()).validate(yaml.safe_load(load_blueprint(path).text))


@pytest.mark.parametrize(
    "text",
    [
        "edges: {}",
        "nodes: []",
        "nodes: {a: {features: -1}}",
        "nodes: [a]\nedges: {e: {roles: [x]}}",
        "nodes: [a]\noperators: {max_shared: 1.5}",
        "nodes: [a]\ndata: {format: excel}",
        "nodes: [a]\ntask: {predict: class, split: {test: 1}}",
        "nodes: [a]\ntrain: {widht: 8}",
        "nodes: [a]\ntrain: {alpha: unsafe}",
    ],
)
def test_editors_and_the_parser_refuse_the_same_forms(text):
    assert not Draft7Validator(json_schema()).is_valid(yaml.safe_load(text))
    with pytest.raises(UserError):
        parse_blueprint(text)
