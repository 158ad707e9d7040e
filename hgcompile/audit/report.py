"""One self-contained HTML page about a blueprint and, if there is one, its trained model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from hgcompile.audit.costs import module_costs
from hgcompile.audit.diagram import place_types
from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.listing import count
from hgcompile.compiler.naming import Names
from hgcompile.compiler.operators import Pair, enumerate_schema
from hgcompile.compiler.type_graph import reach_warnings
from hgcompile.compiler.wording import arithmetic, declaration, derivations, describe, display
from hgcompile.resources import TEMPLATES
from hgcompile.version import __version__

if TYPE_CHECKING:
    from hgcompile.audit.run_summary import RunSummary

MAX_LABEL = 24
EXAMPLE_NODES, EXAMPLE_ROWS = 10_000, 50_000


def render_report(
    blueprint: Blueprint,
    width: int,
    weights: Sequence[Mapping[str, Any]] = (),
    run: "RunSummary | None" = None,
) -> str:
    """`weights` comes from `weight_shares` and `run` from `summarise`, which need torch."""
    schema = blueprint.schema
    pairs = enumerate_schema(schema)
    data = {
        **_types(schema, pairs, run.rows if run else {}),
        **_operators(schema, pairs),
        "opens": divmod(
            max(range(len(pairs)), key=lambda n: _interest(pairs[n])), len(schema.types)
        ),
        "costs": module_costs(blueprint, pairs, with_model=run is None or run.has_layers),
        "weights": weights,
    }
    environment = Environment(
        loader=FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    totals = {"node types": len(schema.nodes), "edge types": len(schema.edges)}
    totals["operators"] = count(pairs)
    if (complete := sum(pair.complete for pair in pairs)) != count(pairs):
        totals["before pruning"] = complete
    return environment.get_template("report/page.html.j2").render(
        name=display(blueprint.name),
        version=__version__,
        fingerprint=schema.fingerprint,
        totals=totals.items(),
        warnings=[line.partition(": warning: ")[2] for line in reach_warnings(blueprint)],
        derived=derivations(schema),
        width=width,
        has_weights=bool(weights),
        run=run,
        data=data,
    )


def _types(schema: Schema, pairs: Sequence[Pair], rows: Mapping[str, int]) -> dict[str, Any]:
    numbers = {name: number for number, name in enumerate(schema.types)}
    labels = {name: _label(name) for name in schema.types}
    boxes, canvas = place_types(schema, labels) or ({}, None)
    operators: Counter[str] = Counter()
    for pair in pairs:
        operators.update(dict.fromkeys((pair.source.name, pair.target.name), len(pair.operators)))
    types = [
        {
            "name": display(name),
            "label": labels[name],
            "declaration": declaration(relation),
            "isNode": relation.is_node,
            "slots": [numbers[slot] for slot in relation.slots],
            "roles": relation.roles and list(map(_label, relation.roles)),
            "rows": rows.get(name, EXAMPLE_NODES if relation.is_node else EXAMPLE_ROWS),
            "operators": operators[name],
            "box": boxes.get(name),
        }
        for name, relation in schema.types.items()
    ]
    return {"types": types, "canvas": canvas, "rowsAreReal": bool(rows)}


def _label(name: str) -> str:
    """Long names, such as RDF terms, tend to differ at their ends."""
    text = display(name)
    return text if len(text) <= MAX_LABEL else f"{text[:7]}…{text[8 - MAX_LABEL :]}"


def _operators(schema: Schema, pairs: Sequence[Pair]) -> dict[str, Any]:
    """Texts repeat a great deal, so the page holds each once and refers to it by number."""
    names = Names(schema)
    words: dict[str, int] = {}

    def numbered(*texts: str) -> list[int]:
        return [words.setdefault(text, len(words)) for text in texts]

    listed = [
        {
            "arithmetic": numbered(arithmetic(pair))[0],
            "operators": [
                numbered(operator.signature, *describe(operator, pair), names.locate(operator))
                for operator in pair.operators
            ],
        }
        for pair in pairs
    ]
    return {"pairs": listed, "words": list(words)}


def _interest(pair: Pair) -> tuple[bool, int]:
    """The page opens on the largest pair that has pictures."""
    return max(len(pair.source.slots), len(pair.target.slots)) <= 2, len(pair.operators)
