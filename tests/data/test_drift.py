"""What `predict` says of data that differs from that of training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import hgcompile

BLUEPRINT = """
nodes: [user, item]
edges: {buys: [user, item]}
data:
  types:
    user: {key: id, features: {tier: category, income: number, note: text, joined: date}}
    buys: {ends: [user, item]}
task: {predict: class, target: user, column: stays}
train: {width: 2, layers: 1, epochs: 1}
"""
N = np.arange(200)
USERS = pd.DataFrame(
    {
        "id": N,
        "tier": (N % 3).astype(str),
        "income": np.random.default_rng(0).lognormal(10, 1, 200),
        "note": [f"word{n}" for n in N],
        "joined": "2020-01-01",
        "stays": N % 2,
    }
)
BUYS = pd.DataFrame({"user": N, "item": N % 7})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    (path := tmp_path_factory.mktemp("drift") / "shop.yaml").write_text(BLUEPRINT)
    return hgcompile.train(path, frames={"user": USERS, "buys": BUYS}, progress=False)


@pytest.mark.parametrize(
    ("users", "buys", "expected"),
    [
        (USERS, BUYS, []),
        (USERS.assign(joined="2024-01-01", income=USERS["income"] * 1.1), BUYS, []),
        (USERS, BUYS[:150], ["buys: 150 rows, where training had 200"]),
        (USERS, BUYS[:0], ["warning: item: 0 nodes", "warning: buys: 0 rows"]),
        (USERS, BUYS.assign(item=N % 9), ["item: 9 nodes, where training had 7; 2 new"]),
        (USERS, BUYS.assign(item=N % 7 + 10), ["warning: item: 7 nodes"]),
        (USERS.assign(tier=N % 3 + 0.5), BUYS, ["warning: user, column 'tier': training did not"]),
        (USERS.assign(tier=np.where(N, N % 3, 9)), BUYS, ["user, column 'tier': training did not"]),
        (USERS.assign(income=USERS["income"] * 1000), BUYS, ["warning: user, column 'income'"]),
        (USERS.assign(income=USERS["income"] / 100), BUYS, ["warning: user, column 'income'"]),
        (USERS.assign(income=np.nan), BUYS, ["warning: user, column 'income': 100% of the cells"]),
    ],
)
def test_what_differs_is_named_and_nothing_else(run, caplog, users, buys, expected):
    run.predict(frames={"user": users, "buys": buys})
    assert len(caplog.messages) == len(expected), caplog.messages
    assert all(map(str.startswith, caplog.messages, expected)), caplog.messages


def test_a_run_of_format_1_is_compared_through_its_encoders(caplog):
    stored = Path(__file__).parents[1] / "stored"
    run = hgcompile.load_run(stored / "run-1")
    run.predict(data=stored / "tables")
    assert not caplog.messages
    people = pd.read_csv(stored / "tables" / "people.csv")
    run.predict(data=stored / "tables", frames={"person": people.assign(age=people["age"] * 1000)})
    assert "warning: person, column 'age'" in caplog.text
