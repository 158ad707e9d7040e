"""What `predict` says and spares when it is given the user's tables."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import hgcompile
from hgcompile.cli import main


def test_predict_spares_the_data_and_reports_skipped_rows(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    CliRunner().invoke(main, ["init"])
    run = hgcompile.train("shop.yaml", out="run", epochs=1, width=4, progress=False)
    before = Path("shop/customers.csv").read_bytes()
    result = CliRunner().invoke(main, ["predict", "run", "--out", "shop/customers.csv"])
    assert (result.exit_code, "would overwrite the data" in result.output) == (1, True)
    assert Path("shop/customers.csv").read_bytes() == before

    with Path("shop/friends.csv").open("a") as stream:
        stream.write("C001,\n")
    run.predict(data="shop")
    assert "skipped 1 row with an empty end" in caplog.text
    with pytest.raises(hgcompile.UserError, match="pass data frames as `frames"):
        hgcompile.train("shop.yaml", data={"customers": {}})
