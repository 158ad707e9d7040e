"""What differs on Windows, as far as Linux can emulate it."""

import os
from pathlib import Path

from click.testing import CliRunner

import hgcompile
from hgcompile.blueprint import parse_blueprint
from hgcompile.cli import main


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
