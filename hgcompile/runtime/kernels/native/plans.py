"""Describes a layer's wiring and a graph to plan.c, and holds the plan that it makes."""

import ctypes
import weakref
from array import array
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import views
from ...graph import sparse
from ...wiring import WHOLE_GRAPH, Wiring, is_direct
from .library import Address, Struct, Team, call, function, struct
from .tensors import address

GRAPHS, KEYS, ROWS = range(3)  # See plan.h for these, and for the structs.
POOLED, DIRECT, RUNNING, REPEATED = range(4)
FIELDS = {"edges": "ends", "batch": "graph_of", "stamps": "stamps", "origins": "origins"}
MOST_ENTRIES = 2**31 - 1

Slots = Mapping[str, tuple[str, ...]]


@struct
class View(Struct):
    type: int
    kind: int
    contraction: int
    expansion: int
    readings: int
    slots: Address


@struct
class Carrier(Struct):
    stage: int
    is_timed: int
    kept: int
    nodes: Address
    first_view: int
    views: int
    first_cell: int
    expansions: int


@struct
class Type(Struct):
    rows: int
    arity: int
    nodes: Address
    ends: Address
    graph_of: Address
    stamps: Address
    origins: Address
    reads: Address


@struct
class Planning(Struct):
    team: Team
    types: int
    views: int
    carriers: int
    cells: int
    longest_bag: int
    type: Address
    view: Address
    carrier: Address
    plan: Address


class Layout:
    """A wiring as C takes it, where every part of a layer is an operator of some carrier.

    The first type has a row for each graph. It is a readout's target and, as a constant 1, the
    source of the biases. After the wiring's carriers comes one for each type of `own`, whose keys
    are that type's rows and whose one cell is its identity, if it has one.
    """

    def __init__(self, wiring: Wiring, slots: Slots, is_timed: bool) -> None:
        self.slots = {WHOLE_GRAPH.type: (WHOLE_GRAPH.type,), **slots}
        self.types = {name: number for number, name in enumerate(self.slots)}
        self._arrays: list[Any] = []
        self._views: list[View] = []
        self._carriers: list[Carrier] = []
        self.cells = 0
        self.readings = dict.fromkeys(self.slots, 1)
        described = [Type(arity=len(s), nodes=self._numbers(s)) for s in self.slots.values()]
        self.described = (Type * len(described))(*described)
        self.fields = {  # The field of a `Type` that each of a graph's tensors fills.
            f"{kind}:{name}": (self.types[name], field)
            for name in slots
            for kind, field in FIELDS.items()
        }
        self.reads = {n: [f"reads:{n}:{p}" for p in range(len(s))] for n, s in slots.items()}
        unread, unwritten = set(wiring.sources), set(wiring.targets)
        for carrier in wiring.carriers.values():
            has_times = is_timed and bool(carrier.contractions)
            sources = {view: i for i, view in enumerate(carrier.contractions)}
            targets = {view: j for j, view in enumerate(carrier.expansions)}
            direct = {view for view in sources | targets if is_direct(view, carrier)}
            unread -= set() if has_times else {view.type for view in sources if view in direct}
            unwritten -= {view.type for view in targets if view in direct}
            listed = []
            if has_times:
                for view, i in sources.items():
                    listed.append(self._view(view, REPEATED if view in direct else RUNNING, i, -1))
            for view in targets if has_times else sources | targets:
                i, j = -1 if has_times else sources.get(view, -1), targets.get(view, -1)
                if view in direct and not has_times:
                    listed.append(self._every_row(view.type, i, j))
                else:
                    listed.append(self._view(view, DIRECT if view in direct else POOLED, i, j))
            if not carrier.nodes:
                listed.append(self._every_row(WHOLE_GRAPH.type, len(sources), -1))
            stage = KEYS if carrier.nodes else GRAPHS
            self._add(listed, stage, has_times, carrier.nodes or [WHOLE_GRAPH.type])
        self.own = [name for name in slots if name in unread | unwritten]
        for name in self.own:
            i, j = (0 if name in some else -1 for some in (unread, unwritten))
            self._add([self._every_row(name, i, j)], ROWS, False, [name])
        self.views = (View * len(self._views))(*self._views)
        self.carriers = (Carrier * len(self._carriers))(*self._carriers)

    def _add(self, listed: list[View], stage: int, is_timed: bool, nodes: Sequence[str]) -> None:
        rows = max(1, *(view.contraction + 1 for view in listed))
        columns = max(1, *(view.expansion + 1 for view in listed))
        carrier = Carrier(
            stage=stage,
            is_timed=is_timed,
            kept=len(nodes) if stage == KEYS else 0,
            nodes=self._numbers(nodes),
            first_view=len(self._views),
            views=len(listed),
            first_cell=self.cells,
            expansions=columns,
        )
        self._carriers.append(carrier)
        self._views += listed
        self.cells += rows * columns

    def _every_row(self, name: str, contraction: int, expansion: int) -> View:
        return View(
            type=self.types[name], kind=DIRECT, contraction=contraction, expansion=expansion
        )

    def _view(self, view: views.View, kind: int, contraction: int, expansion: int) -> View:
        slots: list[int] = []
        for reading in view.readings:
            slots += [*map(reading.slots.index, reading.slots or [""]), *reading.key_slots]
        self.readings[view.type] += len(view.readings)
        return View(
            type=self.types[view.type],
            kind=kind,
            contraction=contraction,
            expansion=expansion,
            readings=len(view.readings),
            slots=_array(slots, self._arrays),
        )

    def _numbers(self, names: Sequence[str]) -> Address:
        return _array([self.types[name] for name in names], self._arrays)

    def rows(self, tensors: Mapping[str, Tensor]) -> dict[str, int]:
        rows = {WHOLE_GRAPH.type: tensors["graphs"].shape[0]}
        for name, slots in list(self.slots.items())[1:]:
            rows[name] = tensors[f"batch:{name}" if slots == (name,) else f"edges:{name}"].shape[-1]
        return rows

    def reaches(self, rows: Mapping[str, int]) -> bool:
        """Whether the plan's indices of 32 bits will do."""
        return sum([count * rows[name] for name, count in self.readings.items()]) < MOST_ENTRIES


class Plan:
    """Which keys each row has, and which operators apply at each key. C owns the memory."""

    def __init__(self, layout: Layout, tensors: Mapping[str, Tensor]) -> None:
        self.rows, self.address = layout.rows(tensors), 0
        self.ones = array("f", [1]) * self.rows[WHOLE_GRAPH.type]
        if not layout.reaches(self.rows):
            return
        types, arrays = type(layout.described).from_buffer_copy(layout.described), list[Any]()
        for described, count in zip(types, self.rows.values(), strict=True):
            described.rows = count
        for key in layout.fields.keys() & tensors.keys():
            number, field = layout.fields[key]
            setattr(types[number], field, address(tensors[key], torch.int64))
        for name, keys in layout.reads.items():
            if keys[0] in tensors:
                reads = [address(tensors[key], torch.int64) for key in keys]
                types[layout.types[name]].reads = _array(reads, arrays)
        planning = Planning(
            types=len(types),
            views=len(layout.views),
            carriers=len(layout.carriers),
            cells=layout.cells,
            longest_bag=sparse.LONGEST_BAG,
            type=ctypes.addressof(types),
            view=ctypes.addressof(layout.views),
            carrier=ctypes.addressof(layout.carriers),
        )
        call("plan_layer", planning)
        self.address = planning.plan
        weakref.finalize(self, function("free_plan"), ctypes.byref(planning)).atexit = False


def _array(values: Sequence[int], held: list[Any]) -> Address:
    held.append((ctypes.c_int64 * len(values))(*values))
    return ctypes.addressof(held[-1])
