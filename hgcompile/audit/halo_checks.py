"""Checks of a generated `Halo` against its energy: the gradient, the minimiser and descent."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from hgcompile.audit import reference
from hgcompile.audit.findings import differing, gradients
from hgcompile.audit.reference import CompatibilityKey
from hgcompile.audit.samples import Sample, random_graphs
from hgcompile.blueprint.schema import Schema
from hgcompile.compiler.wording import display

LAM = 0.7  # Not 1, at which a misplaced factor would not show.
DESCENT_STEPS = 6


@dataclass(frozen=True)
class Trial:
    """A graph, a start `f`, and compatibility matrices to run `Halo` with."""

    package: ModuleType
    sample: Sample
    f: Mapping[str, Tensor]
    state: Mapping[CompatibilityKey, Tensor]

    @classmethod
    def at_random(cls, package: ModuleType, schema: Schema) -> "Trial":
        sample = Sample.join(random_graphs(schema))
        widths = {node.name: 2 + number % 2 for number, node in enumerate(schema.nodes)}
        state = {}
        for edge, p, q in reference.halo_terms(sample):
            slots = schema.types[edge].slots
            if reference.halo_key(sample, edge, p, q) == (edge, p, q):
                state[edge, p, q] = torch.randn(widths[slots[p]], widths[slots[q]]).double() / 2
        return cls(package, sample, sample.features(widths), state)

    def halo(self, **options: Any) -> Any:
        widths = {name: value.shape[1] for name, value in self.f.items()}
        halo = self.package.Halo(widths, lam=LAM, **options).double().requires_grad_(False)
        halo.load_compatibility_state(self.state)
        return halo

    def graph(self) -> Any:
        return self.sample.graph(self.package)

    def energy(self, y: Mapping[str, Tensor]) -> Tensor:
        return reference.halo_energy(self.state, y, self.f, self.sample, LAM)

    def with_edges(self, *names: str) -> "Trial":
        rows = {n: i if n in names else i[:, :0] for n, i in self.sample.edge_index.items()}
        return replace(self, sample=replace(self.sample, edge_index=rows))

    def with_matrices(self, *keys: CompatibilityKey) -> "Trial":
        return replace(self, state={key: h * (key in keys) for key, h in self.state.items()})


Test = Callable[[Trial], str | None]  # What is wrong, if anything.


def halo_faults(trial: Trial, test: Test) -> Iterator[str]:
    """Run a test and, if it fails, find the edge type and the matrix that it fails for alone."""
    if (problem := test(trial)) is None:
        return
    if test(trial.with_edges()):
        yield f"even with no edges, {problem}"
        return
    found = False
    for edge in trial.sample.schema.edges:
        alone = trial.with_edges(edge.name)
        if (own := test(alone)) is None:
            continue
        found = True
        keys = [] if test(alone.with_matrices()) else [k for k in trial.state if k[0] == edge.name]
        slots = [f", slots ({p}, {q})" for n, p, q in keys if test(alone.with_matrices((n, p, q)))]
        yield from (f"{display(edge.name)}{which}: {own}" for which in slots or [""])
    if not found:
        yield problem


def wrong_energy(trial: Trial) -> str | None:
    y = trial.sample.features({name: f.shape[1] for name, f in trial.f.items()}, seed=1)
    found, expected = trial.halo().energy(y, trial.f, trial.graph()), trial.energy(y)
    if differing({"": found}, {"": expected}):
        return f"the energy is {found:.6g}, and its definition gives {expected:.6g}"
    return None


def wrong_step(trial: Trial) -> str | None:
    """Two steps, as the first starts where the term `y - f` is 0."""
    graph = trial.graph()
    f = {name: value.detach().requires_grad_() for name, value in trial.f.items()}
    state = {key: matrix.detach().requires_grad_() for key, matrix in trial.state.items()}
    for prox in (None, "relu"):
        halo = trial.halo(steps=2, alpha=0.6, prox=prox).requires_grad_()
        found, y = halo(f, graph), f
        for _ in range(2):
            y = reference.halo_step(state, y, f, trial.sample, LAM, 0.6, prox)
        if wrong := differing(found, y):
            return f"the step of {wrong[0]!r} does not follow the energy's gradient (prox={prox!r})"
        expected = gradients(y, f, list(state.values()))
        if differing(gradients(found, f, list(halo.parameters())), expected):
            return f"the steps are right, but not their gradient for f or H (prox={prox!r})"
    return None


def wrong_minimiser(trial: Trial) -> str | None:
    """The energy's Hessian is at least the identity, so its gradient bounds the error."""
    y = trial.halo(prox=None).solve(trial.f, trial.graph())
    gradient = reference.halo_gradient(trial.state, y, trial.f, trial.sample, LAM)
    if wrong := differing(gradient, {name: f * 0 for name, f in trial.f.items()}, 1e-5):
        return f"solve() is not the minimiser: the gradient at {wrong[0]!r} is not 0"
    return None


def no_descent(trial: Trial) -> str | None:
    graph = trial.graph()
    near_bound = 0.99 * trial.halo().step_bound(graph)
    for alpha, prox in [(None, None), (None, "relu"), ("safe", None), (near_bound, None)]:
        # ReLU first moves `f` among the non-negative values, which may cost energy.
        before = torch.tensor(torch.inf) if prox else trial.energy(trial.f)
        for steps in range(1, DESCENT_STEPS + 1):
            energy = trial.energy(trial.halo(steps=steps, alpha=alpha, prox=prox)(trial.f, graph))
            if not energy <= before + 1e-9:
                size = "just below step_bound()" if isinstance(alpha, float) else repr(alpha)
                return f"the energy rises at step {steps} with alpha {size} (prox={prox!r})"
            before = energy
    return None


def not_equivariant(trial: Trial) -> str | None:
    sample, order = trial.sample.shuffled()
    halo = trial.halo(steps=2)
    moved = {name: y[order[name]] for name, y in halo(trial.f, trial.graph()).items()}
    f = {name: value[order[name]] for name, value in trial.f.items()}
    if wrong := differing(halo(f, sample.graph(trial.package)), moved):
        return f"the output for {wrong[0]!r} depends on how nodes or rows are numbered"
    return None


HALO_CHECKS: dict[str, tuple[Test, str]] = {
    "energy": (wrong_energy, "against its definition"),
    "gradient": (wrong_step, "steps against autograd, with and without ReLU"),
    "minimiser": (wrong_minimiser, "the gradient vanishes at solve()"),
    "descent": (no_descent, f"{DESCENT_STEPS} steps: the default, 'safe', and near step_bound()"),
    "equivariance": (not_equivariant, "nodes and rows renumbered"),
}
