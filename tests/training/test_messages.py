"""What training tells its user, in a terminal and in a log."""

import io
from pathlib import Path

import numpy as np
import pytest
import tqdm.std

from hgcompile import UserError
from hgcompile.blueprint import parse_blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.progress import progress_bar
from hgcompile.training import footprint


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("epochs", object()),
        ("features", {"a"}),
        ("features", [Path("a")]),
        ("fan_out", {("a", "to", "a"): 3}),
    ],
)
def test_a_setting_that_no_blueprint_could_hold_is_named(key, value):
    with pytest.raises(UserError, match=f"train.{key} cannot be"):
        with_settings(parse_blueprint("nodes: [a]"), {"width": 8, key: value})


def test_settings_may_come_from_numpy():
    changes = {"width": np.int64(8), "lr": np.float32(0.5), "features": np.array(["a"])}
    settings = with_settings(parse_blueprint("nodes: [a]"), changes).train
    assert (settings.width, settings.lr, settings.features) == (8, 0.5, ("a",))


def test_a_size_keeps_its_digits():
    sizes = [footprint._size(size) for size in (0, 40, 310_000, 3_100_000, 3_100_000_000)]
    assert sizes == ["0 kB", "1 kB", "310 kB", "3 MB", "3.1 GB"]


@pytest.mark.parametrize(("is_terminal", "updates"), [(True, 60), (False, 5)])
def test_a_log_gets_progress_every_few_seconds(monkeypatch, is_terminal, updates):
    stream, clock = io.StringIO(), [0.0]
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(tqdm.std, "time", lambda: clock[0])
    for _ in progress_bar(range(60)):
        clock[0] += 0.25
    assert stream.getvalue().count("\r") == updates + 2  # With the first and the last.
