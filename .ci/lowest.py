"""Run the main commands under the lowest version of each dependency that pyproject.toml allows.

Those versions go into a folder that comes first on the path, so torch is the one that is installed.
"""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
SITE = ROOT / ".lowest_cache"

COMMANDS = """
import sys
from importlib.metadata import version
from packaging.version import Version
from hgcompile.cli import main

for name, lowest in (pin.split("==") for pin in sys.argv[1:]):
    assert Version(version(name)) == Version(lowest), (name, version(name))
for line in (
    "init",
    "infer shop -o drafted.yaml",
    "tune shop.yaml -o tuned.yaml --trials 10 --set epochs=1 --set layers=1",
    "train tuned.yaml -o run --cache cache",
    "predict run --data shop -o predictions.parquet",
    "predict run -o predictions.csv",
    "export run --inputs inputs.safetensors",
    "report run",
):
    print(f"$ hgcompile {line}", flush=True)
    assert not main(line.split(), standalone_mode=False)
"""


def pins() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    found = {entry: re.match(r"([\w.-]+)>=([\d.]+)", entry) for entry in project["dependencies"]}
    if unbounded := [entry for entry, match in found.items() if not match]:
        sys.exit(f"pyproject.toml: give a lower bound to {', '.join(unbounded)}")
    return [f"{match[1]}=={match[2]}" for match in found.values() if match and match[1] != "torch"]


def install(wanted: list[str]) -> None:
    stamp = SITE / "pins.txt"
    if not stamp.exists() or stamp.read_text().split() != wanted:
        shutil.rmtree(SITE, ignore_errors=True)
        options = ["--quiet", "--no-compile", "--only-binary=:all:", "--no-warn-conflicts"]
        pip = [sys.executable, "-m", "pip", "install", *options, "--target", SITE]
        subprocess.run([*pip, *wanted], check=True)
        stamp.write_text("\n".join(wanted))


if __name__ == "__main__":
    install(pins())
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (SITE, ROOT)))}
    with TemporaryDirectory() as folder:
        command = [sys.executable, "-c", COMMANDS, *pins()]
        sys.exit(subprocess.run(command, cwd=folder, env=environment).returncode)
