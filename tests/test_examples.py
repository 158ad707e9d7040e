"""Every blueprint under schemas/ builds into a package that passes ruff and `hgcompile verify`."""

import subprocess
import sys
from pathlib import Path

import pytest

from hgcompile.audit.verify import verify_package
from hgcompile.blueprint import load_blueprint
from hgcompile.compiler.build import compile_blueprint
from hgcompile.compiler.writing import write_package

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("schemas/*.yaml")), ids=lambda path: path.stem)
def test_the_example_builds_and_passes_ruff_and_verify(path, tmp_path):
    blueprint = load_blueprint(path)
    folder = write_package(compile_blueprint(blueprint), tmp_path)
    ruff = [sys.executable, "-m", "ruff", "check", "--no-cache", "--config", "pyproject.toml"]
    subprocess.run([*ruff, folder], cwd=ROOT, check=True)
    assert verify_package(blueprint, folder).faults == []
