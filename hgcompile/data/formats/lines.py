"""Text files, plain or gzipped, as numbered lines and as tables of numbers."""

import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array, vstack

from hgcompile.data.dataset import Matrix
from hgcompile.errors import UserError

Line = tuple[int, str]

SPARSE_WIDTH, SPARSE_FILL = 128, 0.1  # A matrix this wide and at most this full is kept sparse.
CHUNK_CELLS = 1 << 17


def find_file(folder: Path, name: str) -> Path | None:
    """The file of this name, or its gzipped form."""
    return next((path for path in (folder / name, folder / f"{name}.gz") if path.is_file()), None)


def need_file(folder: Path, name: str, why: str) -> Path:
    if path := find_file(folder, name):
        return path
    raise UserError(f"{folder}: there is no {name} or {name}.gz; {why}")


@contextmanager
def open_text(path: Path, encoding: str = "utf-8-sig") -> Iterator[TextIO]:
    """Open with universal newlines. A failure to read, then or later, is the user's to mend."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding) as stream:
            yield stream
    except UnicodeError as error:
        raise UserError(
            f"{path}: the text is not {encoding.removesuffix('-sig')} "
            f"({getattr(error, 'reason', error)}); save it as UTF-8, "
            "or name its encoding in `data.encoding`, such as cp1252 or utf-16"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"{path}: cannot be read ({error}); check the file") from None


def read_lines(path: Path, encoding: str = "utf-8-sig") -> Iterator[Line]:
    """Each line that is not blank, with its number."""
    with open_text(path, encoding) as stream:
        for number, line in enumerate(stream, 1):
            if not line.isspace():
                yield number, line.rstrip("\n")


def parse_numbers(path: Path, lines: Sequence[Line], delimiter: str | None) -> np.ndarray:
    """Lines of equally many finite numbers, as float64 [lines, width]."""
    if not lines:
        return np.empty((0, 0))
    try:
        numbers = np.loadtxt(
            [text for _, text in lines], delimiter=delimiter, ndmin=2, comments=None
        )
        if np.isfinite(numbers).all():
            return numbers
    except ValueError:
        pass
    width = len(lines[0][1].split(delimiter))
    for number, text in lines:
        cells = text.split(delimiter)
        if len(cells) != width:
            raise _ragged(path, number, len(cells), lines[0][0], width)
        for cell in cells:
            if not is_number(cell):
                raise UserError(f"{path}:{number}: {cell[:40]!r} is not a number; correct it")
    raise UserError(f"{path}: cannot be read as numbers; check the file")


def whole_numbers(path: Path, lines: Sequence[Line], numbers: np.ndarray) -> np.ndarray:
    """Columns of `parse_numbers`, as int64."""
    if (wrong := np.argwhere((numbers % 1 != 0) | (abs(numbers) >= 2**53))).size:
        value = numbers[tuple(wrong[0])]
        raise UserError(
            f"{path}:{lines[wrong[0, 0]][0]}: {value:g} is no whole number below 2^53; correct it"
        )
    return numbers.astype(np.int64)


def settle(matrix: Matrix) -> Matrix:
    """As float32, and sparse only if it is wide and mostly empty."""
    rows, width = matrix.shape
    dense = isinstance(matrix, np.ndarray)
    filled = np.count_nonzero(matrix) if isinstance(matrix, np.ndarray) else matrix.nnz
    if width >= SPARSE_WIDTH and filled <= SPARSE_FILL * rows * width:
        return csr_array(matrix, dtype=np.float32)
    return np.asarray(matrix if dense else csr_array(matrix).toarray(), dtype=np.float32)


class VectorReader:
    """Collects lines of comma-separated numbers, parsing a few at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows = 0
        self._first = (0, 0)  # The first line's number and width.
        self._waiting: list[Line] = []
        self._chunks: list[csr_array] = []

    def add(self, number: int, text: str) -> None:
        width = text.count(",") + 1
        if not self.rows:
            self._first = (number, width)
        elif width != self._first[1]:
            raise _ragged(self.path, number, width, *self._first)
        self.rows += 1
        self._waiting.append((number, text))
        if len(self._waiting) * width > CHUNK_CELLS:
            self._flush()

    def matrix(self) -> Matrix:
        self._flush()
        return settle(vstack(self._chunks, format="csr"))

    def _flush(self) -> None:
        if not self._waiting:
            return
        shape = (len(self._waiting), self._first[1])
        try:
            at, values = _nonzero_cells("".join(f"{text}," for _, text in self._waiting).encode())
        except ValueError:
            numbers = parse_numbers(self.path, self._waiting, ",").ravel()
            at, values = np.flatnonzero(numbers), numbers[numbers != 0]
        entries = (values.astype(np.float32), np.divmod(at, shape[1]))
        self._chunks.append(csr_array(entries, shape=shape))
        self._waiting = []


def _nonzero_cells(text: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The places and values of comma-ended numbers. Most are `0` or `0.0`, and go unparsed."""
    codes = np.frombuffer(b"," + text + b"   ", dtype=np.uint8)
    comma, zero = codes == ord(","), codes == ord("0")
    plain = zero[1:-3] & (comma[2:-2] | ((codes[2:-2] == ord(".")) & zero[3:-1] & comma[4:]))
    commas = np.flatnonzero(comma)  # Each is at the place in `text` where a cell starts.
    at = np.flatnonzero(~plain[commas[:-1]])
    cells = pa.LargeStringArray.from_buffers(len(commas) - 1, *map(pa.py_buffer, (commas, text)))
    values = pc.ascii_trim(cells.take(at), ", ").cast(pa.float64()).to_numpy()
    if not np.isfinite(values).all():
        raise ValueError
    return at[values != 0], values[values != 0]


def _ragged(path: Path, number: int, width: int, first: int, expected: int) -> UserError:
    return UserError(
        f"{path}:{number}: {width} values where line {first} has {expected}; "
        "give every line the same number"
    )


def is_number(cell: str) -> bool:
    try:
        return cell.isascii() and "_" not in cell and bool(np.isfinite(float(cell)))
    except ValueError:
        return False
