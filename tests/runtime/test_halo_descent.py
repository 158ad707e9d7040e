"""HALO's default step: it never raises the energy, and depends only on a node's own rows."""

import random
from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from hgcompile import Sampler
from hgcompile.audit.reference import halo_energy, halo_step
from hgcompile.audit.samples import Sample, random_graph
from hgcompile.runtime.halo.curvature import norm_bounds

BLUEPRINTS = [
    "nodes: [u, v, alone]\nedges: {p: [u, v], q: [u, u], marks: [v]}",
    "nodes: [u, v]\nedges: {t: [u, v, u], f: [v, v, u, u]}",
    "nodes: [u, v]\nedges: {a: [u, u], b: [u, u, v], c: [u, u], d: [v, u], e: [u, u]}",  # Wide.
    "nodes: [u, v]\nedges: {p: [u, v], t: {nodes: [u, u, u], unordered: true}}",
]


def any_matrices(halo, rng):
    """Tiny and huge, of full rank and of rank one, equal and opposed."""
    size, kind = 10 ** rng.uniform(-1, 2), rng.choice(["normal", "rank one", "diagonal", "mixed"])
    for h in halo.compatibility_weights().values():
        rank_one = torch.randn(len(h), 1) * torch.randn(h.shape[1])
        matrices = {
            "normal": torch.randn_like(h),
            "rank one": rank_one,
            "diagonal": rng.choice([1, 1, -1]) * torch.eye(*h.shape),
            "mixed": rng.choice([0, 0.01, 1]) * rank_one,
        }
        h.data.copy_(size * matrices[kind])
    return halo


def energies(halo, f, graph, **weights):
    """ReLU first moves `f` among the values from 0, so they start there."""
    f, found = {name: x.abs() if halo.prox else x for name, x in f.items()}, []
    for halo.steps in range(7):
        found.append(halo.energy(halo(f, graph, **weights), f, graph, **weights).item())
    return found


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.parametrize("kind", ["whole", "weighted", "sample", "any degrees"])
@torch.no_grad()
def test_no_step_raises_the_energy(build, kind, seed):
    rng, _ = random.Random(f"{kind} {seed}"), torch.manual_seed(seed)
    schema, package = build(BLUEPRINTS[seed % 4])
    graph = random_graph(schema, *rng.choice([(2, 30), (6, 12), (12, 60)]), seed).graph(package)
    if kind == "sample":
        graph = Sampler(graph, rng.randint(1, 3), 2).around_nodes("u", [0]).graph
    elif kind == "any degrees":
        degrees = {
            edge: [(1000 ** torch.rand(graph.num_nodes[node])).long() - 1 for node in slots]
            for edge, slots in graph.edge_types.items()
        }
        graph = package.Graph(graph.num_nodes, graph.edge_index, degrees=degrees)
    weights = {}
    if kind == "weighted" or (kind != "whole" and seed % 3 == 0):
        edges = rng.sample(list(graph.edge_types), 2)
        weights = {e: (20 * torch.randn(graph.edge_index[e].shape[1])).relu() for e in edges}
    widths = {node: rng.randint(1, 4) for node in graph.node_types}
    halo = package.Halo(widths, lam=10 ** rng.uniform(-1, 2), prox=rng.choice(["relu", None]))
    f = {node: torch.randn(n, widths[node]).double() for node, n in graph.num_nodes.items()}
    found = energies(any_matrices(halo.double(), rng), f, graph, row_weights=weights)
    assert all(after <= before * (1 + 1e-12) for before, after in pairwise(found))
    assert found[-1] < found[0]


def test_the_default_is_the_papers_step_until_that_could_rise(build):
    """On a pair with many rows and H = h, the Hessian's largest eigenvalue is 1 + d (1 + h)^2."""
    _, package = build(BLUEPRINTS[0])
    graph = package.Graph({"u": 1, "v": 1, "alone": 0}, {"p": torch.zeros(2, 50, dtype=torch.long)})
    f = {"u": torch.ones(1, 1), "v": -torch.ones(1, 1), "alone": torch.ones(0, 1)}

    def halo(h, **options):
        module = package.Halo(1, prox=None, **options).requires_grad_(False)
        module.load_compatibility_state({key: [[h]] for key in module.compatibility_state()})
        return module

    assert_close(halo(0.3)(f, graph), halo(0.3, alpha=1)(f, graph))
    assert_close(halo(0.5)(f, graph), halo(0.5, alpha=1.9 * 51 / (1 + 50 * 1.5**2))(f, graph))
    assert all(after > before for before, after in pairwise(energies(halo(0.5, alpha=1), f, graph)))


@pytest.mark.parametrize("blueprint", BLUEPRINTS)
def test_the_steps_and_their_gradients_follow_the_definition(build, blueprint):
    schema, package = build(blueprint)
    sample, widths = random_graph(schema, 3, 7), {"u": 3, "v": 2, "alone": 1}
    f = sample.features({node.name: widths[node.name] for node in schema.nodes})
    halo = any_matrices(package.Halo({n: widths[n] for n in f}, steps=3, lam=0.7), random.Random(1))
    state = halo.double().compatibility_weights()

    degree, curvature = ({name: x[:, :1] * 0 + 1 for name, x in f.items()} for _ in range(2))
    for edge in (edge for edge in schema.edges if len(edge.slots) > 1):
        ends = [[edge.slots[:p].count(node)] for p, node in enumerate(edge.slots)]
        row = Sample.of(schema, {name: edge.slots.count(name) for name in f}, {edge.name: ends})
        zeros = {name: f[name].new_zeros(edge.slots.count(name), widths[name]) for name in f}

        def energy(flat, row=row, zeros=zeros):
            parts = flat.split([x.numel() for x in zeros.values()])
            y = {name: part.view_as(zeros[name]) for name, part in zip(zeros, parts, strict=True)}
            return halo_energy(state, y, y, row, 0.7)

        flat = torch.cat([x.flatten() for x in zeros.values()])
        hessian = torch.autograd.functional.hessian(energy, flat, create_graph=True)
        top = torch.linalg.vector_norm(torch.linalg.eigvalsh(hessian), 64)
        for node, ends in zip(edge.slots, sample.rows(edge.name), strict=True):
            counts = ends.bincount(minlength=len(f[node]))[:, None].double()
            degree[node] = degree[node] + 0.7 * (len(edge.slots) - 1) * counts
            curvature[node] = curvature[node] + top * counts
    alpha = {name: (1.9 * degree[name] / curvature[name]).clamp(max=1) for name in f}
    expected = f
    for _ in range(3):
        expected = halo_step(state, expected, f, sample, 0.7, alpha, "relu")

    def with_gradients(y):
        total = sum(x.sin().sum() for x in y.values())
        return y, torch.autograd.grad(total, list(state.values()))

    assert_close(with_gradients(halo(f, sample.graph(package))), with_gradients(expected))


@pytest.mark.parametrize("scale", [0, 1e-12, 1, 1e12])
def test_the_bound_is_just_above_the_largest_singular_value(scale):
    torch.manual_seed(0)
    matrices = scale * torch.stack([torch.randn(32, 32), torch.eye(32), torch.ones(32, 32)])
    bounds, largest = norm_bounds(matrices).flatten(), torch.linalg.matrix_norm(matrices, 2)
    assert (largest * 0.99999 <= bounds).all() and (bounds <= 1.056 * largest + 1e-15).all()


def test_a_graph_of_a_batch_has_the_result_that_it_has_alone(build):
    schema, package = build(BLUEPRINTS[1])
    small, hub = random_graph(schema, 4, 5), random_graph(schema, 2, 300)
    both, halo = Sample.join([small, hub]), package.Halo(2).double()
    f = both.features({"u": 2, "v": 2})
    first = {name: both.graph_of(name) == 0 for name in f}
    alone = halo({name: x[first[name]] for name, x in f.items()}, small.graph(package))
    assert_close({name: y[first[name]] for name, y in halo(f, both.graph(package)).items()}, alone)


@torch.no_grad()
def test_a_sample_keeps_the_balance_between_a_nodes_slots(build):
    """Each `u` has 40 rows in one slot and 1 in the other. One scale for both would be 0.13 off."""
    _, package = build("nodes: [u, v, w]\nedges: {many: [u, v], one: [u, w]}")
    pairs = torch.cartesian_prod(torch.arange(40), torch.arange(40)).T
    graph = package.Graph(
        dict.fromkeys("uvw", 40), {"many": pairs, "one": torch.arange(40).expand(2, -1)}
    )
    torch.manual_seed(0)
    halo, f = package.Halo(1, steps=1), {n: torch.full((40, 1), float(n == "w")) for n in "uvw"}
    sample = Sampler(graph, 1, 4).around_nodes("u", torch.arange(40))
    found = halo(sample.take(f), sample.graph)["u"][sample.seeds]
    assert_close(found, halo(f, graph)["u"], atol=0.003, rtol=0)


def test_the_steps_on_a_sample_approach_its_minimiser(build):
    schema, package = build(BLUEPRINTS[0])
    torch.manual_seed(0)
    graph = Sampler(random_graph(schema, 12, 60).graph(package), 2, 2).around_nodes("u", [0]).graph
    halo = package.Halo(2, steps=200, prox=None).double().requires_grad_(False)
    f = {node: torch.randn(count, 2).double() for node, count in graph.num_nodes.items()}
    assert_close(halo(f, graph), halo.solve(f, graph))


@pytest.mark.parametrize("alpha", [None, 1, 0.3, "safe"])
def test_weights_bring_their_step_size_unless_one_was_asked_for(build, alpha):
    package = build(BLUEPRINTS[0])[1]
    state, halo, asked = package.Halo(2, alpha=alpha).state_dict(), package.Halo(2), package.Halo(2)
    halo.load_state_dict({name: x for name, x in state.items() if name != "step_size"})
    assert halo.alpha == 1
    halo.load_state_dict(state)
    halo.load_state_dict({}, strict=False)
    assert halo.alpha == alpha
    asked.alpha = 0.7
    asked.load_state_dict(state)
    assert asked.alpha == 0.7
