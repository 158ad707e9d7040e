"""The generated `Model`, for the settings that change its source."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

ROOT = Path(__file__).parents[2]
SCHEMA = "nodes: [u, v]\nedges: {p: [u, v]}\n"
TIMED = "data: {types: {u: {key: id, time: day}, p: {ends: [u, v]}}}\n"
CLASS = "task: {predict: class, target: u, column: y}\n"


@pytest.mark.parametrize("train", ["{feed: 0}", "{model: halo, compatibility: {p: [[1], [2]]}}"])
def test_a_timed_model_answers_the_nodes_that_it_is_given(build, train):
    _, package = build(f"{SCHEMA}{TIMED}{CLASS}train: {train}")
    graph = package.Graph({"u": 3, "v": 2}, {"p": [[0, 1, 2, 2], [0, 1, 0, 1]]})
    model, nodes = package.Model({}, 2).eval(), torch.tensor([2, 0, 2, 1])
    known = {"labels": torch.rand(3, 3)} if "halo" in train else {}
    y = model({}, graph, **known)
    assert len(y.unique(dim=0)) > 1
    assert_close(model({}, graph, nodes=nodes, **known), y[nodes])


def test_every_kind_of_model_passes_ruff(build):
    link, whole = "task: {predict: link, target: p}\n", "task: {predict: class}\n"
    blueprints = [
        CLASS + "train: {norm: batch, activation: gelu, residual: false, encoder_width: 5}",
        CLASS + "train: {layers: 1, edge_start: constant, encoder_width: 0, norm: layer}",
        CLASS + "train: {model: halo, skip: false, norm: layer}",
        link + "train: {decoder: pooled, model: halo, norm: layer, activation: tanh}",
        link + "train: {pool: sum, activation: leaky_relu}",
        link + "train: {decoder: independent}",
        whole + "train: {layers: 1, edge_start: constant, norm: layer}",
    ]
    files = [build(SCHEMA + text)[1].model.__file__ for text in blueprints]
    options = ["--no-cache", "--config", ROOT / "pyproject.toml"]
    subprocess.run([sys.executable, "-m", "ruff", "check", *options, *files], check=True)
