"""The examples of docs/changing.md run, and its copy of `forward` is the generated one."""

import difflib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import torch
from torch.testing import assert_close

from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler.build import compile_blueprint
from hgcompile.compiler.importing import import_package
from hgcompile.compiler.writing import write_package

PAGE = (Path(__file__).parents[1] / "docs" / "changing.md").read_text("utf-8")


def blocks(kind):
    return re.findall(rf"(?ms)^```{kind}\n(.*?)^```", PAGE)


def install(blueprint, file, folder, monkeypatch):
    built = compile_blueprint(parse_blueprint(blueprint, file))
    package = import_package(write_package(built, folder))
    monkeypatch.setitem(sys.modules, "generated", ModuleType("generated"))
    monkeypatch.setitem(sys.modules, f"generated.{Path(file).stem}", package)


def run(code, blueprint, folder, monkeypatch):
    install(blueprint, "papers.yaml", folder, monkeypatch)
    torch.manual_seed(0)
    exec(code, names := {})
    return names


def test_the_gated_copy_differs_in_one_message_and_outlives_a_rebuild(tmp_path, monkeypatch):
    blueprint, code = blocks("yaml")[0], blocks("python")[0]
    before = run(code, blueprint, tmp_path, monkeypatch)
    generated = inspect.getsource(before["EquivariantLayer"].forward).split("self.bind")[1]
    copied = code.split("self.bind")[1].split("\n\n\n")[0].replace("torch.Tensor", "Tensor")
    changes = difflib.ndiff(generated.splitlines(), copied.splitlines())
    assert [line[0] for line in changes if line[0] in "+-"] == ["-", "+"]

    after = run(code, f"{blueprint}task: {{predict: link, target: writes}}", tmp_path, monkeypatch)
    assert after["Graph"] is not before["Graph"]
    assert_close(*(n["layer"](n["x_dict"], n["graph"]) for n in (before, after)))


def test_all_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in blocks("yaml")[1:]:
        install(text, text.splitlines()[0].removeprefix("# "), tmp_path, monkeypatch)
    run("\n".join(blocks("python")), blocks("yaml")[0], tmp_path, monkeypatch)
