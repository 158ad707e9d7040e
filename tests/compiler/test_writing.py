import os
import subprocess
import sys
from pathlib import Path

import pytest

from hgcompile import UserError, outputs
from hgcompile.blueprint import parse_blueprint
from hgcompile.compiler.build import Package
from hgcompile.compiler.header import with_header
from hgcompile.compiler.importing import import_package
from hgcompile.compiler.writing import check_package, write_package


def package(bodies, name="shop"):
    blueprint = parse_blueprint(f"name: {name}\nnodes: [a]")
    files = {path: with_header(path, body, blueprint) for path, body in bodies.items()}
    return Package("shop", (), files)


OLD = package({"__init__.py": "from .core import N\n", "core.py": "N = 1\n", "sub/old.py": ""})
NEW = package({"__init__.py": "from .core import N, M\n", "core.py": "N = M = 2\n", "new.md": ""})


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text("utf-8") for path in files}


@pytest.fixture(params=["one step", "two steps"])
def folder(request, tmp_path, monkeypatch):
    if request.param == "two steps":
        monkeypatch.setattr(outputs, "_exchange", lambda *_: False)
    return write_package(OLD, tmp_path)


def test_a_rebuild_replaces_our_files_and_keeps_the_users(folder):
    mine = {"mine.py": "x = 1\n", "notes/a.txt": "b", "copy_of_core.py": OLD.files["core.py"]}
    (folder / "notes").mkdir()
    for name, text in mine.items():
        (folder / name).write_text(text)
    (folder / "link").symlink_to("nowhere")
    assert write_package(NEW, folder.parent) == folder
    assert contents(folder) == NEW.files | mine
    assert (folder / "link").is_symlink() and not (folder / "sub").exists()
    assert os.listdir(folder.parent) == ["shop"]
    assert check_package(NEW, folder.parent) == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [(OLD.files["core.py"] + "# mine\n", "was edited by hand"), ("N = 5\n", "has no header")],
)
def test_a_hand_edit_stops_a_rebuild_until_it_is_forced(folder, text, problem):
    (folder / "core.py").write_text(text)
    with pytest.raises(UserError, match=rf"core\.py: this file {problem}.*--force"):
        write_package(NEW, folder.parent)
    assert contents(folder) == OLD.files | {"core.py": text}
    write_package(NEW, folder.parent, force=True)
    assert contents(folder) == NEW.files


def test_an_edited_file_that_is_no_longer_needed_survives_even_force(folder):
    edited = OLD.files["sub/old.py"] + "x = 1\n"
    (folder / "sub/old.py").write_text(edited)
    write_package(NEW, folder.parent, force=True)
    assert contents(folder) == NEW.files | {"sub/old.py": edited}


def test_line_ends_changed_by_git_are_no_edit(folder):
    (folder / "core.py").write_text(OLD.files["core.py"], newline="\r\n")
    assert check_package(OLD, folder.parent) == []
    write_package(NEW, folder.parent)
    assert contents(folder) == NEW.files


def test_an_unchanged_package_is_left_alone(folder):
    before = folder.stat().st_ino, (folder / "core.py").stat().st_mtime_ns
    write_package(OLD, folder.parent)
    assert (folder.stat().st_ino, (folder / "core.py").stat().st_mtime_ns) == before


def test_a_full_disk_leaves_the_previous_package_whole(folder, monkeypatch):
    write_text = Path.write_text

    def fill_up(path, *args, **kwargs):
        if path.name == "new.md":
            raise OSError(28, "No space left on device")
        write_text(path, *args, **kwargs)

    monkeypatch.setattr(Path, "write_text", fill_up)
    with pytest.raises(UserError, match="No space left on device; nothing was changed"):
        write_package(NEW, folder.parent)
    assert contents(folder) == OLD.files
    assert os.listdir(folder.parent) == ["shop"]


def test_an_interrupt_between_two_renames_puts_the_old_package_back(tmp_path, monkeypatch):
    folder, rename = write_package(OLD, tmp_path), Path.rename

    def interrupt(path, target):
        if path.name == "package":
            raise KeyboardInterrupt
        rename(path, target)

    monkeypatch.setattr(outputs, "_exchange", lambda *_: False)
    monkeypatch.setattr(Path, "rename", interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_package(NEW, tmp_path)
    assert contents(folder) == OLD.files


def test_a_folder_set_aside_by_a_killed_build_is_recovered(folder):
    (folder / "mine.py").write_text("x = 1\n")
    folder.rename(folder.with_name(".shop.previous"))
    write_package(NEW, folder.parent)
    assert contents(folder) == NEW.files | {"mine.py": "x = 1\n"}


def test_a_file_in_the_way_is_named(tmp_path):
    (tmp_path / "shop").write_text("mine")
    with pytest.raises(UserError, match="a file has the package's name"):
        write_package(OLD, tmp_path, force=True)
    with pytest.raises(UserError, match="cannot write the package"):
        write_package(OLD, tmp_path / "shop" / "deeper")
    assert (tmp_path / "shop").read_text() == "mine"


def test_check_names_each_difference_and_writes_nothing(tmp_path):
    assert "the package is missing" in check_package(OLD, tmp_path)[0]
    folder = write_package(OLD, tmp_path)
    (folder / "core.py").write_text(OLD.files["core.py"] + "N += 1\n")
    before = contents(folder)
    obsolete, stale, edited, missing = check_package(NEW, tmp_path)
    assert "old.py: no longer needed" in obsolete and "new.md: missing" in missing
    assert "__init__.py: stale" in stale and "\n+from .core import N, M" in stale
    assert "core.py: edited by hand" in edited and "\n-N += 1\n" in edited
    assert contents(folder) == before


def test_import_sees_each_rebuild_and_leaves_no_trace(tmp_path):
    folder = write_package(OLD, tmp_path)
    first = import_package(folder)
    assert import_package(folder) is first
    write_package(NEW, tmp_path)
    assert (first.N, import_package(folder).N) == (1, 2)
    assert contents(folder) == NEW.files
    with pytest.raises(UserError, match="no generated package here"):
        import_package(tmp_path)


@pytest.mark.parametrize(
    "name", ['"a\\nraise SystemExit(3)"', '"coding: rot13"', '"--> <b>"', "用" * 200, "x" * 200]
)
def test_the_name_in_a_header_stays_a_comment(tmp_path, name):
    files = package({"__init__.py": "", "A.md": ""}, name).files
    (tmp_path / "run.py").write_text(files["__init__.py"], "utf-8")
    subprocess.run([sys.executable, "-S", tmp_path / "run.py"], check=True)
    assert [line.count(">") for line in files["A.md"].splitlines()] == [1, 1]
    assert max(len(line) + line.count("用") for line in files["__init__.py"].splitlines()) <= 100
