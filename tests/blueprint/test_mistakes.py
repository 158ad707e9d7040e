from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.blueprint.document import MAX_BYTES
from hgcompile.blueprint.rules import MAX_PROBLEMS

CASES = yaml.safe_load(Path(__file__).with_name("mistakes.yaml").read_text("utf-8"))


def problems(text):
    with pytest.raises(UserError) as caught:
        parse_blueprint(text, "bad.yaml")
    return list(caught.value.problems)


@pytest.mark.parametrize("name", CASES)
def test_each_mistake_has_its_exact_message(name):
    assert problems(CASES[name]["blueprint"]) == CASES[name]["messages"].splitlines()


def test_settings_are_checked_against_the_schema():
    [problem] = problems("nodes: [user]\ntrain:\n  embeddings: [usr]")
    assert problem.startswith("bad.yaml:3:3: ") and problem.endswith("did you mean 'user'?")


def test_a_file_that_cannot_be_read(tmp_path):
    with pytest.raises(UserError, match=r"absent\.yaml: No such file"):
        load_blueprint(tmp_path / "absent.yaml")
    with pytest.raises(UserError, match="give the path of a blueprint file"):
        load_blueprint(tmp_path)


def test_an_old_encoding_is_refused_at_its_line():
    assert problems("nodes:\n  vénue:".encode("cp1252")) == [
        "bad.yaml:2:4: code 0xe9 is not readable text; save the file as plain text in UTF-8"
    ]


def test_a_file_over_the_limit_is_not_parsed(tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_bytes(b"[" * (MAX_BYTES + 1))
    with pytest.raises(UserError, match="over the limit of 1,000,000 bytes"):
        load_blueprint(path)


def test_deep_nesting_is_refused():
    [problem] = problems("nodes: " + "[" * 100_000)
    assert problem == "bad.yaml:1:27: values are nested more than 20 deep; check the brackets"


@pytest.mark.parametrize("level", ["[{0}, {0}, {0}]", "{{<<: [{0}, {0}, {0}]}}"])
def test_aliases_cannot_multiply_without_limit(level):
    lines = [f"k{n + 1}: &k{n + 1} {level.format(f'*k{n}')}" for n in range(50)]
    [problem] = problems("\n".join(["k0: &k0 {a: b}", *lines]))
    assert "over 200,000 values" in problem


def test_very_many_types_are_refused_without_counting_pairs():
    [problem] = problems(f"nodes: [{', '.join(f'n{i}' for i in range(3000))}]")
    assert "3,000 types need at least 9,000,000 operators" in problem


def test_a_flood_of_mistakes_is_cut_short():
    found = problems("nodes: [a]\nedges:\n" + "".join(f"  e{i}: [b]\n" for i in range(200)))
    assert len(found) == MAX_PROBLEMS + 1
    assert found[-1] == "bad.yaml: stopped after 50 mistakes; there may be more"


def test_max_operators_raises_the_limit():
    text = "nodes: [a]\nedges: {e: [a, a, a, a, a, a]}\noperators: {max_operators: 5e6}"
    assert parse_blueprint(text).schema.pruning.max_operators == 5_000_000


COMPLETE = """
name: shop
nodes: {user: {features: 2}, item: }
edges:
  buys: {nodes: [user, item], roles: [who, what], features: 1}
  knows: {nodes: [user, user], symmetric: true}
  sold: [item]
operators: {diagonals: false, max_shared: 1, drop: [{source: user, target: item, signature: a->b}]}
data:
  encoding: utf-8
  missing: [NA]
  types:
    item: {from: items.csv, key: [shop, id], features: {tags: {split: "|"}, price: number}}
    buys: {from: buys.csv, ends: [user, [shop, id]], time: at}
task: {predict: link, target: buys, corrupt: who, split: {valid: 0.1, files: {test: t.csv}}}
train: {model: halo, features: [item]}
"""


def containers(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from containers(value[key])


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.data())
def test_any_wrong_value_gives_a_message_and_never_a_crash(data):
    document = yaml.safe_load(COMPLETE)
    odd = [None, "", "user", "class", -1, 2.5, True, [], [[]], ["item", None], {}, {"nodes": 3}]
    for _ in range(data.draw(st.integers(1, 3))):
        holder, key = data.draw(st.sampled_from(list(containers(document))))
        holder[key] = yaml.safe_load(yaml.safe_dump(data.draw(st.sampled_from(odd))))
    try:
        blueprint = parse_blueprint(yaml.safe_dump(document), "bad.yaml")
    except UserError as error:
        assert error.problems and all(
            p.startswith("bad.yaml:") and "; " in p for p in error.problems
        )
    else:
        assert "<object" not in repr(blueprint)
