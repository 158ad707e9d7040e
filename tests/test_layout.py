"""Imports run one way, and the generated packages' runtime needs only torch."""

import ast
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "hgcompile"
ORDER = ["runtime", "blueprint", "compiler", "data", "export", "training", "audit", "cli"]


def imported_by(part):
    for path in (PACKAGE / part).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                yield node.module


@pytest.mark.parametrize("part", ORDER[:-1])
def test_a_package_imports_none_above_it(part):
    above = tuple(f"hgcompile.{name}" for name in ORDER[ORDER.index(part) + 1 :])
    assert [name for name in imported_by(part) if name.startswith(above)] == []


@pytest.mark.parametrize("part", ["blueprint", "compiler", "data"])
def test_the_compiler_and_the_readers_do_without_torch(part):
    assert "torch" not in {name.partition(".")[0] for name in imported_by(part)}


def test_the_runtime_imports_only_torch_and_the_standard_library():
    roots = {name.partition(".")[0] for name in imported_by("runtime")}
    assert roots - sys.stdlib_module_names == {"torch"}


def imports_among(folder):
    """Each file's imports of the others, wherever in the file they stand."""
    paths = {path: path.relative_to(folder.parent).with_suffix("") for path in folder.rglob("*.py")}
    files = {".".join(name.parts).removesuffix(".__init__"): path for path, name in paths.items()}
    graph = {module: set() for module in files}
    for module, path in files.items():
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                graph[module] |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                package = ".".join(paths[path].parts[:-1])
                home = resolve_name("." * node.level + (node.module or ""), package)
                names = (f"{home}.{alias.name}" for alias in node.names)
                graph[module] |= {name if name in files else home for name in names}
    return {module: names & files.keys() for module, names in graph.items()}


def test_no_files_import_each_other_in_a_circle():
    graph = imports_among(PACKAGE)
    assert "hgcompile.runtime.tuples" in graph["hgcompile.runtime.graph.timeline"]
    TopologicalSorter(graph).prepare()
