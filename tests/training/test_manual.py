"""docs/training.md is true: its examples run, and it has every key."""

import re
import shutil
from dataclasses import fields
from pathlib import Path

from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.settings import Settings
from hgcompile.training.runs import plots

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "training.md").read_text()


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_every_key_is_listed_with_its_default():
    listed = dict(re.findall(r"^\| `(\w+)` \| `?(.*?)`? ?\|", PAGE, re.MULTILINE))
    for field in fields(Settings):
        assert listed[field.name] == ("" if field.default is None else str(field.default).lower())


def test_the_python_example_runs(tmp_path, monkeypatch):
    shutil.copy(ROOT / "schemas" / "shop.yaml", tmp_path)
    shutil.copytree(ROOT / "schemas" / "shop", tmp_path / "shop")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "save_plots", lambda *_: [])
    (example,) = examples("python")
    exec(example, variables := {})
    assert len(variables["table"]) == len(variables["logits"]) == 300


def test_the_papers_settings_train(world):
    paper, fixed = examples("yaml")
    schema = "nodes: [author, paper]\nedges: {writes: [author, paper]}\n"
    assert parse_blueprint(f"{schema}task: {{predict: class, target: author}}\n{fixed}")
    settings = parse_blueprint(schema + paper).train
    changes = {f.name: getattr(settings, f.name) for f in fields(settings)}
    run = world.learn("node class", **changes | {"features": ["user"], "epochs": 40})
    losses = [epoch["train_loss"] for epoch in run.history]
    assert losses[-1] < losses[0] / 2  # Guessing among the three classes stays at 1.1.
    assert run.model.head.in_features == 32
