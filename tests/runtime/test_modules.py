"""Generated modules as torch modules: state, precision, large inputs, compilation and export."""

import copy
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import Sample, random_graph

SMALL = "nodes: [u, v]\nedges: {p: [u, v], q: [u, u]}"
WIDE = "nodes: [u]\nedges: {a: [u, u], b: [u, u], c: [u, u], d: [u, u], e: [u, u]}"


def floats(sample, width):
    return {name: value.float() for name, value in sample.features(width).items()}


def with_gradients(call, module, x, graph):
    x = {name: value.clone().requires_grad_() for name, value in x.items()}
    y = call(x, graph)
    total = sum(value.square().sum() for value in y.values())
    return y, torch.autograd.grad(
        total, [*x.values(), *module.parameters()], materialize_grads=True
    )


def test_operator_state_sets_what_is_given_and_leaves_the_rest(library):
    layer = library[1].EquivariantLayer(2, 3)
    before = layer.operator_state()
    given = {
        ("writes", "cites", "ab->bc"): torch.ones(2, 3),
        (None, "cites", "->aa"): torch.ones(3),
    }
    layer.load_operator_state(given)
    assert_close(layer.operator_state(), before | given)
    assert not torch.equal(before["writes", "cites", "ab->bc"], torch.ones(2, 3))


@pytest.mark.parametrize(
    ("key", "error"),
    [(("cites", "cites", "ab->zz"), KeyError), (("cites", "cites", "ab->ab"), ValueError)],
)
def test_a_state_that_does_not_fit_changes_nothing(library, key, error):
    layer = library[1].EquivariantLayer(2, 3)
    before = layer.operator_state()
    with pytest.raises(error, match=key[2]):
        layer.load_operator_state(
            {("cites", "cites", "ab->ba"): torch.ones(2, 3), key: torch.ones(3)}
        )
    assert_close(layer.operator_state(), before)


def test_compatibility_state_has_each_ordered_pair_of_slots(library):
    halo = library[1].Halo({"author": 2, "paper": 3, "venue": 4})
    halo.load_compatibility_state({("reviews", 2, 0): torch.ones(4, 2)})
    state = halo.compatibility_state()
    assert len(state) == 2 + 2 + 2 + 6
    assert_close(state["reviews", 2, 0], torch.ones(4, 2))
    with pytest.raises(KeyError):
        halo.load_compatibility_state({("reviews", 0, 0): torch.ones(2, 2)})


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("make", [lambda p: p.Encoder(2, 2), lambda p: p.Halo(2)])
def test_a_checkpoint_follows_a_reordering_but_not_a_renaming(build, make, strict):
    old, reordered, renamed = (
        torch.nn.Sequential(make(build(text)[1]))
        for text in (
            "nodes: [u, v]\nedges: {a: [u, v], b: [u, v]}",
            "edges: {b: [u, v], a: [u, v]}\nnodes: [v, u]",
            "nodes: [u, v]\nedges: {z: [u, v], b: [u, v]}",
        )
    )
    reordered.load_state_dict(old.state_dict(), strict=strict)
    assert_close(reordered.state_dict(), old.state_dict())
    before = copy.deepcopy(renamed.state_dict())
    with pytest.raises(RuntimeError, match="another schema"):
        renamed.load_state_dict(old.state_dict(), strict=strict)
    assert_close(renamed.state_dict(), before)


def test_a_checkpoint_of_other_widths_is_refused_though_its_shapes_fit(build):
    _, package = build("nodes: [u, v]")
    state = package.Readout({"u": 1, "v": 2}, 1).state_dict()
    with pytest.raises(RuntimeError, match="other widths"):
        package.Readout({"u": 2, "v": 1}, 1).load_state_dict(state)


def test_a_layer_made_without_memory_takes_a_checkpoint(build):
    schema, package = build("nodes: [u]\nedges: {p: [u, u], marks: [u]}")
    sample = random_graph(schema, nodes=3, rows=6)
    x, graph, layer = floats(sample, 2), sample.graph(package), package.EquivariantLayer(2, 2)
    with torch.device("meta"):
        deferred = package.EquivariantLayer(2, 2)
    deferred.to_empty(device="cpu").load_state_dict(layer.state_dict())
    assert_close(deferred(x, graph), layer(x, graph))


def test_outputs_may_be_changed_in_place(library):
    schema, package = library
    sample = random_graph(schema, nodes=3, rows=6)
    x, graph = floats(sample, 2), sample.graph(package)
    layer, readout = package.EquivariantLayer(2, 2), package.Readout(2, 2)
    sum(y.relu_().sum() for y in [*layer(x, graph).values(), readout(x, graph)]).backward()
    assert all(p.grad is not None for p in [*layer.parameters(), *readout.parameters()])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("autocast", [True, False])
@pytest.mark.parametrize("kind", ["sum", "mean", "max", "halo"])
def test_half_precision(library, kind, autocast, dtype):
    schema, package = library
    torch.manual_seed(0)
    sample = random_graph(schema, nodes=3, rows=6)
    graph, x = sample.graph(package), floats(sample, 4)
    module = (
        package.Halo(4, alpha="safe")
        if kind == "halo"
        else package.EquivariantLayer(4, 4, pool=kind)
    )
    expected = module(x, graph)
    if not autocast:
        module, x = copy.deepcopy(module).to(dtype), {t: value.to(dtype) for t, value in x.items()}
    with torch.autocast("cpu", dtype, enabled=autocast):
        y = module(x, graph)
    sum(value.sum() for value in y.values()).backward()
    assert_close(y, expected, atol=0.1, rtol=0.05, check_dtype=False)
    assert {v.dtype for v in y.values()} == {
        torch.float32 if autocast and kind == "halo" else dtype
    }


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_mean_of_a_million_values_is_right(build, dtype):
    _, package = build("nodes: [n]")
    readout = package.Readout(1, 1).to(dtype)
    readout.load_operator_state({("n", None, "a->"): [[1.0]]})
    x = torch.full((10**6, 1), 0.1 if dtype == torch.float32 else 1.5, dtype=dtype)
    assert readout({"n": x}, package.Graph({"n": len(x)})).item() == pytest.approx(
        x[0].item(), 1e-4
    )


@pytest.mark.parametrize(("large_bytes", "kernels"), [(2**25, "auto"), (2**10, "torch")])
@pytest.mark.parametrize("kind", ["mean", "max", "halo"])
def test_the_kernels_for_large_inputs_equal_the_plain_ones(
    build, monkeypatch, kind, large_bytes, kernels
):
    """Hubs, blocks and huge pages against torch's own calls, which `torch.func` selects."""
    _, package = build(SMALL)
    monkeypatch.setattr(package.runtime.kernels.memory, "LARGE_BYTES", large_bytes)
    monkeypatch.setenv("HGCOMPILE_KERNELS", kernels)
    torch.manual_seed(0)
    p = torch.stack([(torch.rand(20_000) ** 4 * 3000).long(), torch.randint(5, (20_000,))])
    graph = package.Graph({"u": 3000, "v": 5}, {"p": p, "q": torch.randint(3000, (2, 500))})
    x = {t: torch.randn(n, 64) for t, n in {"u": 3000, "v": 5, "p": 20_000, "q": 500}.items()}
    module = (
        package.Halo(64, steps=2, prox=None)
        if kind == "halo"
        else package.EquivariantLayer(64, 64, pool=kind)
    )
    y, gradients = with_gradients(module, module, x, graph)

    def plain(x, weights):
        y = torch.func.functional_call(module, weights, (x, graph))
        return sum(value.square().sum() for value in y.values()), y

    weights = dict(module.named_parameters())
    (by_x, by_weight), expected = torch.func.grad(plain, (0, 1), has_aux=True)(x, weights)
    assert_close(y, expected, atol=1e-4, rtol=1e-4)
    for found, wanted in zip(gradients, [*by_x.values(), *by_weight.values()], strict=True):
        assert (found - wanted).norm() <= 1e-4 * wanted.norm()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
@pytest.mark.parametrize("blueprint", [SMALL, WIDE])
@pytest.mark.parametrize("kind", ["sum", "mean", "max", "halo"])
def test_cuda_gives_the_results_of_the_cpu(build, blueprint, kind):
    schema, package = build(blueprint)
    sample = random_graph(schema, nodes=2, rows=2000)
    x, graph = sample.features(4), sample.graph(package).to("cuda")
    module = package.Halo(4) if kind == "halo" else package.EquivariantLayer(4, 4, pool=kind)
    expected = with_gradients(module.double(), module, x, sample.graph(package))
    found = with_gradients(module.cuda(), module, {t: v.cuda() for t, v in x.items()}, graph)
    assert_close(found, expected, check_device=False)


@pytest.mark.parametrize(
    ("blueprint", "make"),
    [
        (SMALL, lambda p: p.EquivariantLayer(2, 2)),
        (
            SMALL,
            lambda p: p.Encoder({"u": 2, "v": 2, "p": 2, "q": 2}, {"u": 1, "v": 3}, pool="max"),
        ),
        (SMALL, lambda p: p.Halo(2, steps=2, alpha="safe")),
        (WIDE, lambda p: p.Halo(2, steps=2)),
        (WIDE, lambda p: p.Decoder(2, 2, rank=1)),
    ],
)
def test_modules_compile_whole(build, blueprint, make):
    schema, package = build(blueprint)
    torch.compiler.reset()
    module = make(package)
    compiled = torch.compile(module, fullgraph=True, backend="aot_eager")
    sample = random_graph(schema, nodes=3, rows=6)
    x, graph = floats(sample, 2), sample.graph(package)
    assert_close(
        with_gradients(compiled, module, x, graph), with_gradients(module, module, x, graph)
    )


def test_a_compiled_layer_follows_the_graph_that_it_is_given(build):
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v]}")
    torch.compiler.reset()
    layer = package.Encoder(2, 2)
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    for rows in ([[0, 1], [0, 1]], [[1, 1], [0, 1]], [[0, 1, 0], [1, 1, 0]]):
        sample = Sample.of(schema, {"u": 2, "v": 2}, {"p": rows})
        x, graph = floats(sample, 2), sample.graph(package)
        assert_close(compiled(x, graph), layer(x, graph))
    assert_close(compiled(x, graph.tensors()), layer(x, graph))


def test_a_new_graph_plans_under_a_torch_that_always_says_that_it_exports(build, monkeypatch):
    """Some releases do so under `torch.compile`."""
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v]}")
    layer, sample = package.Encoder(2, 2), random_graph(schema, nodes=2, rows=3)
    x = floats(sample, 2)
    expected = layer(x, sample.graph(package))
    torch.compiler.reset()
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: torch.compiler.is_compiling())
    compiled = torch.compile(layer, fullgraph=True, backend="eager")
    assert_close(compiled(x, sample.graph(package)), expected)


RELOAD = """
import sys, torch
for name in sys.argv[1:]:
    x, tensors, expected = torch.load(name + ".pt")
    torch.testing.assert_close(torch.export.load(name + ".pt2").module()(x, tensors), expected)
"""


def test_exported_modules_run_on_other_graphs_without_the_package(build, tmp_path):
    cases = {
        "layer": (SMALL, lambda p: p.EquivariantLayer(2, 2)),
        "halo": (WIDE, lambda p: p.Halo(2, steps=1)),
        "damped": (SMALL, lambda p: p.Halo(2, steps=1, alpha=0.5)),
    }
    for name, (blueprint, make) in cases.items():
        schema, package = build(blueprint)
        module = make(package)
        first = random_graph(schema, nodes=3, rows=6)
        second = Sample.join([random_graph(schema, 2, 0), random_graph(schema, 2, 1500)])
        arguments = (floats(first, 2), first.graph(package).tensors())
        shapes = [{k: [torch.export.Dim.AUTO] * v.dim() for k, v in a.items()} for a in arguments]
        with torch.fx.experimental._config.patch(backed_size_oblivious=True):
            program = torch.export.export(module, arguments, dynamic_shapes=shapes)
        torch.export.save(program, tmp_path / f"{name}.pt2")
        x, graph = floats(second, 2), second.graph(package)
        torch.save((x, graph.tensors(), module(x, graph)), tmp_path / f"{name}.pt")
    subprocess.run([sys.executable, "-c", RELOAD, *cases], cwd=tmp_path, check=True)
