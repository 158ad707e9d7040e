"""The search for settings, and settings from the command line."""

import json
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

from hgcompile import UserError
from hgcompile.blueprint import load_blueprint, parse_blueprint
from hgcompile.blueprint.editing import choices, setting, with_values
from hgcompile.cli import main
from hgcompile.data import TEST, load_dataset
from hgcompile.training.runs.trainer import DataSource
from hgcompile.training.tasks.base import Task
from hgcompile.training.tuning import search
from hgcompile.training.tuning.search import _splits
from hgcompile.training.tuning.space import Space


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def trials(name="tuned"):
    kept = json.loads(Path(f"{name}.trials.json").read_text())["trials"]
    return [(trial["changes"], trial["score"]) for trial in kept]


@pytest.fixture
def scored_by_rule(world, monkeypatch):
    """A blueprint whose trials take no time, and are best at width 64 and a dropout of 0.5."""
    monkeypatch.chdir(world.folder)
    world.blueprint("node number", train="{lr: 0.02}  # Mine.")

    def fit(blueprint, *args, after_epoch, **options):
        after_epoch(None)
        if blueprint.train.width == 16:
            raise UserError("diverged")
        error = abs(blueprint.train.width - 64) + abs(blueprint.train.dropout - 0.5)
        return SimpleNamespace(network=error, task=None)

    monkeypatch.setattr(search, "package_of", lambda blueprint: None)
    monkeypatch.setattr(search, "fit_dataset", fit)
    monkeypatch.setattr(search, "evaluate_network", lambda error, *_: {"valid": {"rmse": error}})


def test_the_test_part_is_never_looked_at(world, monkeypatch):
    monkeypatch.chdir(world.folder)
    path = world.blueprint("node number", train="{width: 4, layers: 1, epochs: 2}")
    held_out = Task.held_out
    monkeypatch.setattr(
        Task, "held_out", lambda task, part: held_out(task, part) if part < TEST else 1 / 0
    )
    line = "tune clubs.yaml --search paths=0 --repeats 2 -o"
    assert command(f"{line} first.yaml").exit_code == 0
    is_test = load_dataset(load_blueprint(path)).target.part == TEST
    world.tables["users"].loc[is_test, "spend"] *= -7
    world.blueprint("node number", train="{width: 4, layers: 1, epochs: 2}")
    assert command(f"{line} second.yaml").exit_code == 0
    assert trials("first") == trials("second")
    assert len({score for _, score in trials("first")}) == 2


@pytest.mark.parametrize(
    ("split", "parts"), [("{}", 1), ("{files: {train: a.csv, test: b.csv}}", 3)]
)
def test_repeats_draw_other_validation_parts_only_beside_a_fixed_test_part(world, split, parts):
    users = world.tables["users"]
    users[:60].to_csv(world.folder / "a.csv", index=False)
    users[60:].to_csv(world.folder / "b.csv", index=False)
    path = world.blueprint(f"{{predict: class, target: user, column: club, split: {split}}}")
    dealt = [d.target.part for d in _splits(load_blueprint(path), DataSource(world.folder), 3)]
    assert len({part.tobytes() for part in dealt}) == parts
    assert len({(part == TEST).tobytes() for part in dealt}) == 1


@pytest.mark.usefixtures("scored_by_rule")
def test_the_best_settings_are_written_into_the_users_text():
    line = "tune clubs.yaml --set epochs=7 --search width=16,64 --search dropout=[0.5]"
    result = command(f"{line} -o deep/tuned.yaml")
    assert "failed (diverged)" in result.output and len(trials("deep/tuned")) == 6
    expected = Path("clubs.yaml").read_text().replace("path: .", "path: ..")
    expected = expected.replace("0.02}", "0.02, epochs: 7, width: 64, dropout: 0.5}")
    assert Path("deep/tuned.yaml").read_text() == expected


@pytest.mark.usefixtures("scored_by_rule")
def test_a_search_resumes_to_the_unbroken_one_and_keeps_to_its_budget():
    command("tune clubs.yaml -o whole.yaml --trials 12")
    command("tune clubs.yaml -o tuned.yaml --minutes 0")
    assert [changes for changes, _ in trials()] == [{}]
    assert "--resume" in command("tune clubs.yaml -o tuned.yaml").output
    assert "have changed" in command("tune clubs.yaml -o tuned.yaml --resume --set lr=1").output
    command("tune clubs.yaml -o tuned.yaml --resume --trials 12")
    assert trials() == trials("whole")
    assert Path("tuned.yaml").read_text() == Path("whole.yaml").read_text()
    for out in ("clubs.yaml", "users.csv"):
        before = Path(out).read_bytes()
        assert command(f"tune clubs.yaml -o {out} --force").exit_code == 1
        assert Path(out).read_bytes() == before


@pytest.mark.usefixtures("scored_by_rule")
def test_a_blueprint_that_the_search_did_not_write_is_kept():
    out, mine = Path("tuned.yaml"), Path("clubs.yaml").read_text()
    out.write_text(mine)
    assert (
        "is now tuned.yaml.old\n" in command(f"tune clubs.yaml -o {out} --trials 2 --force").output
    )
    out.write_text(edited := out.read_text() + "# An edit.")
    command(f"tune clubs.yaml -o {out} --trials 4 --resume")
    assert "trials tie" in command(f"tune clubs.yaml -o {out} --search lr=1,2 --force").output
    assert [path.read_text() for path in sorted(Path().glob("*.old*"))] == [mine, edited]


def test_a_list_is_one_value_for_a_key_that_takes_lists():
    assert choices("features=[user]") == ("features", [("user",)])
    assert choices("embeddings=[],[user, item]") == ("embeddings", [(), ("user", "item")])


def test_the_search_does_better_than_chance():
    space = Space.around(dict.fromkeys("abcd", 0), dict.fromkeys("abcd", range(8)))
    tried = []
    for _ in range(30):
        point = space.next(tried, seed=0)
        tried.append((point, -float(np.abs(np.array([*point.values()]) - 6).sum())))
    assert np.mean([gain for _, gain in tried[-10:]]) > -7  # A random point's mean is -11.


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("# End.", "train: {width: 8, lr: 1.0e-05}\n# End."),
        ("train: {}", "train: {width: 8, lr: 1.0e-05}"),
        ("train: {lr: 1,}  # a", "train: {lr: 1.0e-05, width: 8,}  # a"),
        (
            "train:\n    lr: 1 # a\n    features:\n    - a # b\n\n# c\nname: é",
            "train:\n    lr: 1.0e-05 # a\n    features:\n    - a # b\n    width: 8\n\n# c\nname: é",
        ),
        ("train: {<<: {lr: 1}}", None),
        ("train: {width: &w 4, layers: *w}", None),
    ],
)
def test_values_are_set_in_any_layout(before, after):
    text = with_values(f"nodes: [a]\n{before}\n", "train", {"width": 8, "lr": 1e-5})
    expected = replace(parse_blueprint(f"nodes: [a]\n{before}").train, width=8, lr=1e-5)
    assert parse_blueprint(text).train == expected
    assert after is None or text == f"nodes: [a]\n{after}\n"


def test_any_key_of_train_can_be_set_on_the_command_line(world, monkeypatch):
    assert setting("train.fan-out={rates: all}") == ("fan_out", {"rates": "all"})
    assert setting("lr=1e-3") == ("lr", 0.001)
    assert choices("features=[[a], [no, b]]") == ("features", [("a",), ("no", "b")])
    monkeypatch.chdir(world.folder)
    monkeypatch.setattr("hgcompile.training.runs.plots.save_plots", lambda *_: [])
    world.blueprint("node class")
    line = "train clubs.yaml -o run --epochs 1 --set layers=1 --set"
    for entry, problem in {"widht=3": "'width'", "width": "KEY=VALUE", "width=0": "1"}.items():
        result = command(f"{line} {entry}")
        assert result.exit_code == 1 and problem in result.output
    command(f"{line} features=[item]")
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (settings["layers"], settings["features"], settings["epochs"]) == (1, ["item"], 1)
