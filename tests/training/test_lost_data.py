"""No command loses a user's file or a good run, whatever stops it."""

import errno
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

import hgcompile
from hgcompile import UserError, outputs
from hgcompile.cli import main
from hgcompile.data import loading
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
        record = Path("run/run.json")  # So that each copy of the run reads its own data.
        record.write_text(json.dumps(json.loads(record.read_text()) | {"data": "shop"}))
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
        "predict run -o run/blueprint.yaml",
        "predict run -o run/weights.safetensors",
        "predict run -o run/ids/0.parquet",
        "predict run -o run/run.json",
        "predict run --data shop -o link.csv",
        "report run -o run/metrics.json",
        "report run -o shop/friends.csv",
        "report shop.yaml -o shop.yaml",
        "infer shop -o shop/products.csv",
        "infer shop -o link.csv",
        "tune shop.yaml -o link.csv",
        "train shop.yaml -o shop",
    ],
)
def test_no_command_writes_over_an_input_even_by_force(line):
    Path("link.csv").symlink_to("shop/customers.csv")
    before = contents()
    assert command(f"{line} --force").exit_code == 1
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "predict run -o out.csv",
        "predict run --states customer -o out.parquet",
        "export run -o out.pt2",
        "export run --inputs out.safetensors",
        "report shop.yaml -o out.html",
        "infer shop -o out.yaml",
    ],
)
def test_a_command_replaces_the_bytes_that_it_wrote_and_others_only_by_force(line, monkeypatch):
    program = torch.export.export(torch.nn.ReLU(), (torch.ones(1),))  # Quicker than the model's.
    monkeypatch.setattr(torch.export, "export", lambda *_, **__: program)
    out = Path(line.split()[-1])
    assert [command(line).exit_code for _ in "12"] == [0, 0]
    written = out.read_bytes()
    shutil.copy(out, f"copy{out.suffix}")  # It looks like ours, and the user made it.
    out.write_bytes(written[:-1] + b"!")
    before = contents()
    for again in (line, line.replace("out.", "copy.")):
        result = command(again)
        assert (result.exit_code, "--force" in result.output, contents()) == (1, True, before)
    assert [command(f"{line} {more}").exit_code for more in ("--force", "")] == [0, 0]
    assert not out.read_bytes().endswith(b"!")


def test_one_command_keeps_what_another_wrote_and_what_changes_while_it_runs():
    assert command("infer shop -o draft.yaml").exit_code == 0
    assert command("predict run -o draft.yaml").exit_code == 1
    out = outputs.Output(Path("draft.yaml"), "infer")
    Path("draft.yaml").write_text("mine")
    with pytest.raises(UserError, match="so it was kept"):
        out.write(b"ours")
    assert Path("draft.yaml").read_text() == "mine"
    assert command("init").exit_code == 0  # Its files are as it wrote them.


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOSYS])
def test_a_file_system_with_no_locks_can_be_trained_on(number, monkeypatch):
    def flock(*arguments):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    assert train(out="new", cache="cache").history == hgcompile.load_run("run").history
    assert not list(Path("new").glob(".*"))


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


def test_after_new_data_and_an_early_interrupt_resume_trains_the_new_run(monkeypatch):
    old, table = hgcompile.load_run("run").history, Path("shop/purchases.csv")
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:900]))
    with pytest.raises(UserError, match="data has changed since this run began; use --force"):
        train(resume=True)
    with pytest.raises(UserError, match="nowhere"):
        train(force=True, data="nowhere")
    assert not list(Path("run").glob(".*"))

    def interrupted(request):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(loading.READERS, "tables", interrupted)
        train(force=True)
    assert hgcompile.load_run("run").history == old
    train(resume=True)
    assert hgcompile.load_run("run").history == train(out=None).history != old
    assert train(resume=True).history != old and not list(Path("run").glob(".*"))


def test_a_run_whose_blueprint_was_edited_is_refused():
    text = (path := Path("run/blueprint.yaml")).read_text()
    path.write_text(text, newline="\r\n")
    hgcompile.load_run("run")
    path.write_text(text.replace("purchases.csv", "others.csv"))
    with pytest.raises(UserError, match=r"blueprint\.yaml: this was edited"):
        hgcompile.load_run("run")


def test_a_device_with_no_float64_is_refused_before_training(monkeypatch):
    def zeros(*sizes, dtype=None, device=None):
        if dtype is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return torch.ones(1)

    monkeypatch.setattr(torch, "zeros", zeros)
    with pytest.raises(UserError, match=r"'mps' cannot be used \(.*float64.*\); use cpu"):
        train(out="new", device="mps")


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

    monkeypatch.setattr("hgcompile.data.cache.file_lock", read_only)
    assert hgcompile.load_run("cached").predict(data="newer") == expected
    assert train(out=None, cache="cache").predict() == expected
