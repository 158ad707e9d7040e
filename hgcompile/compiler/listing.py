"""The list of a schema's operators: as a table, as Markdown and as JSON."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.budget import pruning_text
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.naming import Names
from hgcompile.compiler.operators import Pair
from hgcompile.compiler.type_graph import mermaid
from hgcompile.compiler.wording import (
    arithmetic,
    counted,
    declaration,
    derivations,
    describe,
    display,
    formula,
    heading,
)
from hgcompile.runtime.patterns import Cycles, Pattern

MAX_LISTED = 2_000  # Above this many operators a listing gives way to a summary.

Row = Sequence[str]

NOTATION = """\
A signature has a letter for each slot of the source, then for each slot of the target. Slots with
one letter hold one node. Letters only on the left are pooled over (the contraction), and letters
only on the right are broadcast over (the expansion). In a formula, `x` is the source, `y` is the
target and `W` is the operator's own weight. `Σ` stands for the layer's pool (sum, mean or max) over
the rows that are stored, which takes in repeated rows too. The last column names the values that
compute the operator in `layers.py`."""

SWAPS = """\
The slots of a type that share a mark, as in `bond(atom*, atom*)`, are unordered. Signatures that
differ by swaps among them are one operator, which is listed by one of them. It pools a source row
under each way to read it, and a target row adds up what each way to read it receives. Such a pair's
count was checked against Burnside's lemma."""

DERIVED = "`Graph` finds the rows of the derived types. Different variables are different nodes."

SEE_MORE = "`hgcompile ops BLUEPRINT --source TYPE` lists those of one type, and `--full` all"


def count(pairs: Iterable[Pair]) -> int:
    return sum(len(pair.operators) for pair in pairs)


def totals(pairs: Sequence[Pair]) -> str:
    complete = sum(pair.complete for pair in pairs)
    pruned = "" if complete == count(pairs) else f" (pruned from {complete:,})"
    return (
        f"{counted(count(pairs), 'operator')}{pruned} over {counted(len(pairs), 'pair')} of types"
    )


def type_counts(schema: Schema) -> str:
    both = f"{counted(len(schema.nodes), 'node type')}, {counted(len(schema.edges), 'edge type')}"
    return f"{both} ({len(schema.derived):,} derived)" if schema.derived else both


def as_table(pairs: Sequence[Pair], summary: bool = False) -> str:
    if summary:
        return "\n".join([*aligned(_by_type(pairs)), "", f"{totals(pairs)}.", f"{SEE_MORE}."])
    lines = []
    for pair in pairs:
        rows = [(operator.signature, *describe(operator, pair)) for operator in pair.operators]
        lines += [f"{heading(pair)}: {arithmetic(pair)}", *(f"  {x}" for x in aligned(rows)), ""]
    return "\n".join([*lines, f"{totals(pairs)}."])


def as_markdown(blueprint: Blueprint, pairs: Sequence[Pair], summary: bool = False) -> str:
    schema = blueprint.schema
    parts = [
        f"# Operators of {_escaped(display(blueprint.name))}",
        f"{type_counts(schema)}: {totals(pairs)}.\n"
        "Each pair's count, before any pruning, was checked against its product of Bell numbers.",
    ]
    if (pruning := pruning_text(schema.pruning)) != "{}":
        parts.append(f"Pruning: `{pruning}`.")
    parts.append(f"```mermaid\n{mermaid(schema)}\n```")
    if derived := derivations(schema):
        parts += [DERIVED, "\n".join(f"- {_escaped(line)}" for line in derived)]
    if summary:
        parts += [f"There are too many to list here:\n{SEE_MORE}.", "## By type"]
        parts += [_markdown_table(_by_type(pairs)), "## By shape of pair"]
        return "\n\n".join([*parts, _markdown_table(_by_arithmetic(pairs))])

    names = Names(schema)
    parts += [NOTATION, *[SWAPS] * any(edge.unordered for edge in schema.edges)]
    for target in dict.fromkeys(pair.target for pair in pairs):
        parts.append(f"## Into {_escaped(display(target.name))}")
        for pair in (pair for pair in pairs if pair.target is target):
            parts += [f"### {_escaped(heading(pair))}", arithmetic(pair)]
            lines = ["| Signature | Formula | Contraction | Expansion | Code |", "|---" * 5 + "|"]
            for operator in pair.operators:
                words = " | ".join(map(_escaped, describe(operator, pair)))
                code = _code(names.locate(operator))
                lines.append(
                    f"| `{operator.signature}` | `{formula(operator)}` | {words} | {code} |"
                )
            if pair.operators:
                parts.append("\n".join(lines))
    return "\n\n".join(parts)


def as_json(blueprint: Blueprint, pairs: Sequence[Pair]) -> str:
    """One object, with each pair and each operator on a line of its own."""
    counts, operators = [], []
    for pair in pairs:
        ends = {"source": pair.source.name, "target": pair.target.name}
        counts.append({**ends, "complete": pair.complete, "kept": len(pair.operators)})
        for operator in pair.operators:
            contraction, expansion = describe(operator, pair)
            words = {"contraction": contraction, "expansion": expansion}
            operators.append({**ends, "signature": operator.signature, **words})

    def lines(items: Iterable[object]) -> str:
        return "[" + ",".join(f"\n    {json.dumps(item)}" for item in items) + "\n  ]"

    derived = [_as_declared(name, pattern) for name, pattern in blueprint.schema.derived.items()]
    return (
        f'{{\n  "name": {json.dumps(blueprint.name)},\n'
        f'  "fingerprint": "{blueprint.schema.fingerprint}",\n'
        + (f'  "derived": {lines(derived)},\n' if derived else "")
        + f'  "pairs": {lines(counts)},\n  "operators": {lines(operators)}\n}}'
    )


def _as_declared(name: str, pattern: Pattern) -> dict[str, object]:
    if isinstance(pattern, Cycles):
        return {"type": name, "cycles": pattern._asdict()}
    return {"type": name, "roles": pattern.roles, "match": ", ".join(map(str, pattern.terms))}


def aligned(rows: Sequence[Row]) -> list[str]:
    """Rows as lines of a terminal, in columns."""
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    padded = (
        (cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True))
        for row in rows
    )
    return ["  ".join(cells).rstrip() for cells in padded]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _by_type(pairs: Sequence[Pair]) -> list[Row]:
    onward: Counter[str] = Counter()
    inward: Counter[str] = Counter()
    for pair in pairs:
        onward[pair.source.name] += len(pair.operators)
        inward[pair.target.name] += len(pair.operators)
    types = {end.name: end for pair in pairs for end in (pair.source, pair.target)}
    rows = [(declaration(t), f"{onward[name]:,}", f"{inward[name]:,}") for name, t in types.items()]
    return [("Type", "Operators from it", "Operators into it"), *rows]


def _by_arithmetic(pairs: Sequence[Pair]) -> list[Row]:
    groups: dict[str, list[Pair]] = {}
    for pair in sorted(pairs, key=lambda pair: -pair.complete):
        groups.setdefault(arithmetic(pair), []).append(pair)
    rows = [(text, f"{len(group):,}", heading(group[0])) for text, group in groups.items()]
    return [("Count", "Pairs", "For example"), *rows]


def _markdown_table(rows: Sequence[Row]) -> str:
    head, *body = (f"| {' | '.join(map(_escaped, row))} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def _code(text: str) -> str:
    """Backticks admit no escapes, so code that holds a name with punctuation is written as HTML."""
    return (
        f"`{text}`"
        if re.fullmatch(r'(x\["[-\w .]+"\])?[-\w .>]*', text)
        else f"<code>{_escaped(text)}</code>"
    )


def _escaped(text: str) -> str:
    """Character references, unlike backslashes, mean the same in every Markdown and table cell."""
    special = r"[\\`*{}\[\]<|&#~$!@:]|(?<! -)>|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(special, lambda match: f"&#{ord(match[0])};", text)
