"""`model(**run.inputs())` gives the rows of `predict`, and `--top` keeps to listed candidates."""

import numpy as np
import pandas as pd
import pytest
import torch

import hgcompile
from hgcompile import UserError

LOANS = """
nodes: [account, loan, desk]
edges: {of: [loan, account], at: [account, desk]}
data:
  types:
    account: {from: accounts, key: id, features: {income: number}}
    loan: {from: loans, key: id, time: day}
    of: {from: loans, ends: [id, account]}
    at: {from: %s}
task: {predict: class, %s}
train: {width: 4, epochs: 1, embedding_degree: 1, steps: 2}
"""
OWN, TRUSTED = "loans, ends: [account, desk], time: day", "loans, ends: [account, desk], time: due"
NODES = "target: loan, column: bad, known_after: 0"
CASES = {
    "nodes": (TRUSTED, NODES),
    "nodes in turns": (TRUSTED, f"{NODES}, trusted: [at, loan]"),
    "nodes with a row of their own": (OWN, NODES),
    "edges": (OWN, "target: at, column: bad, known_after: 2"),
    "forecast": (OWN, "target: account, forecast: {of: at, value: 'count(*) > 0', within: 3}"),
}


def loans():
    rng = np.random.default_rng(0)
    days = rng.integers(30, size=120)
    table = {"id": range(120), "day": days, "due": days - 1, "bad": rng.integers(2, size=120)}
    table |= {"account": rng.integers(9, size=120), "desk": rng.integers(3, size=120)}
    return {"loans": table, "accounts": {"id": range(9), "income": rng.normal(size=9)}}


@pytest.mark.parametrize("model", ["ehgn", "halo"])
@pytest.mark.parametrize("case", CASES)
def test_timed_inputs_give_the_rows_of_predict(tmp_path, case, model):
    (path := tmp_path / "loans.yaml").write_text(LOANS % CASES[case])
    run = hgcompile.train(path, frames=loans(), model=model, progress=False)
    run.model.paths.use(0.5)
    expected = run.predict().to_pandas().filter(like="probability:").to_numpy()
    y = run.model(**run.inputs()).detach()
    assert expected[:, 0].std() > 1e-4
    assert y.softmax(1).numpy() == pytest.approx(expected, abs=1e-5)
    if (case, model) == ("nodes in turns", "ehgn"):
        run.export(tmp_path / "model.pt2")
        program = torch.export.load(tmp_path / "model.pt2").module()
        torch.testing.assert_close(program(**run.inputs(flat=True)), y)


def test_top_ranks_only_the_listed_items(world):
    run = world.train("link", epochs=1)
    listed = pd.DataFrame(
        [(f"u{user}", f"i{item}") for user in (7, 2) for item in range(user, user + 12)],
        columns=["user", "item"],
    )
    every = run.predict(top=45).to_pandas().merge(listed)
    expected = every.sort_values(["user", "rank"], ascending=[False, True]).groupby("user").head(3)
    found = run.predict(top=3, candidates=listed).to_pandas()
    assert found[["user", "item"]].values.tolist() == expected[["user", "item"]].values.tolist()
    assert found["rank"].tolist() == [1, 2, 3] * 2
    with pytest.raises(UserError, match="'thing' holds 'item' ids; name it 'item'"):
        run.predict(top=3, candidates=listed.rename(columns={"item": "thing"}))


def test_top_ranks_each_query_as_of_its_time(world):
    run = world.train("timed link", epochs=1)
    found = run.predict(top=3, candidates={"user": ["u1", "u1"], "day": [900, 300]}).to_pandas()
    for day in (300, 900):
        alone = run.predict(top=3, candidates={"user": ["u1"]}, at=day).to_pandas()
        assert (
            found[found["time"] == day].drop(columns="time").values.tolist()
            == alone.values.tolist()
        )
    assert found["score"].nunique() == 6
