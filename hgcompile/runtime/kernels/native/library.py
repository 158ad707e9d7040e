"""Compiles the C source on first use, keeps the result in the user's cache folder, and loads it.

`HGCOMPILE_KERNELS` is `auto` (without a compiler, say so once and use torch), `torch`, or `native`
(use these kernels on inputs of any size, and fail if they cannot be had). `CC` names the compiler.
"""

import ctypes
import hashlib
import os
import re
import shlex
import subprocess
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar, cast

import torch

from ...modes import TORCH_LIBRARY

SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))
FLAGS = ["-O3", "-std=gnu11", "-ffp-contract=fast", "-fPIC"]
# The first that the compiler takes names this processor. Some compilers for Arm take neither flag.
PROCESSORS: tuple[list[str], ...] = (["-march=native"], ["-mcpu=native"], [])
# Below this many values, a compiler's second would never be repaid.
FEWEST_VALUES = 2**15

Address = int
Declared = TypeVar("Declared", bound=type)

_is_forked = False


class Struct(ctypes.Structure):
    __slots__ = ()  # A misspelt field is then an error.


def struct(declared: Declared) -> Declared:
    """The C struct of the same name, from a class's annotations. Fields left out are 0."""
    scalars = {int: ctypes.c_int64, float: ctypes.c_double}
    fields = [(name, scalars.get(kind, kind)) for name, kind in declared.__annotations__.items()]
    members = {"_fields_": fields, "__slots__": (), "__module__": declared.__module__}
    return cast(Declared, type(declared.__name__, (Struct,), members))


@struct
class Team(Struct):
    """torch's own threads."""

    parallel: Address
    size: int


def is_wanted(values: int) -> bool:
    """Whether to use the kernels on so many values. Earlier calls have no say in the answer."""
    mode = os.environ.get("HGCOMPILE_KERNELS") or "auto"
    if mode == "auto":
        return values >= FEWEST_VALUES and _is_available()
    if mode not in ("torch", "native"):
        raise ValueError(f"HGCOMPILE_KERNELS is {mode!r}; use 'auto', 'torch' or 'native'")
    return mode == "native" and bool(_loaded())


def is_loaded() -> bool:
    return _loaded.cache_info().currsize > 0 and os.environ.get("HGCOMPILE_KERNELS") != "torch"


def function(name: str) -> Any:
    return getattr(_loaded()[0], name)


def call(name: str, job: Any) -> None:
    """Call a C function on a struct, whose `team` is filled in here."""
    (library, parallel), team = _loaded(), job.team
    team.parallel, team.size = parallel, 1 if _is_forked else torch.get_num_threads()
    error = getattr(library, name)(ctypes.byref(job))
    if error == 1:
        raise IndexError("a graph or a sparse feature names a row that is not there")
    if error:
        raise MemoryError("the native kernels found no memory to work in")


@cache
def _is_available() -> bool:
    try:
        return bool(_loaded())
    except RuntimeError as error:
        warnings.warn(f"{error}. Using torch's kernels, which are slower.", stacklevel=2)
        return False


@cache
def _loaded() -> tuple[ctypes.CDLL, int]:
    """The library, and the entry to the OpenMP runtime that torch has loaded."""
    try:  # Through torch's own handle, since not every wheel loads its runtime for all to see.
        parallel = ctypes.cast(ctypes.CDLL(TORCH_LIBRARY).GOMP_parallel, ctypes.c_void_p)
    except (OSError, AttributeError):
        raise RuntimeError(
            "the native kernels need a torch for Linux or macOS that was built with OpenMP; "
            "install one, or set HGCOMPILE_KERNELS=torch"
        ) from None
    try:
        return _library(*_compiler()), parallel.value or 0
    except OSError as error:
        raise RuntimeError(
            f"the native kernels cannot be compiled ({error}); install gcc or clang, name one in "
            "CC, or set HGCOMPILE_KERNELS=torch"
        ) from None


def _compiler() -> tuple[list[str], bytes]:
    """The command, and the macros that it defines, which tell its version and the processor."""
    for processor in PROCESSORS:
        command = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS, *processor]
        try:
            return command, _run([*command, "-E", "-dM", "-x", "c", os.devnull])
        except OSError as error:
            refusal = error
    raise refusal


def _library(compiler: list[str], macros: bytes) -> ctypes.CDLL:
    """A file's name holds the hash of its bytes, as loading a damaged one could crash."""
    # Without the lines that name the package, so that all packages share one library.
    source = re.sub(rb"(?m)^//.*\n", b"", b"".join(map(Path.read_bytes, SOURCES)))
    key = _hash(ascii(compiler).encode() + macros + source)
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hgcompile")
    with suppress(OSError):
        for path in folder.glob(f"kernels-{key}-*.so"):
            with suppress(OSError):
                if path.stem.endswith(_hash(path.read_bytes())):
                    return ctypes.CDLL(str(path))

    def build(parent: Path | None) -> ctypes.CDLL:
        with TemporaryDirectory(dir=parent) as work:
            path = Path(work, "kernels.so")
            units = [str(source) for source in SOURCES if source.suffix == ".c"]
            _run([*compiler, "-shared", "-o", str(path), *units])
            if parent is not None:  # In one step, so that no process sees half a file.
                path = path.replace(parent / f"kernels-{key}-{_hash(path.read_bytes())}.so")
            return ctypes.CDLL(str(path))

    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        return build(folder)
    return build(None)


def _run(command: list[str]) -> bytes:
    done = subprocess.run(command, check=False, capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise OSError(f"{command[0]} failed: {done.stderr.decode(errors='replace').strip()[:500]}")
    return done.stdout


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _after_fork() -> None:
    """A forked process has none of its parent's threads, and OpenMP would wait for them."""
    global _is_forked
    _is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
