"""What earlier releases stored must open, and give what it gave then. Never remake a fixture."""

import shutil
from pathlib import Path

import pyarrow.csv
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close

import hgcompile

STORED = Path(__file__).parent / "stored"
TABLES = STORED / "tables"

# Dense, matched, masked and low-rank weights, with unequal widths.
SCHEMA_1 = """
nodes: [u, v]
edges: {a: [u, u], b: [u, u], c: [u, u], d: [u, u], t: [u, v, v], marks: [v]}
operators: {max_shared: 2, drop: [{source: a, target: v}]}
"""


def modules_1(package):
    widths = {"u": 2, "v": 1, "a": 1, "b": 2, "c": 1, "d": 1, "t": 1, "marks": 2}
    layers = {
        kind: getattr(package, kind)(widths, 1)
        for kind in ("EquivariantLayer", "Encoder", "Decoder", "Readout")
    }
    layers |= {
        "low_rank": package.Encoder(widths, 2, rank=1),
        "Halo": package.Halo(widths, steps=2),
    }
    return torch.nn.ModuleDict(layers), widths


def outputs_1(package, modules, widths):
    rows = torch.tensor([[0, 1, 1, 2], [1, 1, 0, 0], [1, 0, 0, 1]])
    edges = {name: rows[:2].roll(i, 0)[:, i % 3 :] for i, name in enumerate("abcd")}
    edges |= {"t": rows, "marks": rows[2:]}
    graph = package.Graph({"u": 3, "v": 2}, edges)
    sizes = {**graph.num_nodes, **{name: index.shape[1] for name, index in edges.items()}}
    x = {t: torch.arange(n * widths[t]).add(ord(t[0])).cos().view(n, -1) for t, n in sizes.items()}
    outputs = {}
    for kind, module in modules.items():
        y = module(x, graph)
        outputs |= {f"{kind} {t}": v for t, v in (y if isinstance(y, dict) else {"": y}).items()}
    return outputs


def test_modules_of_format_1_load_into_a_new_build(build):
    _, package = build(SCHEMA_1)
    modules, widths = modules_1(package)
    modules.load_state_dict(load_file(STORED / "modules-1.safetensors"))
    expected = load_file(STORED / "modules-1-outputs.safetensors")
    assert_close(outputs_1(package, modules, widths), expected, atol=1e-4, rtol=1e-4)


def assert_stored_predictions(run, tolerance):
    expected = pyarrow.csv.read_csv(STORED / "run-1-predictions.csv").to_pydict()
    found = run.predict(data=TABLES).to_pydict()
    for column, values in expected.items():
        assert found[column] == pytest.approx(values, abs=tolerance)


def test_a_run_of_format_1_predicts_as_it_did():
    run = hgcompile.load_run(STORED / "run-1")
    assert_stored_predictions(run, 1e-4)
    assert len(run.history) == 4
    assert run.metrics.keys() >= {"valid", "test", "baseline"}


def test_a_checkpoint_of_format_1_resumes_to_the_stored_run(tmp_path):
    out = tmp_path / "run"
    shutil.copytree(STORED / "run-1-unfinished", out)
    shutil.copytree(STORED / "run-1" / "generated", out / "generated")
    blueprint = shutil.copy(STORED / "run-1" / "blueprint.yaml", out)
    run = hgcompile.train(blueprint, out=out, data=TABLES, resume=True, progress=False)
    assert run.history[:2] == hgcompile.load_run(STORED / "run-1").history[:2]
    assert_stored_predictions(run, 1e-3)
