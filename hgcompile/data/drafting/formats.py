"""Drafts for the formats that carry their own types: HGB, TU and RDF."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Source
from hgcompile.data.drafting.draft import Draft
from hgcompile.data.formats import hgb_files
from hgcompile.data.formats.lines import find_file, need_file
from hgcompile.data.formats.triples import TYPE, local_name, matching, read_triples
from hgcompile.data.formats.tu import read_graphs
from hgcompile.data.tables.columns import TEXT, positions
from hgcompile.data.tables.stores import Store
from hgcompile.data.tuples import unreversed
from hgcompile.errors import UserError

MAX_PREDICATES = 100


def draft_hgb(folder: Path, encoding: str) -> Draft:
    draft, info = Draft(data={"format": "hgb"}), hgb_files.read_info(folder, encoding)
    if find_file(folder, "node.dat") is None and info.ends:
        draft.data = None
        named = {i: draft.add(_word(name)) for i, name in info.nodes.items()}
        for i, ends in info.ends.items():
            if set(ends) <= set(named):
                draft.add(_word(info.links[i]), tuple(named[end] for end in ends))
        draft.left_out.append("the data and the task: the folder has no node.dat")
        return draft

    nodes = hgb_files.read_nodes(folder, encoding)
    links = hgb_files.read_links(need_file(folder, "link.dat", hgb_files.NEEDED), encoding, nodes)
    path = find_file(folder, "link.dat.test")
    has_labels = find_file(folder, "label.dat")
    tests = hgb_files.read_links(path, encoding, nodes, links) if path and not has_labels else {}
    named, kept = {}, dict[int, str]()
    for i in np.unique(nodes.types).tolist():
        width = nodes.features[i].shape[1] if i in nodes.features else None
        named[i] = draft.add(_word(info.nodes.get(i, f"node_{i}")), features=width)
        draft.sources[named[i]]["from"] = i
    for i in sorted(links, key=lambda i: i not in tests):
        rows, slots = links[i], tuple(named[end] for end in links[i].ends)
        called = info.links.get(i, "_".join(slots))
        if twin := next((name for j, name in kept.items() if rows.is_reverse_of(links[j])), None):
            draft.left_out.append(f"relation {i} ({called}): it is the reverse of {twin}")
            continue
        kept[i] = draft.add(_word(called), slots, symmetric=rows.is_reverse_of(rows))
        draft.sources[kept[i]]["from"] = i

    labels = [
        label
        for name in ("label.dat", "label.dat.test")
        if has_labels and (path := find_file(folder, name))
        for label in hgb_files.read_labels(path, encoding, nodes)
    ]
    if labels:
        kind = "multilabel" if any("," in label.text for label in labels) else "class"
        draft.task = {"predict": kind, "target": named[int(nodes.types[labels[0].node])]}
    elif tested := [i for i in tests if i in kept]:
        best = max(tested, key=lambda i: len(tests[i].lines))
        draft.task = {"predict": "link", "target": kept[best]}
        draft.left_out += [
            f"the test links of {kept[i]}: a task has one target" for i in tested if i != best
        ]
        if leaks := int(tests[best].mirrored_in(links[best]).sum()):
            draft.task_remark = (
                f"{leaks:,} test links have their reverse in link.dat. If direction means "
                f"nothing, give {kept[best]} `symmetric: true`, which holds both out."
            )
    else:
        draft.left_out.append("the task: the folder has no labels and no test links")
    return draft


def draft_tu(folder: Path) -> Draft:
    draft, graphs = Draft(data={"format": "tu"}), read_graphs(folder)
    draft.add("node")
    draft.add("edge", ("node", "node"), symmetric=not len(unreversed(graphs.index)))
    if graphs.file("graph_labels") or graphs.file("graph_attributes"):
        draft.task = {"predict": "class" if graphs.file("graph_labels") else "number"}
        draft.task_remark = "With no `target`, each whole graph gets a prediction."
    else:
        draft.left_out.append("the task: the graphs have no labels")
    return draft


def draft_rdf(path: Path, encoding: str) -> Draft:
    draft, triples = Draft(data={"format": "rdf"}), read_triples(path, encoding)
    predicates = sorted(set(triples.pairs) - {TYPE}, key=lambda p: (-triples.pairs[p].shape[1], p))
    if rare := predicates[MAX_PREDICATES:]:
        draft.left_out.append(f"the rarest predicates: {', '.join(map(local_name, rare))}")
    ends = {
        p: "literal" if all(map(triples.is_literal, triples.pairs[p][1])) else "entity"
        for p in sorted(predicates[:MAX_PREDICATES])
    }
    for node_type in sorted({"entity", *ends.values()}):
        draft.add(node_type)
    for predicate, end in ends.items():
        name = draft.add(local_name(predicate), ("entity", end))
        if matching(name, triples.pairs) != [predicate]:
            draft.sources[name]["from"] = predicate
    if TYPE in triples.pairs:
        draft.left_out.append("rdf:type as an edge type: a node's classes are its features")
    with suppress(UserError):
        _guess_rdf_task(
            draft, Store(path if path.is_dir() else path.parent), triples.terms, encoding
        )
    return draft


def _guess_rdf_task(draft: Draft, store: Store, terms: list[str], encoding: str) -> None:
    files = {
        part: name
        for part in ("train", "valid", "test")
        for name in store.names()
        if part in name.lower()
    }
    if "train" not in files:
        return
    table = store.read(files["train"], Source(encoding=encoding), None)
    iris = {name: pc.utf8_trim(table.text(name), "<>") for name in table.columns}
    keys = [name for name in iris if (positions(iris[name], pa.array(terms, TEXT)) >= 0).all()]
    if keys and (column := list(table.columns)[-1]) != keys[0]:
        draft.sources["entity"]["key"] = keys[0]
        draft.task = {
            "predict": "class",
            "target": "entity",
            "column": column,
            "split": {"files": files},
        }
        draft.task_remark = f"A guess: the label is the last column of {files['train']}."


def _word(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_").lower()
