"""The enumerator against known counts, and against partitions listed the obvious way."""

from itertools import product
from pathlib import Path
from string import ascii_lowercase

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.blueprint.counting import bell, count_operators
from hgcompile.blueprint.schema import Pruning, Relation, Schema
from hgcompile.compiler import operators
from hgcompile.compiler.operators import enumerate_pair, enumerate_schema

SCHEMAS = Path(__file__).parents[2] / "schemas"


def signatures(source, target, **pruning):
    pair = enumerate_pair(
        Relation("s", tuple(source)), Relation("t", tuple(target)), Pruning(**pruning)
    )
    return [operator.signature for operator in pair.operators]


def partitions(source, target):
    """Letter every slot in every way, and keep the letterings that are signatures."""
    slots = source + target
    for letters in product(*(ascii_lowercase[: i + 1] for i in range(len(slots)))):
        in_order = ascii_lowercase.startswith("".join(dict.fromkeys(letters)))
        if in_order and len(set(zip(letters, slots, strict=True))) == len(set(letters)):
            yield "".join(letters[: len(source)]), "".join(letters[len(source) :])


def total(schema):
    return sum(len(pair.operators) for pair in enumerate_schema(schema))


def test_bell_numbers():
    assert [bell(n) for n in range(11)] == [1, 1, 2, 5, 15, 52, 203, 877, 4140, 21147, 115975]


@pytest.mark.parametrize(
    ("source", "target", "count"), [("nn", "nn", 15), ("av", "pa", 2), ("nnn", "nnn", 203)]
)
def test_known_counts(source, target, count):
    assert len(set(signatures(source, target))) == count


def test_dblp_has_80_operators():
    assert total(load_blueprint(SCHEMAS / "dblp.yaml").schema) == 80


def test_pruning_tames_facts_of_arity_five():
    edges = tuple(Relation(f"r{i}", ("e",) * k) for i, k in enumerate([2] * 6 + [4, 5]))
    types = (Relation("e", ("e",)), *edges)
    assert sum(count_operators(s, t, Pruning()) for s in types for t in types) == 176_481
    assert total(Schema(types[:1], edges, Pruning(diagonals=False, max_shared=1))) == 573


def test_the_most_slots_of_one_type_are_checked_without_being_listed():
    assert len(signatures("n" * 13, "n" * 13, diagonals=False, max_shared=1)) == 13 * 13 + 1


SLOTS = st.text("uvw", min_size=1, max_size=3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(SLOTS, SLOTS, st.booleans(), st.sampled_from([None, 0, 1, 2]))
def test_operators_are_the_typed_partitions(source, target, diagonals, max_shared):
    expected = [
        f"{left}->{right}"
        for left, right in partitions(source, target)
        if diagonals or (len(set(left)) == len(left) and len(set(right)) == len(right))
        if max_shared is None or len(set(left) & set(right)) <= max_shared
    ]
    assert sorted(signatures(source, target, diagonals=diagonals, max_shared=max_shared)) == sorted(
        expected
    )


@pytest.mark.parametrize("pruning", [{}, {"diagonals": False}])
def test_a_count_that_differs_from_the_bell_product_stops_the_build(monkeypatch, pruning):
    monkeypatch.setattr(operators, "dimension", lambda source, target: 16)
    with pytest.raises(AssertionError, match="found 15 operators, expected 16"):
        signatures("nn", "nn", **pruning)


@pytest.mark.parametrize(
    ("entry", "is_dropped"),
    [
        ("{source: p}", lambda op: op.source == "p"),
        ("{target: n}", lambda op: op.target == "n"),
        ("{signature: ab->c}", lambda op: op.signature == "ab->c"),
        ("{signature: ab->ab}", lambda op: op.signature == "ab->ab"),
        ("{target: q, signature: a->bc}", lambda op: (op.target, op.signature) == ("q", "a->bc")),
        ("{}", lambda op: True),
    ],
)
def test_a_drop_takes_any_type_that_it_leaves_out_but_no_identity(entry, is_dropped):
    def listed(drops):
        text = "nodes: [n, m]\nedges: {p: [n, n], q: [n, m], r: [n, m]}\noperators: {drop: [%s]}"
        pairs = enumerate_schema(parse_blueprint(text % drops).schema)
        return [op for pair in pairs for op in pair.operators]

    assert listed(entry) == [op for op in listed("") if op.is_identity or not is_dropped(op)]
    assert listed(entry) != listed("")
