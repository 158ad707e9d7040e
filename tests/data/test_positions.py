"""Few ids are looked up and many are joined, with the same result."""

import pyarrow as pa
import pytest

from hgcompile.data.tables import columns as table


@pytest.mark.parametrize("joined_from", [0, 100])
def test_ids_are_found_exactly_as_written(monkeypatch, joined_from):
    monkeypatch.setattr(table, "JOINED_FROM", joined_from)
    monkeypatch.setattr(table, "BLOCK", 3)
    among = pa.array(["7", "007", "a\0b", None, "A", "7"], table.TEXT)
    ids = pa.array(["007", None, "a", "7", "a\0b", "a\0c", "A", "7 "], table.TEXT)
    assert table.positions(ids, among).tolist() == [1, -1, -1, 0, 2, -1, 4, -1]
    assert table.positions(ids, among[:0]).tolist() == [-1] * 8
