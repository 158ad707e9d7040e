"""Read `match` and `cycles`, which say where the rows of a derived type come from."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from graphlib import CycleError
from itertools import pairwise
from typing import Any

from hgcompile.blueprint.rules import Entry, Keys, Number, Problem, Reading, Record, Text
from hgcompile.blueprint.schema import Relation, in_order_of_need
from hgcompile.errors import suggest
from hgcompile.runtime.patterns import SHORTEST_CYCLE, Cycles, Match, Pattern, Term
from hgcompile.runtime.swaps import Groups, peers

MAX_TERMS = 32
MAX_HIDDEN = 8  # A swap is checked against the renamings of these.
LONGEST_CYCLE = 64

EXAMPLE = '"bond(a, b), bond(b, c)"'
TERM = re.compile(r"([^(),]+)\(([^()]*)\)\s*(?:,|\Z)")

MATCH = Text(f"terms in quotes, such as {EXAMPLE}")
CYCLES = Record(
    {
        "of": Entry(Text("the name of an edge type"), "The relation to follow.", required=True),
        "longest": Entry(
            Number(whole=True, min=SHORTEST_CYCLE, max=LONGEST_CYCLE),
            "The most nodes in a cycle.",
            required=True,
        ),
    }
)

Types = Mapping[str, Relation | None]  # An edge type with a mistake in it is None.


class Mistake(Exception):
    """The keys of the entry to blame, from the edge type's on, and the message."""


def with_patterns(
    types: Types, edges: Mapping[str, Any], reading: Reading
) -> dict[str, Relation | None]:
    """The types, of which the derived ones have their patterns. `edges` is that section."""
    found = dict(types)
    for name, value in edges.items():
        edge = types[name]
        if edge and not edge.is_node and isinstance(value, dict):
            try:
                pattern = _pattern(edge, value, found)
            except Mistake as mistake:
                reading.report(("edges", name, *mistake.args[0]), mistake.args[1])
                found[name] = None
                continue
            found[name] = replace(edge, derived=pattern)
            if isinstance(pattern, Cycles):
                found[edge.slots[0]] = Relation(edge.slots[0], edge.slots[:1], derived=pattern)
    if all(found.values()):
        for name, problem in _conflicts({n: r for n, r in found.items() if r}):
            reading.report(("edges", name), problem)
    return found


def misuses(values: Mapping[str, Any], types: Types) -> Iterator[Problem]:
    """The entries of a whole blueprint that name a derived type where only a stored one will do."""
    reasons: dict[Keys, str] = {
        ("data", "types"): "no table holds its rows; remove the entry",
        ("task", "target"): "it cannot be the target; predict the types that it is found from",
        ("task", "forecast", "of"): "its rows have no columns; forecast a type that has a table",
        ("train", "embeddings"): "its nodes have no ids; remove it from the list",
    }
    for keys, reason in reasons.items():
        value: Any = values
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        for name in value if isinstance(value, dict | tuple) else [value]:
            if (relation := types.get(name)) and relation.derived:
                yield (*keys, name), f"{name!r} is a derived type, so {reason}"


def _pattern(edge: Relation, value: Mapping[str, Any], types: Types) -> Pattern | None:
    keys = [key for key in ("match", "cycles") if key in value]
    if not keys:
        return None
    if len(keys) > 1:
        raise Mistake(["cycles"], f"edge type {edge.name!r} has `match` and `cycles`; keep one")
    if edge.features:
        problem = f"edge type {edge.name!r} is derived, so no data gives it features"
        raise Mistake(["features"], f"{problem}; remove `features`")
    if "match" in value:
        return _match(edge, value["match"], types)
    return _cycles(edge, Cycles(**value["cycles"]), types)


def _match(edge: Relation, text: str, types: Types) -> Match:
    what = f"the match of {edge.name!r}"
    if edge.roles is None:
        remedy = "add `roles` with the variable of each slot, as in `roles: [a, b]`"
        raise Mistake(["match"], f"{what} needs to know which variables make a row; {remedy}")
    terms = []
    node_type = dict(zip(edge.roles, edge.slots, strict=True))
    for term in _terms(text, what):
        if term.type not in types and re.match(r"not\s|[!~]", term.type):
            raise Mistake(["match"], f"{what} cannot ask that a row be absent; remove {term}")
        if term.type not in types:
            problem = f"{what} names unknown type {term.type!r}"
            raise Mistake(["match"], f"{problem}; {suggest(term.type, types)}")
        if (source := types[term.type]) is None:
            return Match(edge.roles, ())  # That type's own mistake is reported.
        if len(term.variables) != len(source.slots):
            problem = f"in {what}, {term} needs a variable for each of {list(source.slots)}"
            raise Mistake(["match"], f"{problem}; give it {len(source.slots)}")
        for variable, node in zip(term.variables, source.slots, strict=True):
            if variable not in node_type:
                _check_hidden(variable, node_type, what)
            if node_type.setdefault(variable, node) != node:
                both = f"of type {node_type[variable]!r}, but {term} has {node!r} there"
                remedy = "check the order of the variables"
                raise Mistake(["match"], f"in {what}, {variable!r} is {both}; {remedy}")
        terms.append(term._replace(unordered=_groups(source)))

    match = Match(edge.roles, tuple(dict.fromkeys(terms)))
    for role in edge.roles:
        if not any(role in term.variables for term in terms):
            remedy = f"use it in one, or add {node_type[role]}({role}) for any such node"
            raise Mistake(["match"], f"the role {role!r} is in no term of {what}; {remedy}")
    if (hidden := len(node_type) - len(edge.roles)) > MAX_HIDDEN:
        problem = f"{what} has {hidden} hidden variables, and the limit is {MAX_HIDDEN}"
        raise Mistake(["match"], f"{problem}; make a part of it a derived type of its own")
    for group in _groups(edge):
        for a, b in pairwise(edge.roles[slot] for slot in group):
            if not _is_kept(match, {a: b, b: a}, node_type):
                key = "symmetric" if edge.symmetric else "unordered"
                problem = f"swapping {a!r} and {b!r} changes {what}, so it is not {key} in them"
                remedy = "remove that, or make the types of its terms unordered too"
                raise Mistake([key], f"{problem}; {remedy}")
    return match


def _check_hidden(variable: str, others: Iterable[str], what: str) -> None:
    """A mistyped variable would be a new one, and the match another without a word."""
    if not variable.isidentifier() or variable == "_":
        raise Mistake(["match"], f"in {what}, {variable!r} is no variable; write a name such as c")
    for other in others:
        if other.casefold() == variable.casefold():
            problem = f"{what} has both {other!r} and {variable!r}"
            raise Mistake(["match"], f"{problem}; spell them alike, or give one another name")


def _groups(relation: Relation) -> Groups:
    return ((0, 1),) if relation.symmetric else relation.unordered


def _terms(text: str, what: str) -> Iterator[Term]:
    text, at = text.strip(), 0
    for _ in range(MAX_TERMS):
        found = TERM.match(text, at)
        variables = tuple(name.strip() for name in found[2].split(",")) if found else ()
        if found is None or not all(variables):
            remedy = f"write terms with commas between them, all in quotes: {EXAMPLE}"
            if "!=" in text or "<>" in text:
                remedy = "different variables are always different nodes, so remove the comparison"
            problem = f"{what} has no term at {text[at:].strip()[:40]!r}"
            raise Mistake(["match"], f"{problem}; {remedy}")
        yield Term(found[1].strip(), variables)
        if (at := found.end()) == len(text):
            return
    problem = f"{what} has more terms than the limit of {MAX_TERMS}"
    raise Mistake(["match"], f"{problem}; make a part of it a derived type of its own")


def _is_kept(match: Match, swap: Mapping[str, str], node_type: Mapping[str, str]) -> bool:
    """Whether some renaming of the hidden variables turns the swapped terms into the terms."""
    terms = [term for term in match.terms if term.type != node_type[term.variables[0]]]
    hidden = match.variables[len(match.roles) :]
    stated = {_renamed(term, {v: v for v in term.variables}) for term in terms}

    def completes(names: dict[str, str]) -> bool:
        if any(_renamed(t, names) not in stated for t in terms if names.keys() >= {*t.variables}):
            return False
        if (variable := next((v for v in hidden if v not in names), None)) is None:
            return True
        free = (v for v in hidden if v not in names.values())
        return any(
            completes(names | {variable: v}) for v in free if node_type[v] == node_type[variable]
        )

    return completes({role: swap.get(role, role) for role in match.roles})


def _renamed(term: Term, names: Mapping[str, str]) -> tuple[object, ...]:
    """A value that is the same for each order in which the renamed term can be written."""
    places = (peers(slot, term.unordered)[0] for slot in range(len(term.variables)))
    return term.type, *sorted(zip(places, map(names.get, term.variables), strict=True))


def _cycles(edge: Relation, cycles: Cycles, types: Types) -> Cycles:
    what = f"the cycles of {edge.name!r}"
    if cycles.of not in types:
        problem = f"{what} name unknown edge type {cycles.of!r}"
        raise Mistake(["cycles", "of"], f"{problem}; {suggest(cycles.of, types)}")
    if (source := types[cycles.of]) is None:
        return cycles
    ring, node = types[edge.slots[0]], source.slots[0]
    if source.slots != (node, node):
        problem = f"{what} need a relation with two slots of one node type, unlike {cycles.of!r}"
        raise Mistake(["cycles", "of"], f"{problem}; name one, or derive one with `match`")
    if ring is None or ring.name == node or edge.slots[1:] != source.slots:
        problem = f"a row of {edge.name!r} is a cycle and the two ends of one of its sides"
        remedy = f"write `nodes: [ring, {node}, {node}]`, with a new node type for the cycles"
        raise Mistake(["nodes"], f"{problem}; {remedy}")
    if edge.unordered != ((1, 2),):
        problem = f"a side in {edge.name!r} has no direction"
        raise Mistake(["cycles"], f"{problem}; add `unordered: [[1, 2]]`")
    if ring.derived:
        problem = f"node type {ring.name!r} already holds other cycles"
        raise Mistake(["nodes", 0], f"{problem}; give {edge.name!r} a node type of its own")
    if ring.features:
        problem = f"node type {ring.name!r} holds {what}, so no data gives it features"
        raise Mistake(["nodes", 0], f"{problem}; remove its `features`")
    return cycles


def _conflicts(types: Mapping[str, Relation]) -> Iterator[tuple[str, str]]:
    for name, relation in types.items():
        for node in dict.fromkeys(relation.slots):
            if types[node].derived and not relation.derived:
                problem = f"{node!r} holds cycles that the graph finds, so no data can name one"
                yield name, f"{problem}; give edge type {name!r} a `match`, or remove it"
    try:
        in_order_of_need(types)
    except CycleError as error:
        circle = error.args[1][::-1]
        name = next(name for name in circle if not types[name].is_node)
        problem = f"derived types need each other in a circle, {' -> '.join(map(repr, circle))}"
        yield name, f"{problem}; find one of them from other types"
