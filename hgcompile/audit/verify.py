"""Test the package that is on disk against the blueprint that it should implement."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from types import ModuleType

import torch

from hgcompile.audit.derived_checks import derived_results
from hgcompile.audit.findings import Result, crash, run_check
from hgcompile.audit.halo_checks import HALO_CHECKS, Trial, halo_faults
from hgcompile.audit.kernel_checks import kernel_results
from hgcompile.audit.layer_checks import (
    LAYERS,
    Bench,
    agreement_faults,
    equivariance_faults,
    expected_keys,
    signature_faults,
)
from hgcompile.audit.rank import Matrices
from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.budget import is_large
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.header import fingerprint_of
from hgcompile.compiler.importing import import_package
from hgcompile.compiler.listing import aligned, count
from hgcompile.compiler.operators import Pair, enumerate_schema
from hgcompile.compiler.wording import counted
from hgcompile.errors import UserError
from hgcompile.progress import progress_bar
from hgcompile.runtime.wiring import POOLS

MAX_IN_FULL = 5_000  # A schema with more operators is tested by shape of pair.
MAX_PER_PAIR = 512
MAX_WEIGHTS = 10_000_000  # In the layer that measures rank, which has a channel per operator.


@dataclass(frozen=True)
class Verdict:
    results: tuple[Result, ...]
    notes: tuple[str, ...]  # What was left untested.

    @property
    def faults(self) -> list[str]:
        return [f"{r.module}, {r.check}: {fault}" for r in self.results for fault in r.faults]

    def table(self) -> str:
        rows = [(r.module, r.check, r.outcome, r.scope) for r in self.results]
        return "\n".join(aligned([("Module", "Check", "Result", "Tested"), *rows]))


def verify_package(blueprint: Blueprint, folder: Path) -> Verdict:
    package = _imported(blueprint, folder)
    pairs = enumerate_schema(blueprint.schema, is_large(blueprint.schema))
    chosen, notes = choose_pairs(pairs)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        results = _results(package, blueprint.schema, pairs, chosen)
        total = 3 * len(LAYERS) + 3 + len(HALO_CHECKS) + bool(blueprint.schema.derived)
        title = f"Verifying {counted(count(pairs), 'operator')}"
        quiet = False if count(pairs) > MAX_IN_FULL else None  # None: but for a terminal.
        shown = progress_bar(
            results, desc=title, total=total, unit="check", leave=False, disable=quiet
        )
        return Verdict(tuple(shown), tuple(notes))


def choose_pairs(pairs: Sequence[Pair]) -> tuple[list[Pair], list[str]]:
    """The pairs to test operator by operator, and what that leaves out."""
    chosen, notes = list(pairs), []
    if count(pairs) > MAX_IN_FULL:
        # A type's pair with itself passes through each of the type's contractions and expansions.
        by_shape = {_shape(p): p for p in random.Random(0).sample(pairs, len(pairs))}
        chosen = [p for p in pairs if p.source is p.target or by_shape[_shape(p)] is p]
        if len(chosen) < len(pairs):
            notes.append(
                f"The schema is wide, so agreement, entries and rank were tested on one pair of "
                f"each distinct shape, and on each type with itself: "
                f"{len(chosen):,} of {len(pairs):,} pairs."
            )
    limit = min(MAX_PER_PAIR, max(16, MAX_WEIGHTS // count(pairs)))
    if large := sum(len(pair.operators) > limit for pair in chosen):
        notes.append(
            f"In {counted(large, 'pair')} with over {limit} operators, agreement, entries and "
            f"rank were tested on a random {limit}."
        )
    for number, pair in enumerate(chosen):
        if len(pair.operators) > limit:
            drawn = random.Random(number).sample(pair.operators, limit)
            chosen[number] = replace(pair, operators=tuple(drawn))
    return chosen, notes


def _shape(pair: Pair) -> object:
    """Pairs of one shape have the same signatures, and differ only in their types' names."""
    kinds = pair.source.is_node, pair.target.is_node, pair.source == pair.target
    return kinds, tuple(operator.signature for operator in pair.operators)


def _imported(blueprint: Blueprint, folder: Path) -> ModuleType:
    try:
        package = import_package(folder)
    except UserError:
        raise
    except Exception as error:
        remedy = "rebuild it with `hgcompile build --force`"
        raise UserError(f"{folder}: importing the package {crash(error)}; {remedy}") from None
    built_from = fingerprint_of((folder / "__init__.py").read_text("utf-8-sig", "replace"))
    if built_from not in (None, blueprint.schema.fingerprint):
        raise UserError(
            f"{folder}: the package was built from another schema than {blueprint.path} now has; "
            "run `hgcompile build`"
        )
    if not hasattr(getattr(package, "runtime", None), "kernels"):
        raise UserError(f"{folder}: an early release built this package; run `hgcompile build`")
    return package


def _results(
    package: ModuleType, schema: Schema, pairs: Sequence[Pair], chosen: Sequence[Pair]
) -> Iterator[Result]:
    yield from derived_results(package, schema)
    pools = ", ".join(POOLS)
    for kind in LAYERS:
        keys, tested = (expected_keys(kind, schema, some) for some in (pairs, chosen))
        every, some = (
            counted(sum(k[0] is not None for k in ks), "operator") for ks in (keys, tested)
        )
        faults = signature_faults(package, kind, keys)
        yield run_check(kind, "signatures", f"{every}, and biases", faults)
        bench = cache(partial(Bench, package, kind, schema))
        faults = (f for pool in POOLS for f in equivariance_faults(package, bench(pool)))
        yield run_check(kind, "equivariance", f"{every}; {pools}", faults)
        faults = (f for pool in POOLS for f in agreement_faults(bench(pool), tested))
        yield run_check(kind, "agreement", f"{some}, with gradients; {pools}", faults)
        if kind == "EquivariantLayer":
            matrices = Matrices(package, schema, chosen)
            scope = f"{some}, on each pattern of equal nodes"
            yield run_check(kind, "entries", scope, matrices.entry_faults())
            yield run_check(kind, "rank", _rank_scope(chosen), matrices.rank_faults())
            timed = POOLS if count(pairs) <= MAX_IN_FULL else ("mean",)  # Each takes longer.
            faults = (f for p in timed for f in agreement_faults(bench(p).timed(package), tested))
            scope = f"{some}, on a graph with times; {', '.join(timed)}"
            yield run_check(kind, "causality", scope, faults)

    trial = Trial.at_random(package, schema)
    has_gradient = True
    for check, (test, scope) in HALO_CHECKS.items():
        if check == "minimiser" and not has_gradient:  # The solver might never converge.
            yield Result("Halo", check, "nothing, as solve() needs the gradient", (), skipped=True)
            continue
        yield (result := run_check("Halo", check, scope, halo_faults(trial, test)))
        has_gradient &= not (check == "gradient" and result.faults)
    yield from kernel_results(package, schema, count(pairs))


def _rank_scope(pairs: Sequence[Pair]) -> str:
    whole = sum(len(pair.operators) == pair.complete for pair in pairs)
    parts = [f"{counted(whole, 'pair')} against the Bell product"] if whole else []
    if whole < len(pairs):
        parts.append(f"{counted(len(pairs) - whole, 'pair')} against the operators kept or drawn")
    return ", ".join(parts)
