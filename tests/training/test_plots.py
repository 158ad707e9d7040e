"""The pictures in a run's folder."""

from pathlib import Path

import hgcompile
from hgcompile import curves
from hgcompile.training.runs import plots

SHOP = Path(__file__).parents[2] / "schemas" / "shop.yaml"


def test_the_steps_are_halos_own_even_where_paths_give_every_answer(tmp_path, monkeypatch):
    charts = []
    monkeypatch.setattr(plots, "drawn", lambda some: charts.extend(some) or curves.drawn(some))
    settings = {"model": "halo", "width": 2, "steps": 2, "epochs": 5, "lr": 1e-6}
    run = hgcompile.train(SHOP, out=tmp_path / "run", progress=False, **settings)
    assert run.metrics["path_share"] == 1
    lines = {(chart.x_name, chart.y_name): chart.lines for chart in charts}
    losses = {epoch: row["train_loss"] for epoch, row in enumerate(run.history, 1)}
    assert lines["epoch", "loss"]["training"] == losses
    start, _, end = lines["steps", "energy"]["validation"].values()
    assert start > end > 0
