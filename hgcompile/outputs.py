"""The one way to write a file or a folder: whole or not at all, and never over what is not ours.

The new content is made beside the old, and takes its place by a rename.
"""

import ctypes
import errno
import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from hgcompile.errors import UserError

PARTIAL = ".partial"
CHECKSUMS = ".hgcompile"  # A folder beside the outputs, with a checksum of each.
NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)

# Files that a command reads, each after what to call it, such as "the data".
Inputs = Iterable[tuple[str, Path | None]]


class Output:
    """A file that the user named. Making one stops unless the file may be written.

    An earlier file is replaced only if it is empty, if its bytes are those that `command` last
    wrote there, or with `force`. One of the `inputs` never is.
    """

    def __init__(self, path: Path, command: str, force: bool = False, inputs: Inputs = ()) -> None:
        self.path, self._command, self._force = path, command, force
        real = Path(os.path.realpath(path))
        self._record = real.parent / CHECKSUMS / f"{real.name}.sha256"
        refuse_inputs(path, inputs)
        self._refuse_other_bytes()

    def write(self, content: bytes) -> None:
        with self.open() as stream:
            stream.write(content)

    @contextmanager
    def open(self) -> Iterator[BinaryIO]:
        with whole_file(self.path) as stream:
            yield stream
            self._refuse_other_bytes()  # It may have been edited while the command ran.
        if not _is_stream(self.path):
            with suppress(OSError, UserError):  # With no record, the next run asks for --force.
                write_whole(self._record, self._checksum())
                self._record.with_name(".gitignore").write_text("*\n")

    def _refuse_other_bytes(self) -> None:
        path = self.path
        with writing(path):
            if self._force or _is_stream(path) or not path.exists() or not path.stat().st_size:
                return
            with suppress(OSError):
                if self._record.read_bytes() == self._checksum():
                    return
        raise UserError(
            f"{path}: this is not a file as `hgcompile {self._command}` left it, so it was kept; "
            "choose another name, or replace it with --force"
        )

    def _checksum(self) -> bytes:
        with self.path.open("rb") as file:
            return f"{hashlib.file_digest(file, 'sha256').hexdigest()} {self._command}\n".encode()


def refuse_inputs(path: Path, inputs: Inputs) -> None:
    """Stop if `path` is a folder or one of the `inputs`, under any name."""
    with writing(path):
        if _is_stream(path) or not path.exists():
            return
        for what, file in inputs:
            if file is not None and os.path.exists(file) and path.samefile(file):
                raise UserError(f"{path}: this would overwrite {what}; choose another file")
        if path.is_dir():
            raise UserError(f"{path}: this is a folder; name a file")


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
    """Hold a lock file, and then remove it. Raises if another process holds it."""
    with ExitStack() as stack:
        with writing(lock.parent):
            lock.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(file_lock(lock, timeout=0))
            except TimeoutError:
                raise UserError(f"{problem}; wait for it, or choose another --out") from None
        try:
            yield
        finally:
            with suppress(OSError):
                lock.unlink()


@contextmanager
def file_lock(lock: Path, timeout: float = -1) -> Iterator[None]:
    """A lock that the system frees if the process dies, or none where the file system has none,
    as on some network mounts. Raises `OSError`."""
    from filelock import FileLock  # Not for every command: it loads asyncio.

    with ExitStack() as stack:
        try:
            stack.enter_context(FileLock(lock, timeout=timeout, fallback_to_soft=False))
        except OSError as error:
            if error.errno not in NO_LOCKS:
                raise
        yield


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
