"""What differs on other systems, or on a full disk, as far as Linux can emulate it."""

import errno
import os
import tempfile
from pathlib import Path

import click
import pytest
import torch
from click.testing import CliRunner

import hgcompile
from hgcompile.blueprint import parse_blueprint
from hgcompile.cli import main
from hgcompile.runtime.kernels import rows


def test_a_clone_needs_no_symbolic_links():
    root = Path(hgcompile.__file__).parents[1]
    for name in ("hgcompile", "templates", "schemas"):
        for folder, folders, files in os.walk(root / name):
            assert [n for n in folders + files if Path(folder, n).is_symlink()] == []


def test_names_that_the_console_cannot_show_are_escaped_but_not_in_a_document(tmp_path):
    (tmp_path / "著者.csv").write_text("id,年齢\n1,20\n2,30\n", "utf-8")
    (path := tmp_path / "b.yaml").write_text("nodes: [著者]", "utf-8")

    def output(*words):
        result = CliRunner(charset="cp1252").invoke(main, [*map(str, words)])
        assert result.exit_code == 0, result.exception
        return result.stdout_bytes

    assert rb"\u8457\u8005" in output("ops", path)
    assert "著者" in output("ops", path, "--format", "markdown").decode()
    assert "著者" in parse_blueprint(output("infer", tmp_path)).schema.types


@pytest.mark.parametrize("can_allocate", [True, False])
def test_a_table_in_a_file_takes_its_space_at_once(monkeypatch, tmp_path, can_allocate):
    monkeypatch.setattr(rows, "LARGEST_IN_MEMORY", 0)
    monkeypatch.setattr(rows, "TemporaryFile", lambda: (tmp_path / "table").open("w+b"))
    if not can_allocate:
        monkeypatch.delattr(os, "posix_fallocate", raising=False)
    assert rows.table(1000, 100, torch.float32).equal(torch.zeros(1000, 100))
    assert (tmp_path / "table").stat().st_blocks * 512 >= 400_000


def test_a_full_temporary_folder_gives_a_message(monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    predict = click.Command("predict", callback=lambda: rows.table(2**24, 32, torch.float32))
    monkeypatch.setitem(main.commands, "predict", predict)
    result = CliRunner().invoke(main, ["predict"], catch_exceptions=False)
    assert result.exit_code == 1 and result.output.startswith(f"{tempfile.gettempdir()}: No space")
    assert "need 2.1 GB more; free some space, or set TMPDIR" in result.output
