"""A draft for a SQLite file or a folder of tables."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from hgcompile.blueprint.data import Key
from hgcompile.data.drafting.draft import Draft
from hgcompile.data.drafting.ends import find_ends, loose_references
from hgcompile.data.drafting.features import describe, may_be_label
from hgcompile.data.drafting.gathering import gather
from hgcompile.data.drafting.keys import declare_keys, guess_keys
from hgcompile.data.drafting.kinds import (
    EDGE_WORDS,
    MAX_KINDS,
    Group,
    Kinds,
    end_kinds,
    kind_column,
    node_kinds,
    split_rows,
)
from hgcompile.data.drafting.members import Member, date_rows, known_later, undirected
from hgcompile.data.drafting.names import PAIR_WORDS, says, sql_name, subject, words
from hgcompile.data.drafting.sheets import Reference, Sheet
from hgcompile.data.drafting.tasks import propose_task
from hgcompile.data.drafting.times import BEGINNINGS, row_time
from hgcompile.data.request import count
from hgcompile.errors import UserError


def draft_tables(path: Path, encoding: str) -> Draft:
    draft = Draft()
    sheets, database = gather(path, encoding, draft)
    if database:
        declare_keys(database, sheets)
    guess_keys(sheets)
    members = Drafter(draft, sheets).fill()
    if not draft.types:
        raise UserError(
            f"{path}: found no table with an id column, no facts, and no HGB, TU or RDF set; "
            "give a SQLite file, or a folder of CSV, TSV or Parquet files",
            *draft.left_out,
        )
    propose_task(draft, members)
    return draft


class Drafter:
    """A table is a node type if others refer to it, and an edge type if it joins two or more
    things, or says what happened to one."""

    def __init__(self, draft: Draft, sheets: dict[str, Sheet]) -> None:
        self.draft, self.sheets = draft, sheets
        self.members: list[Member] = []
        self.kinds: dict[str, Kinds] = {}  # Of the tables that hold several node types.
        self.node_of: dict[tuple[str, str | None], str] = {}  # By table and kind.
        self.bare: dict[str, str] = {}  # The node types with no table, by what their columns say.

    def fill(self) -> list[Member]:
        referred = {r.table for sheet in self.sheets.values() for r in sheet.references}
        links = {
            origin: (sheet, ends)
            for origin, sheet in self.sheets.items()
            if origin not in referred and _is_edge(sheet, ends := find_ends(sheet))
        }
        nodes = []
        for origin, sheet in self.sheets.items():
            joined = origin in referred or sheet.references or not (referred or links)
            if origin not in links and sheet.key and (joined or loose_references(sheet)):
                self._add_nodes(sheet, node_kinds(sheet, links))
                nodes.append(sheet)
            elif origin not in links:
                why = "nothing refers to it" if sheet.key else "it has no key, and no ids of others"
                self.draft.left_out.append(f"{origin} ({', '.join(sheet.table.columns)}): {why}")
        for sheet in nodes:
            own = Reference(sheet.key or (), sheet.origin)
            for reference in sheet.references + loose_references(sheet):
                other = self.sheets.get(reference.table)
                about = subject(reference.columns[-1]) or (other.words if other else [])
                name = "_".join([*(sheet.words or [sheet.title]), *about])
                self._add_edges(name, sheet, [own, reference], is_row=False)
        for sheet, ends in links.values():
            self._add_edges("_".join(words(sheet.title)) or sheet.title, sheet, ends, is_row=True)
        for name in self.bare.values():
            self._merge_spellings(name)
        date_rows(self.members, self.sheets)
        for sheet in self.sheets.values():
            self._account_for_columns(sheet)
        return self.members

    def _add_nodes(self, sheet: Sheet, kinds: Kinds | None) -> None:
        if kinds is not None:
            self.kinds[sheet.origin] = kinds
        for group in split_rows(sheet, [kinds]):
            (kind,) = group.values
            name = self.draft.add(_named(kind, sheet.words) or sheet.title)
            self.node_of[sheet.origin, kind] = name
            used = [*(sheet.key or ()), *([kinds.column] if kinds and kinds.column else [])]
            self._add(Member(name, sheet, group.rows, used, sheet.key), group)
            self.draft.sources[name]["key"] = _spelt(sheet.key or ())
            if not sheet.key_is_declared:
                self.draft.remarks[name].append("The key is a guess.")

    def _add_edges(self, name: str, sheet: Sheet, ends: list[Reference], is_row: bool) -> None:
        """One edge type for each kind of row. `is_row` is false for a column of a node's table."""
        used = [column for end in ends for column in end.columns]
        of_ends = [
            end_kinds(sheet, end, self.sheets.get(end.table), self.kinds.get(end.table))
            for end in ends
        ]
        own = kind_column(sheet, EDGE_WORDS, used) if is_row and len(ends) > 1 else None
        if len(groups := split_rows(sheet, [own, *of_ends])) > MAX_KINDS:
            own, groups = None, split_rows(sheet, [None, *of_ends])
        used += [kinds.column for kinds in (own, *of_ends) if kinds and kinds.column]
        for group in groups:
            kind, *of_nodes = group.values
            slots = tuple(
                self._slot(sheet, ends, *pair) for pair in zip(ends, of_nodes, strict=True)
            )
            called = _named(kind, [name])
            if sum(other.values[0] == kind for other in groups) > 1:
                called = "_".join([called, *slots])
            member = Member(self.draft.add(called, slots), sheet, group.rows, used, None, ends)
            member.slots, member.is_row, member.is_exact = slots, is_row, group.is_exact
            self._add(member, group)
            self._describe_ends(member, group)

    def _add(self, member: Member, group: Group) -> None:
        self.members.append(member)
        source, sheet = self.draft.sources[member.name], member.sheet
        source |= sheet.reading
        if mended := {c: sql for c, sql in sheet.mended.items() if c in member.used}:
            source["columns"] = mended
            self.draft.remarks[member.name].append(f"{', '.join(mended)}: 1.0 is read as the id 1.")
        source |= {"where": group.where} if group.where else {}

    def _describe_ends(self, member: Member, group: Group) -> None:
        name, sheet, ends = member.name, member.sheet, member.ends
        source, remarks = self.draft.sources[name], self.draft.remarks[name]
        source["ends"] = [_spelt(end.columns) for end in ends]
        for how, said in (("name", "name and values"), ("values", "values alone")):
            if guessed := [end.columns[-1] for end in ends if end.guess == how]:
                remarks.append(f"A guess by {said}: {', '.join(guessed)}.")
        for end in ends:
            if other := self.sheets.get(end.table):
                filled = sheet.table.size - sheet.table.ids(end.columns).null_count
                if unknown := filled - int((sheet.rows_in(end, other) >= 0).sum()):
                    source["dangling"] = "drop"
                    rows = count(unknown, "row")
                    remarks.append(f"{end.table} lacks the {end.columns[-1]} of {rows}.")
        if not group.is_exact:
            source["dangling"] = "drop"
            remarks.append("The rows that join other kinds of node are dropped here.")
        if why := undirected(member):
            self.draft.types[name] = replace(self.draft.types[name], symmetric=True)
            remarks.append(why)

    def _slot(self, sheet: Sheet, ends: list[Reference], end: Reference, kind: str | None) -> str:
        if end.table:
            return self.node_of[end.table, kind]
        (column,) = end.columns
        twin = next(other for other in ends if _same_things(sheet, end, other))
        said = (word.rstrip("0123456789") for word in subject(twin.columns[-1]))
        about = [word for word in said if word and word not in PAIR_WORDS]
        is_shared = any(other is not end and _same_things(sheet, end, other) for other in ends)
        name = _named(kind, ["node"] if not about or (is_shared and len(about[0]) < 3) else about)
        if name not in self.bare:
            self.bare[name] = self.draft.add(name)
            remark = f"A guess: {self.bare[name]} has no table, and is the ids in {column}."
            self.draft.remarks[self.bare[name]].append(remark)
        return self.bare[name]

    def _merge_spellings(self, name: str) -> None:
        """A type with no table does not load with ids such as `Mafia` beside `mafia`."""
        uses = [
            (member, end.columns[0])
            for member in self.members
            for slot, end in zip(member.slots, member.ends, strict=True)
            if slot == name
        ]
        ids = pc.unique(pa.chunked_array([member.sheet.distinct(c) for member, c in uses]))
        if twins := len(ids) - len(pc.unique(pc.utf8_normalize(pc.utf8_lower(ids), "NFD"))):
            remark = f"It has {count(twins, 'id')} in a second spelling, which `columns` merges."
            self.draft.remarks[name].append(remark)
            for member, column in uses:
                columns = self.draft.sources[member.name].setdefault("columns", {})
                columns[column] = f"nfc_normalize(lower({sql_name(column)}::text))"

    def _account_for_columns(self, sheet: Sheet) -> None:
        """Make features of the columns that are not yet in use, and list those that make none."""
        members = [member for member in self.members if member.sheet is sheet]
        used = {column for member in members for column in member.used}
        reasons = dict.fromkeys(sheet.key or (), "it only numbers the rows")
        reasons |= {sheet.part_column: "it holds a split"} if sheet.part_column else {}
        for reference in sheet.references:
            why = f"ids of {reference.table} that are often missing, or past the fifth end"
            reasons = dict.fromkeys(reference.columns, why) | reasons
        spare = [c for c in sheet.table.columns if c not in used and c not in reasons]
        labels = [c for c in spare if c in sheet.plain_columns and may_be_label(sheet, c)]
        reasons |= dict.fromkeys(labels, "it may be a label")
        featured: set[str] = set()
        for member in filter(lambda member: member.is_row, members):
            source, later = self.draft.sources[member.name], known_later(member, spare)
            reasons = dict.fromkeys(later, "known only later than the row, or its edges") | reasons
            if member.time is not None:
                source |= {"time": member.time.column, **member.time.needs}
            columns = [c for c in spare if c not in later and c not in labels]
            needs = member.time.needs if member.time else {}
            found = describe(member.table, columns, sheet.stamps, needs, labels)
            source |= found.needs | ({"features": found.features} if found.features else {})
            member.labels, member.features = labels, found.features
            featured |= set(found.features)
            reasons = found.left_out | reasons
        if len(members) == 1 and _says_nothing(members[0]):
            self.members.remove(members[0])
            self.draft.remove(members[0].name)
            reasons |= dict.fromkeys(used, "the table has nothing else of use")
            used = set()
        by_reason: dict[str, list[str]] = {}
        for column in sheet.table.columns if members else ():
            if column not in used | featured:
                by_reason.setdefault(reasons[column], []).append(column)
        if by_reason:
            listed = (f"{', '.join(columns)} ({why})" for why, columns in by_reason.items())
            self.draft.left_out.append(f"from {sheet.origin}: {'; '.join(listed)}")


def _is_edge(sheet: Sheet, ends: list[Reference]) -> bool:
    if len(ends) != 1:
        return len(ends) > 1
    if sheet.key is None or sheet.key == ends[0].columns:
        return sheet.key is None or bool(ends[0].table)
    # With an id of its own, a row is an event only if it has a time, and no label asks about it.
    time = row_time(sheet.stamps, None)
    has_label = any(may_be_label(sheet, column) for column in sheet.plain_columns)
    is_event = time is not None and time.scale != "year" and not says(time.column, BEGINNINGS)
    return is_event and not has_label


def _says_nothing(member: Member) -> bool:
    """Whether an edge type has a bare row for each node, as a table of other ids for it has."""
    if len(member.ends) != 1 or member.features or member.labels or member.time:
        return False
    return bool(member.ends[0].table) and member.sheet.is_unique(member.ends[0].columns)


def _same_things(sheet: Sheet, end: Reference, other: Reference) -> bool:
    """Whether two ends with no table hold ids of one kind. Numbers overlap by chance."""
    if other is end or other.table:
        return other is end
    one, two = sheet.distinct(*end.columns), sheet.distinct(*other.columns)
    is_named = all(len("".join(subject(e.columns[0]))) > 2 for e in (end, other))
    if is_named and sheet.is_numeric(end.columns[0]):
        return False
    return bool(np.mean(pc.is_in(one, two)) > 0.3 and np.mean(pc.is_in(two, one)) > 0.3)


def _named(kind: str | None, otherwise: list[str]) -> str:
    """A type's name: its kind if that is a word, and else `otherwise` with the kind."""
    said = "_".join("".join(c if c.isalnum() else " " for c in kind or "").split())
    return said if said[:1].isalpha() else "_".join(filter(None, [*otherwise, said]))


def _spelt(key: Key) -> str | Key:
    return key[0] if len(key) == 1 else key
