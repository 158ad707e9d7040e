"""An exported DBLP model, in a process that has neither hgcompile nor the generated package."""

import gzip
import subprocess
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

import hgcompile

BLUEPRINT = Path(__file__).parents[2] / "schemas" / "dblp.yaml"

ELSEWHERE = """
import sys
sys.modules["hgcompile"] = None
import torch
from safetensors.torch import load_file

model = torch.export.load("dblp.pt2").module()
for name in ("full", "smaller"):
    inputs = load_file(name + ".safetensors")
    expected = inputs.pop("expected")
    torch.testing.assert_close(model(**inputs), expected, atol=1e-4, rtol=1e-4)
"""


def keep_first_nodes(source, target, share):
    """A copy of an HGB folder with the first `share` of each type's nodes, numbered anew."""

    def rows(name):
        path = next(source.glob(name + ".gz"), source / name)
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        return [line.split("\t") for line in text.decode().rstrip().replace("\r", "").split("\n")]

    by_type = {}
    for row in rows("node.dat"):
        by_type.setdefault(row[2], []).append(row)
    nodes = [row for some in by_type.values() for row in some[: int(len(some) * share)]]
    new = {row[0]: str(number) for number, row in enumerate(nodes)}
    target.mkdir()
    (target / "info.dat").write_bytes((source / "info.dat").read_bytes())
    for name, ids in {"node.dat": 1, "link.dat": 2, "label.dat": 1, "label.dat.test": 1}.items():
        kept = (
            row
            for row in (nodes if name == "node.dat" else rows(name))
            if set(row[:ids]) <= new.keys()
        )
        lines = ("\t".join([*map(new.get, row[:ids]), *row[ids:]]) + "\n" for row in kept)
        (target / name).write_text("".join(lines), "utf-8")


def test_the_program_equals_the_model_on_the_full_graph_and_a_smaller_one(real_data, tmp_path):
    full = real_data / "hgb" / "DBLP"
    run = hgcompile.train(BLUEPRINT, data=full, epochs=2, progress=False)
    run.export(tmp_path / "dblp.pt2")
    keep_first_nodes(full, tmp_path / "smaller", 0.25)
    for name, data, authors in [("full", None, 4057), ("smaller", tmp_path / "smaller", 1014)]:
        with torch.no_grad():
            expected = run.model(**run.inputs(data=data))
        assert expected.shape == (authors, 4)
        tensors = {**run.inputs(data=data, flat=True), "expected": expected}
        save_file(tensors, tmp_path / f"{name}.safetensors")
    subprocess.run([sys.executable, "-c", ELSEWHERE], cwd=tmp_path, check=True)
