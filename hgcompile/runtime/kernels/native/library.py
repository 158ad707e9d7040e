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
from array import array
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

SOURCES = sorted(Path(__file__).parent.glob("*.[ch]"))
FLAGS = ["-O3", "-std=gnu11", "-march=native", "-ffp-contract=fast", "-fPIC"]
# Below this many values, a compiler's second would never be repaid.
FEWEST_VALUES = 2**15

_is_forked = False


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


def call(function: str, *words: int) -> None:
    """Call a C function on one struct: torch's threads, and then `words`."""
    library, parallel = _loaded()
    struct = array("q", (parallel, 1 if _is_forked else torch.get_num_threads(), *words))
    error = getattr(library, function)(ctypes.c_void_p(struct.buffer_info()[0]))
    if error == 1:
        raise IndexError("a plan or a sparse feature names a row that is not there")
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
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), *FLAGS]
    try:
        if os.name != "posix":
            raise OSError("they need Linux or macOS")
        parallel = ctypes.cast(ctypes.CDLL(None).GOMP_parallel, ctypes.c_void_p).value or 0
        return _library(compiler), parallel
    except (OSError, AttributeError) as error:
        raise RuntimeError(
            f"the native kernels cannot be had ({error}); install gcc or clang, name one in CC, "
            "or set HGCOMPILE_KERNELS=torch"
        ) from None


def _library(compiler: list[str]) -> ctypes.CDLL:
    """A file's name holds the hash of its bytes, as loading a damaged one could crash."""
    macros = _run([*compiler, "-E", "-dM", "-x", "c", os.devnull])  # Its version, and the CPU's.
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
            _run(
                [
                    *compiler,
                    "-shared",
                    "-o",
                    str(path),
                    *(str(s) for s in SOURCES if s.suffix == ".c"),
                ]
            )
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
