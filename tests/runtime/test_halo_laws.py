"""The imported generated `Halo` against autograd and dense linear algebra on its energy."""

from decimal import Decimal
from fractions import Fraction
from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.reference import halo_energy, halo_minimiser, halo_step
from hgcompile.audit.samples import Sample, random_graph

BLUEPRINTS = {
    "two types": "nodes: [u, v, alone]\nedges: {p: [u, v], q: [u, u], marks: [v]}",
    "hyperedges": "nodes: [u, v]\nedges: {t: [u, v, u], f: [v, v, u, u]}",
    "wide": "nodes: [u, v]\nedges: {a: [u, u], b: [u, u, v], c: [u, u], d: [v, u], e: [u, u]}",
    "no edges": "nodes: [u]",
}


@pytest.fixture(params=BLUEPRINTS)
def case(build, request):
    schema, package = build(BLUEPRINTS[request.param])
    parts = [random_graph(schema, nodes, rows, seed=nodes) for nodes, rows in [(0, 0), (3, 7)]]
    sample = Sample.join(parts)
    widths = {node.name: 3 - i % 2 for i, node in enumerate(schema.nodes)}

    def halo(**options):
        torch.manual_seed(0)
        module = package.Halo(widths, lam=0.7, **options).double()
        for matrix in module.parameters():
            torch.nn.init.normal_(matrix)
        return module

    return halo, sample, sample.graph(package), sample.features(widths)


def assert_same_gradients(y, expected, inputs, expected_inputs):
    def gradients(values, inputs):
        total = sum(value.sin().sum() for value in values.values())
        return torch.autograd.grad(total, inputs, materialize_grads=True)

    assert_close(gradients(y, inputs), gradients(expected, expected_inputs))


def leaves(halo, f):
    state = {key: matrix.requires_grad_() for key, matrix in halo.compatibility_state().items()}
    f = [value.requires_grad_() for value in f.values()]
    return state, [*f, *halo.parameters()], [*f, *state.values()]


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize(("alpha", "prox"), [(1.0, "relu"), (0.3, None), ("safe", "relu")])
def test_steps_are_the_preconditioned_gradient(case, alpha, prox, recompute):
    make, sample, graph, f = case
    halo = make(steps=5, alpha=alpha, prox=prox, recompute=recompute)
    state, ours, theirs = leaves(halo, f)
    if alpha == "safe":
        norms = [torch.linalg.matrix_norm(matrix, 2) for matrix in state.values()]
        alpha = 1.9 / (1 + max(norms, default=0)) ** 2
    expected = f
    for _ in range(5):
        expected = halo_step(state, expected, f, sample, 0.7, alpha, prox)
    y = halo(f, graph)
    assert_close(y, expected)
    assert_same_gradients(y, expected, ours, theirs)


def test_energy(case):
    make, sample, graph, f = case
    halo, y = make(), {name: value.cos() for name, value in f.items()}
    assert_close(
        halo.energy(y, f, graph), halo_energy(halo.compatibility_state(), y, f, sample, 0.7)
    )


def test_solve_is_the_dense_solution_and_the_limit_of_the_steps(case):
    make, sample, graph, f = case
    halo = make()
    state, ours, theirs = leaves(halo, f)
    y, expected = halo.solve(f, graph), halo_minimiser(state, f, sample, 0.7)
    assert_close(y, expected)
    assert_same_gradients(y, expected, ours, theirs)
    with torch.no_grad():
        steps = make(steps=600, alpha=0.9 * halo.step_bound(graph), prox=None)
        assert_close(steps(f, graph), y, atol=0.01, rtol=0)


@pytest.mark.parametrize("prox", [None, "relu"])
@pytest.mark.parametrize("alpha", [None, "safe", "bound"])
def test_the_energy_falls_at_every_step(case, alpha, prox):
    make, _, graph, f = case
    halo = make(alpha=0.99 * make().step_bound(graph) if alpha == "bound" else alpha, prox=prox)
    energies = []
    for halo.steps in range(prox is not None, 10):
        energies.append(halo.energy(halo(f, graph), f, graph).item())
    assert all(after <= before + 1e-12 for before, after in pairwise(energies))
    assert energies[-1] < energies[0] or not graph.edge_index


def test_step_bound_is_the_theorems(case):
    make, sample, graph, f = case
    halo = make()
    state = halo.compatibility_state()

    def hessian(matrices):
        def energy(flat):
            parts = flat.split([value.numel() for value in f.values()])
            y = {name: part.view_as(f[name]) for name, part in zip(f, parts, strict=True)}
            return halo_energy(matrices, y, f, sample, 1.0)

        start = torch.cat([value.flatten() for value in f.values()])
        return torch.func.jacrev(torch.func.grad(energy))(start)

    one_plus_degree = hessian({key: 0 * matrix for key, matrix in state.items()})
    sigma = torch.linalg.eigvalsh(hessian(state) - one_plus_degree).max().clamp(min=0)
    least = one_plus_degree.diagonal().min() - 1
    expected = (2 + 2 * 0.7 * least) / (1 + 0.7 * (least + sigma))
    assert halo.step_bound(graph) == pytest.approx(expected.item(), rel=1e-8)


def test_self_loops_never_lift_the_bound_above_two(build):
    _, package = build("nodes: [n]\nedges: {p: [n, n]}")
    assert package.Halo(2).step_bound(package.Graph({"n": 1}, {"p": [[0], [0]]})) == 2


def test_targets_give_the_same_values(build):
    schema, package = build("nodes: [a, b, c, d]\nedges: {p: [a, b], q: [b, c], r: [c, d]}")
    sample = random_graph(schema, nodes=3, rows=6)
    halo, f, graph = package.Halo(2, steps=3).double(), sample.features(2), sample.graph(package)
    assert_close(halo(f, graph, targets=["a"]), {"a": halo(f, graph)["a"]})


def test_recomputation_keeps_the_same_memory_for_any_number_of_steps(case):
    make, _, graph, f = case

    def saved(steps):
        sizes = []
        halo = make(steps=steps, recompute=True)
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            halo({name: value.requires_grad_() for name, value in f.items()}, graph)
        return sum(sizes)

    assert 0 < saved(8) == saved(32)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("option", ["lam", "alpha"])
def test_a_learned_lam_or_alpha_gets_its_gradient(build, option, recompute):
    schema, package = build("{nodes: [a, b], edges: {e: [a, b]}}")
    sample = random_graph(schema, nodes=3, rows=6)
    f, graph = {node: sample.features(2)[node] for node in "ab"}, sample.graph(package)

    def total(value):
        torch.manual_seed(0)
        y = package.Halo(2, steps=2, recompute=recompute, **{option: value}).double()(f, graph)
        return sum(values.sum() for values in y.values())

    assert torch.autograd.gradcheck(total, torch.ones((), dtype=torch.float64, requires_grad=True))


@pytest.mark.parametrize("option", ["lam", "alpha"])
def test_lam_and_alpha_are_any_one_number(build, option):
    schema, package = build("{nodes: [a, b], edges: {e: [a, b]}}")
    sample = random_graph(schema, nodes=3, rows=6)
    f, graph = {node: sample.features(2)[node] for node in "ab"}, sample.graph(package)

    def result(value):
        torch.manual_seed(0)
        return package.Halo(2, steps=2, **{option: value}).double()(f, graph)

    for half in (np.array(0.5), np.float32(0.5), Fraction(1, 2), Decimal("0.5"), torch.tensor(0.5)):
        torch.testing.assert_close(result(half), result(0.5))
    for bad in (torch.ones(2), torch.ones(0), np.ones(2), 10**400, Decimal("NaN"), -1, "1", True):
        with pytest.raises(ValueError, match=f"{option} is "):
            result(bad)
