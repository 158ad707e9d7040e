from dataclasses import replace

import pytest

from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.budget import Census, fitting_pruning, pruning_text
from hgcompile.blueprint.schema import Pruning
from hgcompile.compiler.operators import enumerate_schema

SCHEMA = parse_blueprint(
    "nodes: [a, b]\nedges: {e: [a, a, a], f: [a, a, a], g: [b, a], h: [a, b], i: [a]}"
).schema


def listed(pruning):
    return sum(len(pair.operators) for pair in enumerate_schema(replace(SCHEMA, pruning=pruning)))


@pytest.mark.parametrize("diagonals", [True, False])
@pytest.mark.parametrize("max_shared", [None, 0, 1, 2])
def test_the_census_equals_the_enumeration(diagonals, max_shared):
    pruning = Pruning(diagonals, max_shared)
    assert Census(SCHEMA).total(pruning) == listed(pruning)


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        (Pruning(), "{}"),
        (Pruning(max_shared=2), "{max_shared: 2}"),
        (Pruning(diagonals=False), "{diagonals: false}"),
        (Pruning(diagonals=False, max_shared=1), "{diagonals: false, max_shared: 1}"),
    ],
)
def test_the_pruning_offered_is_the_lightest_that_fits(wanted, text):
    tight = replace(SCHEMA, pruning=Pruning(max_operators=listed(wanted)))
    assert pruning_text(fitting_pruning(tight)) == text
