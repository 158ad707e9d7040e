import csv
import json
import re
from pathlib import Path

from click.testing import CliRunner

from hgcompile.cli import main

DOCS = Path(__file__).parents[2] / "docs"


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", (DOCS / page).read_text(), re.S)


def rows(name):
    return list(csv.DictReader(Path(name).read_text().splitlines()))


def test_the_tutorial_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, text in blocks("tutorial.md"):
        if language == "text":
            assert text in Path("churn.yaml").read_text()
            continue
        if language != "sh":
            Path({"yaml": "next.yaml", "csv": "pairs.csv"}[language]).write_text(text)
            continue
        for command in text.splitlines():
            result = CliRunner().invoke(main, command.split()[1:], catch_exceptions=False)
            assert result.exit_code == 0, result.output
    pairs = list(zip(rows("hobbies.csv"), rows("shop/customers.csv"), strict=True))
    assert all(guess["id"] == truth["id"] and guess["prediction"] for guess, truth in pairs)
    tested = [g["prediction"] == truth["hobby"] for g, truth in pairs if g["split"] == "test"]
    assert sum(tested) > 0.7 * len(tested)
    assert [row["product"] for row in rows("scores.csv") if row["score"]] == ["P01", "P40"]
    assert len(rows("best.csv")) == 3 * 300
    assert json.loads(Path("next/metrics.json").read_text())["test"]["roc_auc"] > 0.6
    churn = json.loads(Path("churn-run/metrics.json").read_text())
    assert churn["test"]["roc_auc"] > churn["baseline"]["test"]["roc_auc"] + 0.1
    assert {row["time"][:10] for row in rows("june.csv")} == {"2024-06-01"}
    assert len(rows("june.csv")) < len(rows("leaving.csv")) == 360
    assert blocks("time.md")[0][1] in Path("churn.yaml").read_text()


def test_the_example_of_the_data_page_loads(load):
    teams = "year,code,league,wins\n1,A,NA,3\n1,B,NA,4\n"
    trades = "year,old,new,who,day\n1,B,A,p,2024-01-31\n"
    data = load(blocks("data.md")[0][1], {"teams.csv": teams, "trades.csv": trades})
    assert data.edges["trades"].tolist() == [[1], [0], [0]]
