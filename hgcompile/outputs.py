"""The one way to write a file or a folder: whole or not at all, and never over what is not ours.

The new content is made beside the old, and takes its place by a rename.
"""

import ctypes
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from hgcompile.errors import UserError

PARTIAL = ".partial"


@dataclass(frozen=True)
class Kind:
    """What a command writes. It may replace an earlier file of the same kind."""

    name: str  # As in "this file is not a report".
    matches: Callable[[Path], bool]


def check_output(
    path: Path, kind: Kind | None, inputs: Iterable[tuple[str, Path | None]] = ()
) -> None:
    """Stop unless `path` may be written. With no `kind`, it may replace any file but an input.

    Each input is a file that the command reads, after what to call it, such as "the data".
    """
    with writing(path):
        if _is_stream(path) or not path.exists():
            return
        for what, file in inputs:
            if file is not None and os.path.exists(file) and path.samefile(file):
                raise UserError(f"{path}: this would overwrite {what}; choose another file")
        if path.is_dir():
            raise UserError(f"{path}: this is a folder; name a file")
        if kind is not None and path.stat().st_size and not kind.matches(path):
            problem = f"this file is not {kind.name}, so it was left alone"
            raise UserError(f"{path}: {problem}; choose another file, or remove it first")


def write_whole(path: Path, content: bytes) -> None:
    with whole_file(path) as stream:
        stream.write(content)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file if the block ends well. Links are followed."""
    with writing(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                yield stream
            return
        real = Path(os.path.realpath(path))
        real.parent.mkdir(parents=True, exist_ok=True)
        partial = real.with_name(f".{real.name[:40]}.{os.urandom(4).hex()}{PARTIAL}")
        try:
            with partial.open("xb") as stream:
                with suppress(OSError):  # There may be no earlier file.
                    shutil.copymode(real, partial)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(real)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def whole_folder(folder: Path) -> Iterator[Path]:
    """A copy of a folder, which takes its place if the block ends well. Raises `OSError`.

    The copy's files are hard links to the old ones, so unlink one before rewriting it.
    """
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".building-", dir=folder.parent) as scratch:
        new = Path(scratch) / "package"
        if folder.exists():
            # Cached bytecode is keyed by size and second, which a quick rebuild may not change.
            ignore = shutil.ignore_patterns("__pycache__")
            shutil.copytree(folder, new, symlinks=True, ignore=ignore, copy_function=link_or_copy)
        else:
            new.mkdir()
        yield new
        if not folder.exists():
            new.rename(folder)
        elif not _exchange(new, folder):
            _swap_in_two_steps(new, folder)


def recover_folder(folder: Path) -> None:
    """Put back a folder that a killed `whole_folder` had set aside."""
    if _set_aside(folder).is_dir() and not folder.exists():
        _set_aside(folder).rename(folder)


@contextmanager
def locked(lock: Path, problem: str) -> Iterator[None]:
    """Hold a lock file, which the system frees if the process dies. Raises if another holds it."""
    from filelock import FileLock, Timeout  # Not for every command: it loads asyncio.

    with ExitStack() as stack:
        with writing(lock.parent):
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                with suppress(NotImplementedError):  # Some network file systems have no locks.
                    stack.enter_context(FileLock(lock, timeout=0))
            except Timeout:
                raise UserError(f"{problem}; wait for it, or choose another --out") from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


def renamed_as_old(file: Path) -> Path:
    """Move a file that a user has changed out of the way, to a name that is free."""
    names = (file.with_name(f"{file.name}.old{number or ''}") for number in count())
    return file.rename(next(name for name in names if not name.exists()))


def link_or_copy(source: str | Path, target: str | Path) -> None:
    """Users' files may be large, or open for writing: share them where the file system can."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Within this, a failure of the system, such as a full disk, is a message about `path`."""
    try:
        yield
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        raise
    except OSError as error:
        problem = f"cannot be written ({error.strerror or error})"
        raise UserError(f"{path}: {problem}; clear the cause, or choose another place") from None


def _is_stream(path: Path) -> bool:
    """A device or a pipe cannot be replaced, nor can /dev/stdout when it leads to a file."""
    is_device = path.parent.as_posix() in ("/dev", "/dev/fd", "/proc/self/fd")
    return path.exists() and not path.is_dir() and (is_device or not path.is_file())


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, if the system can."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    if rename is None:
        return False
    at_cwd, exchange = -100, 2  # AT_FDCWD and RENAME_EXCHANGE.
    return rename(at_cwd, os.fsencode(first), at_cwd, os.fsencode(second), exchange) == 0


def _swap_in_two_steps(new: Path, folder: Path) -> None:
    old = _set_aside(folder)
    shutil.rmtree(old, ignore_errors=True)
    try:
        folder.rename(old)
        new.rename(folder)
    finally:
        if not folder.exists():
            old.rename(folder)
    shutil.rmtree(old, ignore_errors=True)


def _set_aside(folder: Path) -> Path:
    return folder.with_name(f".{folder.name}.previous")
