"""No command loses a user's file or a good run, whatever stops it."""

import os
import shutil
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import hgcompile
from hgcompile import UserError, outputs
from hgcompile.cli import main
from hgcompile.training import loop
from hgcompile.training.runs import plots, writer

QUICK = {"width": 2, "layers": 1, "epochs": 2, "progress": False}


def command(line):
    return CliRunner().invoke(main, line.split(), catch_exceptions=False)


def train(**options):
    return hgcompile.train("shop.yaml", **{"out": "run"} | QUICK | options)


def contents(folder="."):
    return {str(file): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("shop"))
        patch.setattr(plots, "save_plots", lambda *_: [])
        command("init")
        train()
    return folder


@pytest.fixture(autouse=True)
def shop(trained, tmp_path, monkeypatch):
    """The working directory holds the starter, and a run of it."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plots, "save_plots", lambda *_: [])


def fill_disk(monkeypatch, name):
    """Writing any file whose name holds `name` fails, once its bytes are out."""
    replace = Path.replace

    def full(partial, path):
        if name in Path(path).name:
            raise OSError(28, "No space left on device")
        return replace(partial, path)

    monkeypatch.setattr(Path, "replace", full)


@pytest.mark.parametrize(
    "line",
    [
        "export run -o shop/products.csv",
        "export run -o new.pt2 --inputs shop/customers.csv",
        "export run --inputs run/weights.safetensors",
        "export run -o both --inputs ./both",
        "predict run -o shop.yaml",
        "predict run -o run/weights.safetensors",
        "predict run -o run/ids/0.parquet",
        "predict run -o run/run.json",
        "predict run --data shop -o link.csv",
        "predict run -o exams.csv",
        "predict run -o exams.parquet",
        "predict run -o from_r.csv",
        "predict run -o annotated.csv",
        "infer shop -o compose.yaml --force",
        "report run -o shop.yaml",
        "infer shop -o shop/products.csv --force",
        "train shop.yaml -o shop --force",
    ],
)
def test_no_command_writes_over_an_input_or_a_file_of_another_kind(line):
    Path("link.csv").symlink_to("shop/customers.csv")
    Path("exams.csv").write_text("pupil,score\nann,7\n")
    pq.write_table(pa.table({"pupil": ["ann"], "score": [7]}), "exams.parquet")
    Path("from_r.csv").write_text('"pupil","score"\n1,7\n')
    Path("annotated.csv").write_text("id,prediction,notes\n1,cook,wrong\n")
    Path("compose.yaml").write_text("services: {}\n")
    before = contents()
    assert command(line).exit_code == 1
    assert contents() == before


@pytest.mark.parametrize("name", ["out.csv", "out.tsv.gz", "out.parquet"])
def test_predictions_replace_an_empty_file_and_earlier_predictions(name):
    Path(name).touch(0o600)
    assert [command(f"predict run -o {name}").exit_code for _ in "12"] == [0, 0]
    assert Path(name).stat().st_size and Path(name).stat().st_mode & 0o777 == 0o600


def test_another_tools_run_is_not_replaced():
    for name in ("run.json", "plots/learning.png", "ids/0.parquet"):
        outputs.write_whole(Path("theirs", name), b'{"format": 1}')
    before = contents("theirs")
    for options in ({"force": True}, {"resume": True}):
        with pytest.raises(UserError, match="is not a run"):
            train(out="theirs", **options)
    assert contents("theirs") == before


def test_force_replaces_only_what_a_run_wrote_and_sets_an_export_aside():
    mine = {f"run/{name}": b"mine" for name in ("plots/a.png", "ids/a", "generated/shop/mine.py")}
    for name, content in mine.items():
        outputs.write_whole(Path(name), content)
    Path("run/generated/shop/model.py").write_text("edited")
    Path("run/model.pt2").write_text("old")
    for name, member in (("ours", "extra/hgcompile"), ("theirs", "models/model.json")):
        with zipfile.ZipFile(f"run/{name}.pt2", "w") as archive:
            archive.writestr(f"archive/{member}", "")
    run = train(force=True, seed=1)
    mine |= {"run/generated/shop/model.py.old": b"edited", "run/model.pt2.old": b"old"}
    assert contents("run").items() >= mine.items()
    programs = {file.name for file in Path("run").glob("*.pt2*")}
    assert programs == {"model.pt2.old", "ours.pt2.old", "theirs.pt2"}
    assert hgcompile.load_run("run").predict() == run.predict()
    assert not list(Path("run").glob(".*"))


def test_a_good_run_stays_until_the_new_one_is_whole(monkeypatch):
    before = contents("run")
    with pytest.raises(UserError, match="diverged"):
        train(force=True, lr=1e30, epochs=5)
    assert contents("run") == before

    validate = loop.validate

    def stopping(network, task, epoch):
        if epoch == 2:
            raise KeyboardInterrupt
        return validate(network, task, epoch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "validate", stopping)
        train(force=True, seed=1)
    assert contents("run").items() >= before.items()
    expected = train(out=None, seed=1).history
    assert hgcompile.load_run("run").history != expected
    assert train(resume=True).history == hgcompile.load_run("run").history == expected


def test_a_writer_that_is_killed_while_it_moves_its_files_leaves_the_new_run(monkeypatch):
    moved = []

    def killed(file, place):
        if len(moved) == 5:
            raise KeyboardInterrupt
        moved.append(os.link(file, place))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(writer, "link_or_copy", killed)
        train(force=True, epochs=1)
    predictions = hgcompile.load_run("run").predict()
    assert len(train(resume=True, epochs=1).history) == 1
    assert hgcompile.load_run("run").predict() == predictions
    assert not list(Path("run").glob(".*")) and not list(Path("run").rglob("*.old"))


@pytest.mark.parametrize("name", ["run.json", "checkpoint", "weights"])
def test_training_can_be_tried_again_after_a_full_disk(name, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        fill_disk(patch, name)
        train(out="new")
    assert train(out="new", resume=True).history == hgcompile.load_run("run").history


@pytest.mark.parametrize(
    "line", ["infer shop -o shop.yaml --force", "init --force", "report shop.yaml -o shop.html"]
)
def test_a_full_disk_leaves_the_earlier_file_whole(line, monkeypatch):
    command("report shop.yaml -o shop.html --width 3")
    before = contents()
    with monkeypatch.context() as patch:
        fill_disk(patch, "shop")
        assert "No space left" in command(line).output
    assert contents() == before
    assert command(line).exit_code == 0


def test_a_second_writer_is_refused():
    with writer.only_writer(Path("run"), print), writer.only_writer(Path("new"), print):
        for options in ({"force": True}, {"resume": True}, {"out": "new"}):
            with pytest.raises(UserError, match="another process is training"):
                train(**options)
    assert not Path("new").exists()


def test_a_cache_that_cannot_be_written_does_not_stop_a_prediction(monkeypatch):
    expected = train(out="cached", cache="cache").predict()
    shutil.copytree("shop", "newer")

    def read_only(*args, **options):
        raise OSError(30, "Read-only file system")

    monkeypatch.setattr("hgcompile.data.cache.FileLock", read_only)
    assert hgcompile.load_run("cached").predict(data="newer") == expected
    assert train(out=None, cache="cache").predict() == expected
