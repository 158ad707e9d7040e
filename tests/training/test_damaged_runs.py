"""A damaged run gives a message. FUZZ_ROUNDS sets how many damaged records are tried."""

import json
import os
import random
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

import hgcompile
from hgcompile import UserError
from hgcompile.training.runs.record import sealed

STORED = Path(__file__).parents[1] / "stored"
ODD = [None, True, -1, 0, 3, 60_000, 10**30, 0.5, float("nan"), "", "x", "\0", "\ud800", "a" * 999]
ODD += [[], [1], ["a", "a"], [[]], {}, {"person": -1}, {"a": {}}]


@pytest.fixture(params=[1, 2])
def run(request, tmp_path):
    """A run's folder, and its record, in each format."""
    folder = shutil.copytree(STORED / "run-1", tmp_path / "run", ignore=lambda *_: ["generated"])
    record = json.loads((folder / "run.json").read_text())
    record = record if request.param == 1 else sealed({**record, "format": 2})
    return folder, record


def predict(folder, record):
    (folder / "run.json").write_text(json.dumps(record))
    return hgcompile.load_run(folder).predict(data=STORED / "tables")


def places(value):
    """Each container within a value, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value))
    for key in list(keys):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_a_damaged_record_gives_a_message_or_a_table(run):
    folder, record = run
    for seed in range(int(os.environ.get("FUZZ_ROUNDS", "15"))):
        chance, changed = random.Random(seed), json.loads(json.dumps(record))
        container, key = chance.choice(list(places(changed)))
        if chance.random() < 0.3:
            del container[key]
        else:
            container[key] = chance.choice(ODD)
        with suppress(UserError):
            assert len(predict(folder, changed)), seed


def test_a_missing_key_is_named(run):
    folder, record = run
    for key in record.keys() - {"format", "hgcompile", "seconds"}:
        with pytest.raises(UserError, match=f"run.json: '{key}' is missing"):
            predict(folder, {k: value for k, value in record.items() if k != key})


def test_an_edited_class_list_is_named(run):
    folder, record = run
    edits = [["blue"], ["blue", "red", "tan"], ["red", "red"], [0, 1]]
    for classes in edits + [["red", "blue"]] * (record["format"] > 1):
        with pytest.raises(UserError, match=r"run\.json: .*classes"):
            predict(folder, {**record, "fitted": {**record["fitted"], "classes": classes}})


def test_a_record_may_be_reformatted_and_its_data_moved(run):
    folder, record = run
    text = json.dumps({**record, "data": str(STORED / "tables")}, sort_keys=True)
    (folder / "run.json").write_text(text.replace('"lam": 1.0', '"lam": 1'))
    assert hgcompile.load_run(folder).predict() == predict(folder, record)


def test_other_damaged_files_are_named(run):
    folder, record = run
    shutil.copy(folder / "ids/0.parquet", folder / "ids/1.parquet")
    with pytest.raises(UserError, match=r"1\.parquet: these are not the run's ids"):
        predict(folder, record)
    (folder / "run.json").write_text(json.dumps({**record, "finished": False}))
    save_file({"a": torch.ones(1)}, folder / "checkpoint.safetensors")
    with pytest.raises(UserError, match="this is not a checkpoint"):
        hgcompile.train(folder / "blueprint.yaml", out=folder, data=STORED / "tables", resume=True)
    (folder / "run.json").write_text("[" * 100_000)
    with pytest.raises(UserError, match=r"run\.json: cannot be read"):
        hgcompile.load_run(folder)
