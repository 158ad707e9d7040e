"""Drafting a blueprint from data: files of any format that we read, or a graph in memory."""

from pathlib import Path

from hgcompile.data.drafting.facts import draft_facts, holds_facts
from hgcompile.data.drafting.formats import draft_hgb, draft_rdf, draft_tu
from hgcompile.data.drafting.graphs import draft_blueprint
from hgcompile.data.drafting.relational import draft_tables
from hgcompile.data.formats.lines import find_file
from hgcompile.data.formats.triples import rdf_files
from hgcompile.data.formats.tu import prefixes
from hgcompile.errors import UserError

__all__ = ["draft_blueprint", "draft_from_path"]


def draft_from_path(path: Path, written_path: str, encoding: str | None = None) -> str:
    """The text of a blueprint for the data at `path`, whose `data.path` is `written_path`."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder; check the path")
    codec = encoding or "utf-8-sig"
    if path.is_dir() and (find_file(path, "node.dat") or find_file(path, "info.dat")):
        draft = draft_hgb(path, codec)
    elif path.is_dir() and prefixes(path):
        draft = draft_tu(path)
    elif rdf_files(path):
        draft = draft_rdf(path, codec)
    elif holds_facts(path, codec):
        draft = draft_facts(path, codec)
    else:
        draft = draft_tables(path, codec)
    if draft.data is not None:
        draft.data = {"path": written_path, **draft.data}
        draft.data |= {"encoding": encoding} if encoding else {}
    return draft.text(path.resolve().name)
