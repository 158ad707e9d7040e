"""The examples of the page on large graphs run."""

import re
import shlex
from pathlib import Path

from click.testing import CliRunner

from hgcompile.cli import main

PAGE = (Path(__file__).parents[3] / "docs" / "scale.md").read_text("utf-8")


def test_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("hgcompile.training.runs.plots.save_plots", lambda *_: [])
    (console,), (python,) = (
        re.findall(rf"(?ms)^```{kind}\n(.*?)^```", PAGE) for kind in ("console", "python")
    )
    train, predict = (shlex.split(line)[1:] for line in console.splitlines())
    for command in (["init"], [*train, "--epochs=1"], predict):
        result = CliRunner().invoke(main, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
    assert len(Path("predictions.csv").read_text().splitlines()) == 301
    exec(python, {})
