"""The committed packages under generated/, as `hgcompile verify` tests them."""

from pathlib import Path

import pytest

from hgcompile.audit.verify import verify_package
from hgcompile.compiler.blueprint import load_blueprint

ROOT = Path(__file__).parents[1]
NAMES = sorted(path.stem for path in ROOT.glob("schemas/*.yaml"))


def test_each_package_has_its_blueprint():
    assert sorted(path.parent.name for path in ROOT.glob("generated/*/__init__.py")) == NAMES


@pytest.mark.parametrize("name", NAMES)
def test_the_example_passes_verify(name):
    blueprint = load_blueprint(ROOT / "schemas" / f"{name}.yaml")
    assert verify_package(blueprint, ROOT / "generated" / name).faults == []
