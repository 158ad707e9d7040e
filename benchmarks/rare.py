"""The F1 of a rare class on the defaults, beside logistic regression on the same splits.

    python benchmarks/rare.py [BLUEPRINT] [--seeds 10]

With no blueprint each seed generates its data: 45 of 3,000 accounts are fraud, one number is three
deviations higher for them, and their links to shops are noise. The true model cuts that number
where its F1 is highest in expectation.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve

import hgcompile
from hgcompile.blueprint import load_blueprint

ACCOUNTS, FRAUDS, APART = 3000, 45, 3.0
BLUEPRINT = """
nodes: [account, shop]
edges: {pays: [account, shop]}
data: {path: ., types: {account: {key: id, features: {x: number}}, pays: {ends: [id, shop]}}}
task: {predict: class, target: account, column: y}
"""


def true_cut() -> float:
    cuts = np.linspace(0, APART, 301)
    found, false = FRAUDS * norm.sf(cuts - APART), (ACCOUNTS - FRAUDS) * norm.sf(cuts)
    return float(cuts[np.argmax(found / (FRAUDS + found + false))])


def generated(folder: Path, seed: int) -> Path:
    rng, ids = np.random.default_rng(seed), np.arange(ACCOUNTS)
    is_fraud = rng.permutation(ids) < FRAUDS
    rows = zip(ids, rng.normal(APART * is_fraud), np.where(is_fraud, "fraud", "ok"), strict=True)
    (folder / "account.csv").write_text("id,x,y\n" + "".join(f"{i},{x},{y}\n" for i, x, y in rows))
    pays = "".join(f"{i},{rng.integers(200)}\n" for i in ids)
    (folder / "pays.csv").write_text(f"id,shop\n{pays}")
    (folder / "rare.yaml").write_text(BLUEPRINT)
    return folder / "rare.yaml"


def scores(path: Path, seed: int, is_generated: bool) -> dict[str, float]:
    data = hgcompile.load_data(path, seed=seed)
    labels, x = data.labels.numpy(), data.x_dict[load_blueprint(path).task.target].numpy()
    train, valid, test = (data.split[part].numpy() for part in ("train", "valid", "test"))
    rare = np.bincount(labels[train]).argmin()
    y = labels == rare
    chance = LogisticRegression().fit(x[train], y[train]).predict_proba(x)[:, 1]
    cut = 0.5
    if y[valid].any():
        precision, recall, cuts = precision_recall_curve(y[valid], chance[valid])
        cut = cuts[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])]
    table = hgcompile.train(path, seed=seed, progress=False).predict()
    found = {
        "hgcompile": table["prediction"].to_numpy() == data.classes[rare],
        "logistic regression": chance > 0.5,
        "the same, with its threshold from validation": chance >= cut,
    }
    if is_generated:
        found["the true model"] = (
            np.loadtxt(path.with_name("account.csv"), delimiter=",", skiprows=1, usecols=1)
            > true_cut()
        )
    return {name: float(f1_score(y[test], flags[test])) for name, flags in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("blueprint", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        results = [
            scores(options.blueprint or generated(Path(folder), seed), seed, not options.blueprint)
            for seed in range(options.seeds)
        ]
    print("| Model | Test F1 of the rare class | By seed |\n|---|---|---|")
    for name in results[0]:
        each = [result[name] for result in results]
        listed = ", ".join(f"{score:.2f}" for score in each)
        print(f"| {name} | {fmean(each):.2f} ± {stdev(each):.2f} | {listed} |")


if __name__ == "__main__":
    main()
