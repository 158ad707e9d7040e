"""A draft for a SQLite file or a folder of tables."""

from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from hgcompile.blueprint.data import Key, Source
from hgcompile.data.drafting.draft import Draft
from hgcompile.data.drafting.features import describe
from hgcompile.data.drafting.keys import (
    PAIR_WORDS,
    Reference,
    Sheet,
    declare_keys,
    guess_keys,
    is_numeric,
    names_an_id,
    subject,
    words,
)
from hgcompile.data.request import count
from hgcompile.data.tables.columns import positions
from hgcompile.data.tables.stores import Store, stem
from hgcompile.errors import UserError

MAX_ENDS = 5
FEW_IDS = 10  # Beside two real references, an id with no table and so few values is a category.


def draft_tables(path: Path, encoding: str) -> Draft:
    store, draft, sheets = Store(path), Draft(), {}
    for origin in store.names():
        try:
            sheet = Sheet(origin, store.read(origin, Source(encoding=encoding), None))
            for column in sheet.plain_columns:
                sheet.table.text(column)
            sheets[origin] = sheet
        except UserError as error:
            draft.left_out.append(f"{origin}, which cannot be read: {error.problems[0]}")
    if store.database:
        declare_keys(store.database, sheets)
    guess_keys(sheets)
    Drafter(draft, sheets).fill()
    if not draft.types:
        raise UserError(
            f"{path}: found no table with an id column, and no HGB, TU or RDF set; "
            "give a SQLite file, or a folder of CSV, TSV or Parquet files",
            *draft.left_out,
        )
    edges = [name for name, relation in draft.types.items() if not relation.is_node]
    draft.task_remark = "To train, add a `task`, and take its `column` out of the features."
    if edges:
        largest = max(edges, key=lambda name: sheets[draft.sources[name]["from"]].table.size)
        draft.task_remark += " This needs none:"
        draft.example_task = {"predict": "link", "target": largest}
    return draft


class Drafter:
    """A table is a node type if others refer to it, and an edge type if it joins two or more."""

    def __init__(self, draft: Draft, sheets: dict[str, Sheet]) -> None:
        self.draft, self.sheets = draft, sheets
        self.node_of: dict[str, str] = {}  # By table.
        self.bare: dict[str, str] = {}  # The node types with no table, by what their columns say.

    def fill(self) -> None:
        referred = {r.table for sheet in self.sheets.values() for r in sheet.references}
        ends = {o: self._ends(sheet) for o, sheet in self.sheets.items() if o not in referred}
        links = {origin: found for origin, found in ends.items() if len(found) > 1}
        for origin, sheet in self.sheets.items():
            joined = origin in referred or sheet.references or not (referred or links)
            if origin not in links and sheet.key is not None and joined:
                self.node_of[origin] = self.draft.add("_".join(sheet.words) or origin)
        for origin, sheet in self.sheets.items():
            if origin in self.node_of:
                self._describe_node(sheet)
            elif origin in links:
                name = self._add_edge("_".join(words(stem(origin))) or origin, sheet, links[origin])
                used = [column for end in links[origin] for column in end.columns]
                self._add_features(name, sheet, [*used, *(sheet.key or ())])
            else:
                why = "it has no key of its own, and joins no two things"
                self.draft.left_out.append(
                    f"{origin}: {'nothing refers to it' if sheet.key else why}"
                )

    def _ends(self, sheet: Sheet) -> list[Reference]:
        """Its references, and its columns of ids that have no table, where they are filled."""
        table = sheet.table
        ends = [r for r in sheet.references if table.ids(r.columns).null_count <= table.size / 10]
        taken = {column for r in sheet.references for column in r.columns}
        spare = [c for c in sheet.plain_columns if c not in taken and (c,) != sheet.key]
        spare = [c for c in spare if not table.columns[c].null_count and "year" not in words(c)]
        bare = [
            column
            for column in spare
            if names_an_id(column)
            or set(words(column)) & PAIR_WORDS
            or (subject(column) == sheet.words and not is_numeric(sheet, column))
        ]
        if len(ends) > 1:
            bare = [c for c in bare if FEW_IDS < len(pc.unique(table.text(c))) <= table.size / 2]
        elif ends and sheet.is_unique(ends[0].columns) and table.size > FEW_IDS:
            # One row for each row of another table: its other ids are only aliases.
            bare = [c for c in bare if len(pc.unique(table.text(c))) <= table.size / 2]
        if sheet.key is not None and len(ends) < 2 and (sheet.key_is_declared or not ends):
            return []
        if sheet.key is None and len(ends) + len(bare) < 2:
            leading = [c for c in sheet.plain_columns[:2] if c in spare and c not in bare]
            if not (ends and sheet.is_unique(ends[0].columns)):
                bare += [c for c in leading if not ends or not is_numeric(sheet, c)]
        ends += [Reference((column,), "") for column in bare]
        header = list(table.columns)
        return sorted(ends[:MAX_ENDS], key=lambda end: header.index(end.columns[-1]))

    def _describe_node(self, sheet: Sheet) -> None:
        name, key = self.node_of[sheet.origin], sheet.key or ()
        self.draft.sources[name] |= {"from": sheet.origin, "key": _spelt(key)}
        if not sheet.key_is_declared:
            self.draft.remarks[name].append("The key is a guess.")
        used = [*key, *(column for r in sheet.references for column in r.columns)]
        self._add_features(name, sheet, used)
        for reference in sheet.references:
            about = "_".join(subject(reference.columns[-1])) or self.node_of[reference.table]
            self._add_edge(f"{name}_{about}", sheet, [Reference(key, sheet.origin), reference])

    def _add_edge(self, name: str, sheet: Sheet, ends: list[Reference]) -> str:
        slots = tuple(self.node_of.get(end.table) or self._bare(end.columns[0]) for end in ends)
        name = self.draft.add(name, slots)
        source, remarks = self.draft.sources[name], self.draft.remarks[name]
        source |= {"from": sheet.origin, "ends": [_spelt(end.columns) for end in ends]}
        for how, said in (("name", "name and values"), ("values", "values alone")):
            if guessed := [end.columns[-1] for end in ends if end.guess == how]:
                remarks.append(f"A guess by {said}: {', '.join(guessed)}.")
        for end in ends:
            if (other := self.sheets.get(end.table)) and other.key:
                ids = sheet.table.ids(end.columns).drop_null()
                if unknown := int((positions(ids, other.table.ids(other.key)) < 0).sum()):
                    source["dangling"] = "drop"
                    remarks.append(
                        f"{end.table} lacks the {end.columns[-1]} of {count(unknown, 'row')}."
                    )
        if len(slots) == 2 and slots[0] == slots[1] and sheet.table.size:
            one, two = ends[0].columns, ends[1].columns
            if (positions(sheet.table.ids(one + two), sheet.table.ids(two + one)) >= 0).all():
                self.draft.types[name] = replace(self.draft.types[name], symmetric=True)
        return name

    def _bare(self, column: str) -> str:
        said = (word.rstrip("0123456789") for word in subject(column))
        about = "_".join(word for word in said if word and word not in PAIR_WORDS) or "node"
        if about not in self.bare:
            name = self.bare[about] = self.draft.add(about)
            self.draft.remarks[name].append(
                f"A guess: {name} has no table, and is the ids in {column}."
            )
        return self.bare[about]

    def _add_features(self, name: str, sheet: Sheet, used: list[str]) -> None:
        source, left_out = describe(sheet.table, [c for c in sheet.table.columns if c not in used])
        self.draft.sources[name] |= source
        if reasons := [f"{', '.join(columns)} ({why})" for why, columns in left_out.items()]:
            self.draft.left_out.append(f"from {sheet.origin}: {'; '.join(reasons)}")


def _spelt(key: Key) -> str | Key:
    return key[0] if len(key) == 1 else key
