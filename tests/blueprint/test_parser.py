import json
from pathlib import Path

import pytest
import yaml

from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.blueprint.data import Feature, Split, TaskSpec
from hgcompile.blueprint.schema import Drop, Pruning, Relation

LIBRARY = """\
name: library
nodes:
  author: {features: 334}
  paper: {features: 4231}
  vénue:
edges:
  writes: [author, paper]
  cites: {nodes: [paper, paper], features: 3}
  knows: {nodes: [author, author], symmetric: true}
  reviews: {nodes: [author, paper, vénue], roles: [reviewer, work, at]}
operators: {diagonals: true, max_shared: 3}
"""

MOVIES = """\
nodes: [user, movie, tag]
edges: {rates: [user, movie], tags: [user, movie, tag]}
data:
  path: ml-latest-small
  encoding: cp1252
  missing: NA
  types:
    movie: {from: movies.csv, key: movieId, features: {genres: {split: "|"}, year: number}}
    rates: {from: ratings.csv.gz, ends: [userId, movieId], time: timestamp, encoding: utf-16}
    tags: {from: 0, ends: [[site, login], movieId, tag], dangling: drop}
task: {predict: number, target: rates, column: rating, split: {by: time, test: 0.2}}
train: {model: halo, width: 32, alpha: safe}
"""


def test_reads_every_kind_of_type():
    blueprint = parse_blueprint(LIBRARY)
    assert blueprint.name == "library"
    assert list(blueprint.schema.types.values()) == [
        Relation("author", ("author",), features=334),
        Relation("paper", ("paper",), features=4231),
        Relation("vénue", ("vénue",)),
        Relation("cites", ("paper", "paper"), features=3),
        Relation("knows", ("author", "author"), symmetric=True),
        Relation("reviews", ("author", "paper", "vénue"), roles=("reviewer", "work", "at")),
        Relation("writes", ("author", "paper")),
    ]
    assert blueprint.schema.pruning == Pruning(max_shared=3)
    assert (blueprint.data, blueprint.task) == (None, None)


def test_reads_data_task_and_train():
    blueprint = parse_blueprint(MOVIES, Path("films/small.v2.yaml"))
    movie, rates, tags = blueprint.data.types.values()
    assert blueprint.name == "small.v2"
    assert (movie.origin, movie.key) == ("movies.csv", ("movieId",))
    assert movie.features == {"genres": Feature("list", "|"), "year": Feature("number")}
    assert (movie.encoding, rates.encoding) == ("cp1252", "utf-16")
    assert (blueprint.data.defaults.encoding, rates.missing) == ("cp1252", ("NA",))
    assert (tags.origin, tags.ends) == ("0", (("site", "login"), ("movieId",), ("tag",)))
    assert (rates.dangling, tags.dangling) == ("error", "drop")
    assert blueprint.task == TaskSpec("number", "rates", "rating", split=Split(test=0.2, by="time"))
    train = blueprint.train
    assert (train.model, train.width, train.alpha) == ("halo", 32, "safe")
    assert blueprint.where("data", "types", "rates", "time") == "films/small.v2.yaml:9:60"
    assert blueprint.where("train", "lr") == "films/small.v2.yaml:12:1"


@pytest.mark.parametrize(
    "name",
    ["no", "on", "010", "1.10", "null", "~", "2024-01-01", "1e3", "None", "0x1F", "=", "用户"],
)
def test_a_name_stays_as_it_was_typed(name):
    as_key = parse_blueprint(f"nodes:\n  {name}:\nedges:\n  e: [{name}, {name}]")
    in_list = parse_blueprint(f"nodes: [{name}]\ntask: {{predict: class, target: {name}}}")
    assert as_key.schema.types["e"].slots == (name, name)
    assert list(in_list.schema.types) == [name] == [in_list.task.target]


@pytest.mark.parametrize(
    ("key", "typed", "value"),
    [
        ("lr", "1e-3", 0.001),
        ("lr", "1", 1.0),
        ("lr", "'.5'", 0.5),
        ("width", "010", 10),
        ("epochs", "1_000", 1000),
        ("epochs", "1e3", 1000),
        ("residual", "no", False),
        ("residual", "TRUE", True),
        ("alpha", "0.5", 0.5),
        ("features", "[no]", ("no",)),
    ],
)
def test_a_setting_has_the_type_of_its_field(key, typed, value):
    found = getattr(parse_blueprint(f"nodes: [no]\ntrain: {{{key}: {typed}}}").train, key)
    assert (found, type(found)) == (value, type(value))


def test_null_and_empty_values_count_as_left_out():
    text = "nodes: {a: {features: null}}\nedges:\noperators: {max_shared: ~}\ndata:\ntrain:\n"
    blueprint = parse_blueprint(text + "task: {predict: class, target: null, column: null}")
    assert blueprint.schema == parse_blueprint("nodes: [a]").schema
    assert (blueprint.data, blueprint.task) == (None, TaskSpec("class"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_way_a_file_was_saved_does_not_matter(tmp_path, encoding, newline):
    path = tmp_path / "saved.yaml"
    path.write_text(LIBRARY, encoding, newline=newline)
    blueprint = load_blueprint(path)
    assert blueprint.schema == parse_blueprint(LIBRARY).schema
    assert blueprint.text.splitlines() == LIBRARY.splitlines()
    assert blueprint.where("edges", "cites") == f"{path}:8:3"


def test_json_is_a_blueprint_too():
    text = json.dumps({"nodes": ["😀", "b"], "edges": {"e": ["😀", "b"]}})
    assert parse_blueprint(text).schema.types["e"].slots == ("😀", "b")
    dumped = json.dumps(yaml.safe_load(LIBRARY), indent=2, sort_keys=True)
    assert parse_blueprint(dumped).schema == parse_blueprint(LIBRARY).schema


def test_anchors_and_merges_are_followed():
    edges = "  e: &pair {nodes: [a, a], features: 2}\n  f: *pair\n  g: {features: 5, <<: *pair}"
    schema = parse_blueprint(f"nodes: [a]\nedges:\n{edges}").schema
    assert [(e.slots, e.features) for e in schema.edges] == [(("a", "a"), n) for n in (2, 2, 5)]


@pytest.mark.parametrize(
    ("corrupt", "slot"), [("", 2), ("reviewer", 0), ("paper", 1), ("0", 0), ("-2", 1)]
)
def test_the_slot_to_corrupt_is_a_role_a_node_type_or_a_number(corrupt, slot):
    task = f"task:\n  predict: link\n  target: reviews\n  corrupt: {corrupt}"
    assert parse_blueprint(LIBRARY + task).task.corrupt == slot


def test_drop_takes_operators_and_pairs():
    drops = "[{source: e, target: e, signature: ab -> ba}, {source: a, target: e}]"
    schema = parse_blueprint(
        f"nodes: [a]\nedges: {{e: [a, a]}}\noperators: {{drop: {drops}}}"
    ).schema
    assert schema.pruning.drop == {Drop("e", "e", "ab->ba"), Drop("a", "e")}
