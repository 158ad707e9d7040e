"""Tables in memory: data frames, and columns of Python values."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from hgcompile.blueprint.data import Source
from hgcompile.data.tables.columns import TEXT, Table, make_table, pick_columns
from hgcompile.errors import UserError


def read_frame(
    name: str,
    frame: Any,
    source: Source,
    wanted: Sequence[str] | None,
    optional: Sequence[str] = (),
) -> Table:
    """A pandas, Polars or Arrow table, or a dictionary of columns."""
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        named = [n for n in frame.index.names if n is not None and n not in frame.columns]
        frame = frame.reset_index(named) if named else frame
    for labels in ("column_names", "columns"):
        if hasattr(frame, labels):
            header = list(getattr(frame, labels))
            break
    else:
        if not isinstance(frame, Mapping):
            raise UserError(f"{name} is a {type(frame).__name__}; pass a table with named columns")
        header = list(frame)
        for label, cells in frame.items():
            if isinstance(cells, str | bytes | Mapping) or not hasattr(cells, "__len__"):
                raise UserError(f"{name}: {label!r} is not a column; give a list of its values")
    picked = pick_columns(name, [str(label) for label in header], wanted, optional)
    columns = {column: to_arrow(frame[header[at]]) for column, at in picked.items()}
    if len(sizes := {len(cells) for cells in columns.values()}) > 1:
        raise UserError(f"{name}: its columns have {sorted(sizes)} rows; make them equally long")
    size = max(sizes, default=0)
    return make_table(name, columns, size, lambda row: f"{name}: row {row + 1}", source)


def to_arrow(cells: Any) -> pa.Array:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if hasattr(cells, "to_arrow"):
        return cells.to_arrow()
    try:
        return pa.array(list(cells) if getattr(cells, "ndim", 1) > 1 else cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        return pa.array(as_text(cells), TEXT)


def as_text(cells: Iterable[Any]) -> Iterator[str | None]:
    """A column of mixed types."""
    for cell in cells:
        if isinstance(cell, float):
            yield None if cell != cell else repr(float(cell)).removesuffix(".0")
        elif cell is None or type(cell).__name__ in ("NAType", "NaTType"):  # pandas' own gaps.
            yield None
        elif isinstance(cell, bytes):
            yield cell.hex()
        else:
            yield str(cell).encode(errors="replace").decode()
