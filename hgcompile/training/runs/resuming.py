"""What must be unchanged for a run to go on from its checkpoint."""

import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import issparse

from hgcompile.blueprint import Blueprint
from hgcompile.blueprint.changes import with_settings
from hgcompile.data import Dataset
from hgcompile.errors import UserError
from hgcompile.training.runs import folder as files
from hgcompile.training.runs.migrations import as_trained


def checkpoint_of(
    out: Path | None, earlier: Mapping[str, Any] | None, record: Mapping[str, Any]
) -> files.Checkpoint | None:
    if out is None or earlier is None or not (out / files.CHECKPOINT).exists():
        return None
    check_data(out, earlier, record["data_checksum"])
    return files.Checkpoint(out)


def check_data(out: Path, earlier: Mapping[str, Any], checksum: str) -> None:
    if earlier["data_checksum"] != checksum:
        raise UserError(f"{out}: the data has changed since this run began; use --force")


def resumed(
    blueprint: Blueprint, changes: Mapping[str, Any], out: Path, record: Mapping[str, Any]
) -> Blueprint:
    """The blueprint with the settings that the run began with. Only `epochs` may change."""
    remedy = "undo the change, or start again with --force in place of --resume"
    saved = out / files.BLUEPRINT
    if saved.exists() and saved.read_bytes() != blueprint.text.encode():
        raise UserError(f"{blueprint.path}: this differs from {saved}; {remedy}")
    before = as_trained(blueprint, record)
    after = with_settings(before, changes)
    for key in changes:
        was = getattr(before.train, key)
        if getattr(after.train, key) != was and (key != "epochs" or record["finished"]):
            raise UserError(f"{out}: this run has {key} {was!r}, not {changes[key]!r}; {remedy}")
    return after


def checksum_of(dataset: Dataset) -> str:
    assert dataset.target is not None
    arrays: list[Any] = [dataset.target.part, dataset.target.labels]
    for by_type in (dataset.edges, dataset.features):
        arrays += [by_type[name] for name in sorted(by_type)]
    checksum = 0
    for array in arrays:
        pieces = (array.indptr, array.indices, array.data) if issparse(array) else (array,)
        for piece in pieces if array is not None else ():
            checksum = zlib.crc32(np.ascontiguousarray(piece).ravel().view(np.uint8).data, checksum)
    return f"{checksum:08x}"
