"""`match` and `cycles`: what they are read as, and each mistake with its line."""

import pytest

from hgcompile.blueprint import parse_blueprint
from hgcompile.errors import UserError
from hgcompile.runtime.patterns import Cycles, Match, Term

START = """\
nodes: [atom, ring, site]
edges:
  bond: {nodes: [atom, atom], unordered: true}
  at: [atom, site]
  next: [atom, atom]
"""
PAIR = "x: {nodes: [atom, atom], roles: [a, b], "
SIDE = "{nodes: [ring, atom, atom], unordered: true, cycles: {of: bond, longest: 6}}"


def schema_of(*lines):
    return parse_blueprint(START + "".join(f"  {line}\n" for line in lines), "b.yaml").schema


def test_derived_types_come_after_those_that_they_need():
    schema = schema_of(
        "a: {nodes: [ring], roles: [r], match: ' ring (r),side(r,a,b) , '}", f"side: {SIDE}"
    )
    terms = (Term("ring", ("r",)), Term("side", ("r", "a", "b"), ((1, 2),)))
    rings = Cycles("bond", 6)
    assert list(schema.derived.items()) == [
        ("side", rings),
        ("ring", rings),
        ("a", Match(("r",), terms)),
    ]


def test_the_fingerprint_follows_a_pattern_but_not_its_spelling():
    def fingerprint(rest):
        return schema_of(PAIR + rest + "}").fingerprint

    shared = fingerprint("match: 'at(a, s), at(b, s)'")
    assert shared == fingerprint("match: 'at(b,t),at(a,t)'")
    assert len({shared, fingerprint("match: 'at(a, s), at(b, t)'"), fingerprint("")}) == 3


@pytest.mark.parametrize(
    "match",
    [
        "at(a, s), at(b, s)",
        "atom(a), atom(b)",
        "atom(a), bond(b, a)",
        "bond(a, c), bond(c, d), bond(d, b)",
        "next(a, b), next(b, a)",
    ],
)
def test_a_pattern_that_a_swap_keeps_may_be_unordered(match):
    assert schema_of(f"{PAIR}unordered: true, match: '{match}'}}").types["x"].unordered


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (PAIR + "match: 'bnd(a, b)'}", "unknown type 'bnd'; did you mean 'bond'?"),
        (PAIR + "match: 'bond(a, b) bond(b, c)'}", "has no term at 'bond(a, b) bond(b, c)'"),
        (PAIR + "match: 'bond(a, b), a != b'}", "has no term at 'a != b'"),
        (PAIR + "match: 'bond(a, b), a != b'}", "always different nodes"),
        (PAIR + "match: 'bond(a, b), bond(B, c)'}", "has both 'b' and 'B'"),
        (PAIR + "match: 'bond(a, b), bond(b, a.)'}", "'a.' is no variable"),
        (PAIR + "match: 'bond(a, _), bond(b, _)'}", "'_' is no variable"),
        (PAIR + "match: 'bond(a, b), not next(a, b)'}", "cannot ask that a row be absent"),
        ("x: " + SIDE.replace("ring", "loop"), "'loop'; add it to `nodes`"),
        (PAIR + "match: 'bond(a, )'}", "has no term at 'bond(a, )'"),
        (PAIR + "match: bond(a, b)}", "all in quotes"),
        (PAIR + "match: [bond]}", "edges.x.match is a list; write terms in quotes"),
        (PAIR + "match: 'bond(a, b, c)'}", "bond(a, b, c) needs a variable for each of"),
        (PAIR + "match: 'at(a, b)'}", "'b' is of type 'atom', but at(a, b) has 'site' there"),
        (PAIR + "match: 'bond(a, c)'}", "the role 'b' is in no term"),
        (PAIR + "match: 'x(b, a)'}", "in a circle, 'x' -> 'x'"),
        (PAIR + "match: 'bond(a, b)', features: 2}", "no data gives it features"),
        (PAIR + "match: 'bond(a, b)', cycles: {of: bond, longest: 4}}", "keep one"),
        (PAIR + "unordered: true, match: 'next(a, b)'}", "swapping 'a' and 'b' changes"),
        (PAIR + "symmetric: true, match: 'bond(a, b), at(a, s)'}", "is not symmetric in them"),
        (PAIR + f"match: '{'bond(a, b), ' * 33}'}}", "more terms than the limit of 32"),
        (PAIR + f"match: 'bond(a, b){''.join(f',atom(h{i})' for i in range(9))}'}}", "9 hidden"),
        ("x: {nodes: [atom, atom], match: 'bond(a, b)'}", "add `roles`"),
        ("x: " + SIDE.replace("bond", "bonds"), "unknown edge type 'bonds'; did you mean 'bond'?"),
        ("x: " + SIDE.replace("bond", "at"), "two slots of one node type, unlike 'at'"),
        ("x: " + SIDE.replace("6", "2"), "longest is '2'; write a whole number that is at least 3"),
        ("x: " + SIDE.replace(", longest: 6", ""), "has no 'longest'"),
        ("x: " + SIDE.replace("ring", "atom"), "write `nodes: [ring, atom, atom]`"),
        ("x: " + SIDE.replace("true", "false"), "add `unordered: [[1, 2]]`"),
        (f"x: [ring, site]\n  side: {SIDE}", "'ring' holds cycles that the graph finds"),
    ],
)
def test_a_mistake_names_its_line_and_a_remedy(line, message):
    with pytest.raises(UserError) as error:
        schema_of(line)
    assert message in str(error.value)
    assert all(line.startswith("b.yaml:6:") for line in str(error.value).splitlines())


def test_a_node_type_holds_the_cycles_of_one_edge_type():
    with pytest.raises(UserError, match=r"b.yaml:7:15: node type 'ring' already holds"):
        schema_of(f"x: {SIDE}", f"y: {SIDE}")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("data: {types: {ring: {key: id}}}", "7:16: 'ring' is a derived type, so no table"),
        ("task: {predict: class, target: ring}", "7:24: 'ring' is a derived type, so it cannot"),
        ("task: {predict: link, target: [bond, x]}", "7:23: 'x' is a derived type, so it cannot"),
        ("train: {embeddings: [atom, ring]}", "7:9: 'ring' is a derived type, so its nodes"),
    ],
)
def test_a_derived_type_has_no_table_and_is_no_target(line, message):
    with pytest.raises(UserError, match=message):
        parse_blueprint(f"{START}  x: {SIDE}\n{line}")
