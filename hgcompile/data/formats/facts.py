"""Facts as a graph. An edge type holds one relation's facts or, if one of its slots is the node
type `relation`, those of every relation with as many entities."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.schema import Relation
from hgcompile.data.dataset import TEST, TRAIN, VALID, Dataset
from hgcompile.data.formats.fact_files import Facts, fact_files, read_facts
from hgcompile.data.formats.lines import find_file
from hgcompile.data.request import Request, count
from hgcompile.data.tables.columns import TEXT, positions
from hgcompile.data.targets.links import link_target
from hgcompile.data.tuples import as_declared
from hgcompile.errors import UserError, suggest

PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}
SHOWN = 5


def load_facts(request: Request) -> Dataset:
    schema, task = request.blueprint.schema, request.blueprint.task
    if task is not None and task.predict != "link":
        raise request.error(("task", "predict"), "facts have no labels; use `predict: link`")
    files = _files(request)
    column = request.data.relation_column or request.fitted.get("relation_column")
    facts = read_facts(files, request.data.defaults.encoding, column)
    request.fitted["relation_column"] = facts.column
    request.notes += facts.notes
    if column is None:
        request.notes.append(f"the relations are in column {facts.column}")

    rows = _share_out(request, facts)
    names = {edge.name: _slot_names(request, edge, facts, rows[edge.name]) for edge in schema.edges}
    ids = {}
    for node in schema.nodes:
        mentions = [
            names[edge.name][at]
            for edge in schema.edges
            for at, slot in enumerate(edge.slots)
            if slot == node.name
        ]
        found = pc.unique(pa.chunked_array(mentions, TEXT))
        ids[node.name] = found.take(pc.sort_indices(found))
        if request.fitting and not request.source(node.name).exact_spelling:
            _refuse_two_forms(request, node.name, found)

    part = np.array([PARTS[name] for name in files], dtype=np.int8)[facts.file]
    edges, given = {}, {}
    for edge in schema.edges:
        ends = zip(names[edge.name], edge.slots, strict=True)
        index = np.stack([positions(end, ids[slot]) for end, slot in ends]).astype(np.int64)
        own = rows[edge.name]
        index, kept = as_declared(edge, index, values=[part[own]])
        edges[edge.name], given[edge.name] = index, part[own[kept]]
        if task is not None and not request.is_target(edge.name):
            # Held-out facts are never input, whether or not they are asked about.
            edges[edge.name] = index[:, given[edge.name] == TRAIN]
    ids = {name: found.cast(pa.string()) for name, found in ids.items()}
    if task is None:
        return Dataset(ids, edges)
    if unasked := sum(len(given[name]) - index.shape[1] for name, index in edges.items()):
        request.notes.append(f"left out {count(unasked, 'held-out fact')} of other edge types")
    is_split = len(files) > 1 or bool(task.split.files)
    target = link_target(request, edges, given if is_split else None)
    return Dataset(ids, edges, target=target)


def _refuse_two_forms(request: Request, name: str, ids: pa.Array) -> None:
    """Published graphs tell entities apart by case, but never by how an accent is stored."""
    forms = pc.utf8_normalize(ids, "NFD")
    if len(twins := np.flatnonzero((first := positions(forms, forms)) != np.arange(len(ids)))):
        one, other = ids[first[twins[0]]].as_py(), ids[twins[0]].as_py()
        raise UserError(
            f"{request.path}: {one!a} and {other!a} would be two nodes of {name}; if they are one, "
            "store all accents in one Unicode form; if not, set `exact_spelling: true` under `data`"
        )


def _files(request: Request) -> dict[str, Path]:
    assert request.path is not None
    task = request.blueprint.task
    if task is None or not task.split.files:
        return fact_files(request.path)
    named, files = {str(part): name for part, name in task.split.files.items()}, {}
    for part in filter(named.__contains__, PARTS):
        if path := find_file(request.folder, named[part]):
            files[part] = path
        elif request.fitting or part == "train":
            remedy = suggest(named[part], sorted(file.name for file in request.folder.iterdir()))
            problem = f"{request.folder} has no file {named[part]!r}; {remedy}"
            raise request.error(("task", "split", "files", part), problem)
    if "train" not in files:
        raise request.error(("task", "split", "files"), "no file has the `train` facts; name one")
    return files


def _share_out(request: Request, facts: Facts) -> dict[str, np.ndarray]:
    """Each edge type's facts. None goes to two types, so none is both input and held out."""
    edges, marker = request.blueprint.schema.edges, request.data.relation_type
    relations = facts.relations.dictionary_encode()
    known = {name: code for code, name in enumerate(relations.dictionary.to_pylist())}
    codes, arities = np.asarray(relations.indices), facts.arities
    free, rows, owners = np.ones(len(codes), dtype=bool), {}, dict[object, str]()
    for edge in sorted(edges, key=lambda edge: marker in edge.slots):
        arity = len(edge.slots) - (marker in edge.slots)
        origin = request.source(edge.name).origin
        relation = origin or (None if marker in edge.slots else edge.name)
        if edge.slots.count(marker) > 1:
            problem = f"a fact has one relation; give {edge.name!r} one {marker!r} slot"
            raise request.type_error(edge.name, problem)
        if (other := owners.setdefault((relation, arity), edge.name)) != edge.name:
            problem = f"{edge.name!r} and {other!r} would read the same facts; remove one"
            raise request.type_error(edge.name, problem)
        own = free if relation is None else codes == known.get(relation, -1)
        rows[edge.name] = np.flatnonzero(own & (arities == arity))
        if request.fitting and not len(rows[edge.name]):
            if relation is not None and relation not in known:
                problem = f"column {facts.column} has no relation {relation!r}; "
                raise request.type_error(edge.name, problem + suggest(relation, known))
            found = " or ".join(map(str, np.unique(arities[own]))) or "none left"
            raise request.type_error(
                edge.name,
                f"{edge.name!r} joins {arity} entities, but its facts have {found}; "
                "correct its nodes, or remove it",
            )
        free[rows[edge.name]] = False
    if free.any():
        kinds = np.unique(np.stack([codes[free], arities[free]]), axis=1).T.tolist()
        shown = [f"{relations.dictionary[code]} of {n} entities" for code, n in kinds[:SHOWN]]
        request.notes.append(
            f"facts: skipped {count(int(free.sum()), 'fact')} that no edge type holds: "
            f"{', '.join(shown)}{', ...' if kinds[SHOWN:] else ''}"
        )
    return rows


def _slot_names(request: Request, edge: Relation, facts: Facts, rows: np.ndarray) -> list[pa.Array]:
    """The ids in each slot of an edge type's facts."""
    marker, entities = request.data.relation_type, facts.entities.take(rows)
    arity = len(edge.slots) - (marker in edge.slots)
    names = [pc.list_element(entities, at) for at in range(arity)]
    if marker in edge.slots:
        names.insert(edge.slots.index(marker), facts.relations.take(rows))
    return names
