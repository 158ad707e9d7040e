"""A blueprint's data in memory: what every reader returns and what training starts from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

UNUSED, TRAIN, VALID, TEST = -1, 0, 1, 2

Matrix: TypeAlias = np.ndarray | csr_array  # float32 [rows, width]; sparse if wide and mostly 0.


@dataclass(frozen=True)
class Target:
    """The examples, or units: rows of the task's target type, whole graphs, or a forecast's nodes
    at their times.

    `labels` is int64 [units] for a class (-1 where unknown), float32 [units, classes] for a
    multi-label, float32 [units] for a number (NaN where unknown), and None for links.
    Numbers that differ in digits that float32 lacks are float64.
    Units with one `group` number are copies of one link (repeats, and reorderings if the relation
    is symmetric or unordered): they share a part, and must be hidden from the input together.
    """

    part: np.ndarray  # int8 [units]: TRAIN, VALID, TEST, or UNUSED if the unit has no label.
    labels: np.ndarray | None = None
    classes: tuple[str, ...] = ()  # As the files spell them. For several numbers, their columns.
    group: np.ndarray | None = None  # int64 [units], for an edge target.
    test_negatives: np.ndarray | None = None  # int64 [slots, rows], if the data set fixes them.
    # float64 [units], if each unit is predicted from its own past: its time, and the time from
    # which its label or link may be fed in.
    times: np.ndarray | None = None
    known: np.ndarray | None = None
    withheld: np.ndarray | None = None  # bool [units]: fed in only as the test part would be.
    nodes: np.ndarray | None = None  # int64 [units], in a forecast: the node asked about.


@dataclass(frozen=True)
class Dataset:
    """`edges` holds every row, held-out ones too: training decides what the model may see."""

    ids: Mapping[str, pa.Array]  # Node type -> each node's id: text, or a struct if composite.
    edges: Mapping[str, np.ndarray]  # Edge type -> int64 [slots, rows].
    features: Mapping[str, Matrix] = field(default_factory=dict)  # Only types that have some.
    times: Mapping[str, np.ndarray] = field(default_factory=dict)  # Timed type -> float64 [rows].
    # Under a time split, each type -> int8 [rows]: the first part in which the row exists.
    # An edge is never earlier than its ends. Empty under any other split.
    period: Mapping[str, np.ndarray] = field(default_factory=dict)
    # In a set of many graphs, node type -> int64 [nodes]: each node's graph, ascending.
    graph_of: Mapping[str, np.ndarray] = field(default_factory=dict)
    graph_ids: pa.Array | None = None
    target: Target | None = None
    fitted: Mapping[str, Any] = field(default_factory=dict)  # JSON: encoders and classes.
    columns: Mapping[str, Any] = field(default_factory=dict)  # JSON: see `drift.column_facts`.
    notes: tuple[str, ...] = ()  # What was loaded, skipped and held out, in lines for the user.
