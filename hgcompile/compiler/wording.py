"""Operators and their counts in words, shared by listings, the report and the checks."""

from collections.abc import Callable, Iterable

from hgcompile.blueprint.counting import bell, bell_product, pair_shape
from hgcompile.blueprint.schema import Relation, Schema
from hgcompile.compiler.operators import Operator, Pair
from hgcompile.runtime.patterns import Match


def display(name: str) -> str:
    """A name on one line: as written, or quoted with escapes if part of it would be invisible."""
    return name if name.isprintable() and name == name.strip() else repr(name)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def declaration(relation: Relation, spell: Callable[[str], str] = display) -> str:
    """`paper`, or `writes(author, paper)`. The slots of an unordered group share a mark:
    `angle(atom*, atom, atom*)`, and `**` for a second group."""
    if relation.is_node:
        return spell(relation.name)
    marks = {slot: "*" * n for n, group in enumerate(relation.unordered, 1) for slot in group}
    slots = (spell(node) + marks.get(slot, "") for slot, node in enumerate(relation.slots))
    return f"{spell(relation.name)}({', '.join(slots)})"


def derivations(schema: Schema) -> list[str]:
    """A sentence for each derived type, which says what its rows are."""
    lines = []
    for name, pattern in schema.derived.items():
        edge = schema.types[name]
        if isinstance(pattern, Match):
            terms = (_applied(term.type, term.variables) for term in pattern.terms)
            line = f"{_applied(name, pattern.roles)} has a row wherever {', '.join(terms)}"
            if hidden := pattern.variables[len(pattern.roles) :]:
                line += f", for some {', '.join(map(display, hidden))}"
            lines.append(f"{line}.")
        elif not edge.is_node:
            cycle = f"chordless cycle of {display(pattern.of)} with up to {pattern.longest} nodes"
            lines.append(
                f"{display(edge.slots[0])} has a node for each {cycle}, and {display(name)} has "
                "a row for each of its sides."
            )
    return lines


def _applied(name: str, variables: Iterable[str]) -> str:
    return f"{display(name)}({', '.join(map(display, variables))})"


def arithmetic(pair: Pair) -> str:
    """`Bell(1) x Bell(3) = 1 x 5 = 5 operators`, and how many of them pruning keeps."""
    sizes = [m + n for m, n in pair_shape(pair.source, pair.target)]
    steps = [" x ".join(f"Bell({size})" for size in sizes)]
    if len(sizes) > 1 and pair.complete > 1:
        steps.append(" x ".join(f"{bell(size):,}" for size in sizes))
    kept = "" if len(pair.operators) == pair.complete else f", {len(pair.operators):,} kept"
    total = counted(pair.complete, "operator") + kept
    if pair.source.unordered or pair.target.unordered:
        total = f"{bell_product(pair.source, pair.target):,} signatures, up to swaps {total}"
    return " = ".join([*steps, total])


def heading(pair: Pair) -> str:
    return f"{declaration(pair.source)} -> {declaration(pair.target)}"


def describe(operator: Operator, pair: Pair) -> tuple[str, str]:
    """The contraction and the expansion, naming slots by the letters of the signature."""
    if operator.is_identity:
        return "take each row", "leave it in place"
    left, right = operator.signature.split("->")
    return _contraction(left, right, pair.source), _expansion(left, right, pair.target)


def formula(operator: Operator) -> str:
    """`y[b,c] += Σ_a x[a,b] W`"""
    left, right = operator.signature.split("->")
    pooled = "".join(letter for letter in dict.fromkeys(left) if letter not in right)
    return f"y[{','.join(right)}] += {f'Σ_{pooled} ' if pooled else ''}x[{','.join(left)}] W"


def _contraction(left: str, right: str, source: Relation) -> str:
    names = _letter_names(left, source)
    kept = _grouped(name for letter, name in names.items() if letter in right)
    pooled = " and ".join(name for letter, name in names.items() if letter not in right)
    if len(names) < len(left):
        start = f"take {_diagonal(left)}"
        if not pooled:
            return start
        return f"{start}, pool over {pooled} for each {kept}" if kept else f"{start}, pool it all"
    if not kept:
        return "pool everything"
    return f"pool over {pooled} for each {kept}" if pooled else f"take each {kept}"


def _expansion(left: str, right: str, target: Relation) -> str:
    names = _letter_names(right, target)
    free = [name for letter, name in names.items() if letter not in left]
    along = " and ".join(free)
    if len(names) < len(right):
        if not free:
            return f"place on {_diagonal(right)}"
        over = f" over {along}" if len(free) < len(names) else ""
        return f"broadcast{over} onto {_diagonal(right)}"
    if len(free) == len(names):
        return "broadcast to every row"
    if free:  # Among slots of one node type, only the order tells `ab` from `ba`.
        is_plain = len(set(target.slots)) == len(target.slots)
        return f"broadcast over {along}" + ("" if is_plain else f" to {_grouped(right)}")
    if (left, right) == ("ab", "ba"):
        return "transpose"
    return f"place at {_grouped(names.values())}"


def _letter_names(letters: str, relation: Relation) -> dict[str, str]:
    """`{"a": "author a"}`: each letter, after the role or node type of the first slot it fills."""
    slots = relation.roles or relation.slots
    return {letter: f"{display(slots[letters.index(letter)])} {letter}" for letter in letters}


def _grouped(names: Iterable[str]) -> str:
    names = list(names)
    return f"({', '.join(names)})" if len(names) > 1 else "".join(names)


def _diagonal(letters: str) -> str:
    return "the diagonal" if len(set(letters)) == 1 else f"the rows {_grouped(letters)}"
