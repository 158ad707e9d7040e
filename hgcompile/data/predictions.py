"""The tables that `predict` writes."""

import gzip
from contextlib import nullcontext
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from hgcompile.blueprint.data import Data
from hgcompile.blueprint.values import Blueprint
from hgcompile.data.tables.cells import NUMBER, is_list
from hgcompile.data.tables.columns import TEXT, joined_ids
from hgcompile.data.tables.files import SUFFIXES
from hgcompile.data.tables.sheets import SPREADSHEETS
from hgcompile.data.tables.stores import named_files
from hgcompile.errors import UserError
from hgcompile.outputs import Inputs, Output, refuse_inputs

SHOWN_JOINT = "|"
FORMULA = r"^'*[=+\-@\t\r\n]"  # With the apostrophes, so that the escape can always be undone.


def write_predictions(path: str | PathLike[str], table: pa.Table, force: bool = False) -> None:
    """Write a table, whole or not at all, in the format that the name says: by default CSV."""
    out = destination(Path(path), force)
    with out.open() as stream:
        _write(stream, out.path.name.lower(), table)


def destination(path: Path, force: bool = False, inputs: Inputs = ()) -> Output:
    """Stop unless predictions may be written to `path`."""
    if path.suffix.lower() in SPREADSHEETS:
        raise UserError(f"{path}: spreadsheets are not written; name a .csv file, which they open")
    return Output(path, "predict", force, inputs)


def refuse_to_replace_data(out: Path, blueprint: Blueprint, path: str | Path | None) -> None:
    """Stop if `out` is a file of the blueprint's data at `path`."""
    if path is None or not out.is_file():
        return
    path = Path(path).expanduser()
    files, data = [path], blueprint.data or Data()
    if path.is_dir():
        files = named_files(blueprint, path)
        if data.format != "tables":  # Their own files have names that no table has.
            files += [file for file in path.iterdir() if not file.name.lower().endswith(SUFFIXES)]
    refuse_inputs(out, (("the data", file) for file in files))


def _write(stream: BinaryIO, name: str, table: pa.Table) -> None:
    if name.endswith((".parquet", ".pq")):
        pq.write_table(table, stream)
        return
    # No text may be a formula to a spreadsheet.
    names = _inert(pa.array(table.column_names, TEXT)).to_pylist()
    flat = pa.table([as_written(column.combine_chunks()) for column in table.columns], names=names)
    delimiter = "\t" if name.removesuffix(".gz").endswith(".tsv") else ","
    with gzip.open(stream, "wb") if name.endswith(".gz") else nullcontext(stream) as sink:
        pyarrow.csv.write_csv(flat, sink, pyarrow.csv.WriteOptions(delimiter=delimiter))


def as_written(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_struct(cells.type):
        cells = joined_ids(cells, SHOWN_JOINT)
    elif is_list(cells):
        cells = pc.binary_join(cells.cast(pa.large_list(TEXT)), pa.scalar(SHOWN_JOINT, TEXT))
    return _inert(cells) if cells.type in (pa.string(), TEXT) else cells


def _inert(texts: pa.Array) -> pa.Array:
    """An apostrophe before what a spreadsheet would run. A signed number is left alone."""
    escaped = pc.replace_substring_regex(texts, f"({FORMULA})", r"'\1", max_replacements=1)
    return pc.if_else(pc.match_substring_regex(texts, NUMBER), texts, escaped)
