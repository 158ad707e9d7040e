"""What users install: a wheel, an sdist or a git URL, away from the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ["pyproject.toml", "README.md", "hgcompile", "schemas", "templates"]

BUILD = """
import sys
sys.path.insert(0, "site")
import hgcompile.cli
assert "site" in hgcompile.cli.__file__, hgcompile.cli.__file__
for command in (["init"], ["ops", "shop.yaml"], ["build", "shop.yaml"]):
    assert not hgcompile.cli.main(command, standalone_mode=False)
    assert command == ["init"] or "torch" not in sys.modules
"""

# Nothing may be imported but the standard library, torch, and what installing torch brings along.
RUN = """
import sys
ALLOWED = {*sys.stdlib_module_names, "generated", "torch", "torchgen", "typing_extensions",
           "sympy", "mpmath", "filelock", "fsspec", "jinja2", "markupsafe", "networkx"}

class OnlyTorch:
    def find_spec(self, name, *args):
        if name.partition(".")[0] not in ALLOWED:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, OnlyTorch())
import torch
from generated.shop import EquivariantLayer, Graph, Halo, Model

graph = Graph(dict.fromkeys(Graph.node_types, 2),
              {edge: [[0, 1]] * len(slots) for edge, slots in Graph.edge_types.items()})
x = {name: torch.ones(2, 3) for name in [*Graph.node_types, *Graph.edge_types]}
y = Halo(4)(EquivariantLayer(3, 4)(x, graph), graph)
assert {values.shape for values in y.values()} == {(2, 4)}
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_copy_builds_a_package_that_needs_only_torch(tmp_path, form):
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    source.mkdir()
    elsewhere.mkdir()
    for name in SOURCES:
        if (ROOT / name).is_dir():
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=ignore)
        else:
            shutil.copy(ROOT / name, source)
    if form == "wheel":  # Made from the sdist, so both are tested.
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        (requirement,) = (source / "dist").glob("*.whl")
    else:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    options = ["--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    run(sys.executable, "-m", "pip", "install", *options, requirement, cwd=elsewhere)
    shutil.rmtree(source)

    run(sys.executable, "-c", BUILD, cwd=elsewhere)
    run(sys.executable, "-c", RUN, cwd=elsewhere)
