"""Compiling and loading, whatever the machine lacks. A one-line source keeps these quick."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import warnings
from importlib import import_module
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from hgcompile.audit.samples import random_graph
from hgcompile.runtime.kernels.native import library

forking = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


def forget():
    library._loaded.cache_clear()
    library._is_available.cache_clear()


def answer():
    forget()
    return library._loaded()[0].answer()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    source = tmp_path / "answer.c"
    source.write_text("// The header of one package.\nint answer(void) { return 42; }\n")
    monkeypatch.setattr(library, "SOURCES", [source])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("HGCOMPILE_KERNELS", raising=False)
    forget()
    yield tmp_path / "cache" / "hgcompile"
    forget()


def in_processes(function, count=1):
    """The exit codes, which are what `function` returns."""
    processes = [forking.Process(target=lambda: os._exit(function())) for _ in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join(60)
        process.kill()
    return [process.exitcode for process in processes]


def test_packages_share_a_library_until_the_source_changes(folder):
    (source,) = library.SOURCES
    assert answer() == 42
    (built,) = [path.stat().st_ino for path in folder.iterdir()]
    source.write_text(source.read_text().replace("one package", "another"))
    assert answer() == 42
    assert [path.stat().st_ino for path in folder.iterdir()] == [built]
    source.write_text(source.read_text().replace("42", "7"))
    assert answer() == 7


def test_small_inputs_compile_nothing(folder):
    assert not library.is_wanted(library.FEWEST_VALUES - 1)
    assert not folder.exists()
    assert library.is_wanted(library.FEWEST_VALUES)
    assert not library.is_wanted(library.FEWEST_VALUES - 1)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler(build, folder, monkeypatch, compiler):
    schema, package = build("nodes: [n, m]\nedges: {uncompiled: [n, m]}")
    package.runtime.kernels.native.library._is_available.cache_clear()
    monkeypatch.setenv("CC", compiler)
    sample, layer = random_graph(schema, 600, 600), package.EquivariantLayer(32, 2)
    x, graph = {n: v.float() for n, v in sample.features(32).items()}, sample.graph(package)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        found = [layer(x, graph) for _ in range(2)]
    assert [compiler in str(warning.message) for warning in said] == [True]
    monkeypatch.setenv("HGCOMPILE_KERNELS", "torch")
    assert_close(found, [layer(x, graph)] * 2, rtol=0, atol=0)
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    with pytest.raises(RuntimeError, match="install gcc or clang"):
        layer(x, graph)
    monkeypatch.setenv("HGCOMPILE_KERNELS", "fast")
    with pytest.raises(ValueError, match="'fast'; use 'auto', 'torch' or 'native'"):
        layer(x, graph)


def test_a_cache_that_cannot_be_written(folder):
    folder.parent.write_text("A file stops even a user who may write anywhere.")
    assert answer() == 42


@pytest.mark.parametrize("kept", [0, 5000])
def test_a_damaged_library_is_built_again(folder, kept):
    assert in_processes(answer) == [42]
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes()[:kept])
    assert in_processes(answer) == [42]


def test_eight_processes_compile_at_once(folder):
    assert in_processes(answer, 8) == [42] * 8
    assert {path.suffix for path in folder.iterdir()} == {".so"}


def test_a_kill_while_compiling(folder, tmp_path, monkeypatch):
    script, marker = tmp_path / "dying.sh", tmp_path / "died"
    script.write_text(
        'cc "$@" || exit\n'
        'while [ $# -gt 0 ] && [ "$1" != -o ]; do shift; done\n'
        f'if [ "$2" ] && mkdir {marker}; then echo half > "$2"; kill -9 $PPID; fi\n'
    )
    monkeypatch.setenv("CC", f"sh {script}")
    assert in_processes(answer) == [-signal.SIGKILL]
    assert in_processes(answer) == [42]


def test_forked_workers_after_threads_have_run(build, monkeypatch):
    monkeypatch.setenv("HGCOMPILE_KERNELS", "native")
    schema, package = build("nodes: [u, v]\nedges: {p: [u, v], r: [v, u]}")
    sample, layer = random_graph(schema, 300, 600), package.Halo(32).requires_grad_(False)
    x, graph = {n: v.float() for n, v in sample.features(32).items()}, sample.graph(package)
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        expected = layer(x, graph)
        loader = torch.utils.data.DataLoader(
            range(2),
            collate_fn=lambda _: layer(x, graph),
            num_workers=2,
            multiprocessing_context=forking,
            timeout=60,
        )
        assert_close(list(loader), [expected] * 2)
    finally:
        torch.set_num_threads(threads)


def test_a_compiler_that_does_not_take_march_native(folder, tmp_path, monkeypatch):
    script = tmp_path / "apple.sh"
    script.write_text('case "$*" in *=native*) exit 1;; esac\nexec cc "$@"\n')
    monkeypatch.setenv("CC", f"sh {script}")
    assert answer() == 42


def test_an_openmp_runtime_that_is_not_loaded_for_all_to_see(folder, monkeypatch):
    load = ctypes.CDLL
    monkeypatch.setattr(ctypes, "CDLL", lambda name: load(name) if name else object())
    assert answer() == 42 and library._loaded()[1]


def test_every_struct_is_declared_alike_in_c_and_in_python(tmp_path):
    home = Path(library.__file__).parent
    structs = {
        kind
        for path in home.glob("[!_]*.py")
        for kind in vars(import_module(f"{library.__package__}.{path.stem}")).values()
        if isinstance(kind, type) and library.Struct in kind.__bases__
    }
    assert library.Team in structs
    checks = {}
    for kind in structs:
        name = kind.__name__
        (source,) = [path for path in library.SOURCES if f"}} {name};" in path.read_text()]
        claims = [f"offsetof({name}, {f}) == {getattr(kind, f).offset}" for f, _ in kind._fields_]
        checks.setdefault(source, []).extend([*claims, f"sizeof({name}) == {ctypes.sizeof(kind)}"])
    for source, claims in checks.items():
        lines = [f'_Static_assert({claim}, "{claim}");' for claim in claims]
        (tmp_path / "check.c").write_text(
            "\n".join([f'#include "{source}"', "#include <stddef.h>", *lines])
        )
        subprocess.run(["cc", "-fsyntax-only", tmp_path / "check.c"], check=True)
