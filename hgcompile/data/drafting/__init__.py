"""Drafting a blueprint from data: files of any format that we read, or a graph in memory."""

import posixpath
import re
from pathlib import Path

from hgcompile.data.drafting.draft import Draft
from hgcompile.data.drafting.facts import draft_facts, holds_facts
from hgcompile.data.drafting.formats import draft_hgb, draft_rdf, draft_tu
from hgcompile.data.drafting.graphs import draft_blueprint
from hgcompile.data.drafting.relational import draft_tables
from hgcompile.data.drafting.tasks import try_task
from hgcompile.data.formats.lines import find_file
from hgcompile.data.formats.triples import rdf_files
from hgcompile.data.formats.tu import prefixes
from hgcompile.errors import UserError

__all__ = ["draft_blueprint", "draft_from_path"]

HGB_FILES = r"(node|link|label|info)\.dat(\.test)?|.*_ini_\d+_label\.txt"
TU_FILES = r".*_(A|graph_indicator|(graph|node|edge)_(labels|attributes))\.txt"


def draft_from_path(path: Path, written_path: str, encoding: str | None = None) -> str:
    """The text of a blueprint for the data at `path`, whose `data.path` is `written_path`."""
    if not path.exists():
        raise UserError(f"{path}: there is no such file or folder; check the path")
    codec = encoding or "utf-8-sig"
    if path.is_dir() and (find_file(path, "node.dat") or find_file(path, "info.dat")):
        draft = draft_hgb(path, codec)
        _list_the_rest(draft, path, HGB_FILES)
    elif path.is_dir() and prefixes(path):
        draft = draft_tu(path)
        _list_the_rest(draft, path, TU_FILES)
    elif rdf_files(path):
        draft = draft_rdf(path, codec)
        split = (draft.task or {}).get("split", {}).get("files", {})
        used = [*(file.name for file in rdf_files(path)), *split.values()]
        _list_the_rest(draft, path, "|".join(map(re.escape, used)))
    elif holds_facts(path, codec):
        draft = draft_facts(path, codec)
    else:
        draft = draft_tables(path, codec)
    if draft.data is not None:
        if draft.inside:
            written_path = posixpath.normpath(posixpath.join(written_path, draft.inside))
        draft.data = {"path": written_path, **draft.data}
        draft.data |= {"encoding": encoding} if encoding else {}
        try_task(draft, path / draft.inside)
    return draft.text(path.resolve().name)


def _list_the_rest(draft: Draft, path: Path, used: str) -> None:
    names = sorted(file.name for file in path.iterdir()) if path.is_dir() else []
    if rest := [name for name in names if not re.fullmatch(rf"\..*|({used})(\.gz)?", name)]:
        draft.left_out.append(f"{', '.join(rest)}: the format does not read such files")
