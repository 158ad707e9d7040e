"""Prepared data on disk: the same data, read once, and rebuilt on any change."""

import sqlite3
from contextlib import closing
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from scipy.sparse import issparse

import hgcompile
from hgcompile.blueprint import load_blueprint
from hgcompile.data import cache, load_dataset


@pytest.fixture
def loads(monkeypatch):
    """Grows whenever the sources are really read."""
    calls = []

    def counted(*args, **keywords):
        calls.append(args)
        return load_dataset(*args, **keywords)

    monkeypatch.setattr(cache, "load_dataset", counted)
    return calls


def cached(path, source=None, **options):
    blueprint = load_blueprint(path)
    source = source or path.parent / blueprint.data.path
    return cache.load_cached(blueprint, path.parent / "cache", path=source, **options)


def plain(value):
    if is_dataclass(value):
        return {field.name: plain(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if issparse(value):
        return "sparse", value.toarray()
    return value.to_pylist() if hasattr(value, "to_pylist") else value


@pytest.mark.parametrize("task", ["timed link", "node multilabel", None])
def test_the_second_load_maps_the_same_data(world, molecules, loads, task):
    path = world.blueprint(task) if task else molecules()
    cached(path)
    (path.parent / "predictions.csv").write_text("not a source\n")
    again = cached(path)
    assert len(loads) == 1 and all(isinstance(i, np.memmap) for i in again.edges.values())
    np.testing.assert_equal(plain(again), plain(load_dataset(load_blueprint(path))))


def test_a_change_of_source_or_blueprint_replaces_the_entry(world, loads):
    path = world.blueprint("node class")
    assert "chess" in cached(path).target.classes
    users = world.folder / "users.csv"
    users.write_text(users.read_text().replace("chess", "darts"))
    assert "darts" in cached(path).target.classes
    path.write_text(path.read_text().replace("train: {}", "train: {width: 8}"))
    cached(path)
    assert len(loads) == 2
    path.write_text(path.read_text().replace(", features: {age: number}", ""))
    assert "user" not in cached(path).features
    assert len(list(world.folder.glob("cache/*/*/dataset.json"))) == 1
    assert (cached(path, seed=1).target.part != cached(path).target.part).any()


def test_a_write_that_sqlite_still_holds_in_its_log_counts(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("nodes: [a]\ndata: {path: a.db, types: {a: {key: id}}}\n")
    with closing(sqlite3.connect(tmp_path / "a.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE a (id);")
        for count in (1, 2):
            database.execute("INSERT INTO a VALUES (?)", [count])
            assert len(cached(path).ids["a"]) == count


@pytest.mark.parametrize("file", ["dataset.json", "0.arrow", "3.npy"])
def test_a_damaged_entry_is_built_again(world, loads, file):
    path = world.blueprint("link")
    cached(path)
    (damaged,) = world.folder.glob(f"cache/*/*/{file}")
    damaged.write_bytes(damaged.read_bytes()[:-40])
    assert len(cached(path).ids["user"]) == 90 and len(loads) == 2


def test_a_run_shares_its_cache_with_the_sampler_and_with_predict(world, loads, monkeypatch):
    monkeypatch.setattr("hgcompile.training.runs.plots.save_plots", lambda *_: [])
    expected = world.train("node class", batch_size=32, epochs=1).predict()
    folders = {"out": world.folder / "run", "cache": world.folder / "cache"}
    world.train("node class", batch_size=32, epochs=1, **folders)
    assert len(list(world.folder.glob("cache/*/*/*.order?.npy"))) == 7
    assert hgcompile.load_run(folders["out"]).predict() == expected and len(loads) == 2

    world.tables["users"].loc[90] = ["new", 99, None, None, None]
    world.blueprint("node class")
    assert len(hgcompile.load_run(folders["out"]).predict()) == 91


def test_a_cache_that_cannot_be_written(world):
    (world.folder / "cache").write_text("a file")
    with pytest.raises(hgcompile.UserError, match="choose a cache that can be written"):
        cached(world.blueprint("link"))
