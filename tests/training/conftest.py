"""Small generated data sets with a planted signal: users prefer the items of their own club."""

import numpy as np
import pandas as pd
import pytest

import hgcompile
from hgcompile.blueprint import load_blueprint
from hgcompile.data import load_dataset
from hgcompile.training.tasks.choice import task_of

SCHEMA = """
nodes: [user, item, tag]
edges:
  rates: [user, item]
  tags: {nodes: [user, item, tag], roles: [who, what, word]}
  knows: {nodes: [user, user], symmetric: true}
data:
  path: .
  types:
    user: {from: users.csv, key: id, features: {age: number}}
    item: {from: items.csv, key: id, features: {kind: category, title: text}}
    rates: {from: rates.csv, ends: [user, item], time: day, features: {hour: number}}
    tags: {from: tags.csv, ends: [user, item, tag]}
    knows: {from: knows.csv, ends: [a, b]}
"""
# Without the hyperedge, for tests that train for long.
RATINGS = """
nodes: [user, item]
edges: {rates: [user, item]}
data:
  path: .
  types:
    user: {from: users.csv, key: id, features: {age: number}}
    item: {from: items.csv, key: id, features: {kind: category, title: text}}
    rates: {from: rates.csv, ends: [user, item], time: day, features: {hour: number}}
"""
TASKS = {
    "node class": "{predict: class, target: user, column: club}",
    "node multilabel": "{predict: multilabel, target: user, column: tastes, separator: '|'}",
    "node number": "{predict: number, target: user, column: spend}",
    "edge class": "{predict: class, target: rates, column: verdict}",
    "edge multilabel": "{predict: multilabel, target: rates, column: moods, separator: '|'}",
    "edge number": "{predict: number, target: rates, column: stars}",
    "timed number": "{predict: number, target: rates, column: stars, split: {by: time}}",
    "link": "{predict: link, target: rates, sees: part}",
    "timed link": "{predict: link, target: rates, split: {by: time}}",
    "symmetric link": "{predict: link, target: knows}",
    "hyperlink": "{predict: link, target: tags, corrupt: word}",
}
QUICK = {"width": 16, "epochs": 4, "lr": 0.02, "averaging": 0, "progress": False}


def generated_tables():
    rng = np.random.default_rng(0)
    users, items = np.arange(90), np.arange(45)

    def mostly_alike(clubs, count):
        club = np.where(rng.random(len(clubs)) < 0.8, clubs, rng.integers(3, size=len(clubs)))
        return rng.integers(count // 3, size=len(clubs)) * 3 + club

    rater, tagger = users.repeat(8), users.repeat(3)
    rated, tagged = mostly_alike(rater % 3, 45), mostly_alike(tagger % 3, 45)
    hour = rng.integers(24, size=len(rater))
    friends = pd.DataFrame({"a": tagger, "b": mostly_alike(tagger % 3, 90)}).query("a != b")
    return {
        "users": pd.DataFrame(
            {
                "id": [f"u{user}" for user in users],
                "age": rng.integers(20, 60, size=90),
                "club": np.array(["chess", "golf", "judo"])[users % 3],
                "tastes": np.array(["jazz", "jazz|rock", "folk|rock"])[users % 3],
                "spend": 1000 + 100 * (users % 3) + rng.integers(10, size=90),
            }
        ),
        "items": pd.DataFrame(
            {
                "id": [f"i{item}" for item in items],
                "kind": np.array(["board", "club", "mat"])[items % 3],
                "title": [f"word{item} word{item + 1} word{100 + item // 2}" for item in items],
            }
        ),
        "rates": pd.DataFrame(
            {
                "user": [f"u{user}" for user in rater],
                "item": [f"i{item}" for item in rated],
                "day": rng.integers(1000, size=len(rater)),
                "hour": hour,
                "stars": 1 + rated % 3 + 2 * (hour >= 12),
                "verdict": np.array(["bad", "fair", "good"])[rated % 3],
                "moods": np.array(["calm", "calm|glad", "keen"])[rated % 3],
            }
        ).drop_duplicates(["user", "item"], ignore_index=True),
        "tags": pd.DataFrame(
            {
                "user": [f"u{user}" for user in tagger],
                "item": [f"i{item}" for item in tagged],
                "tag": [f"t{item % 15}" for item in tagged],
            }
        ),
        "knows": "u" + friends.astype(str),
    }


class World:
    """A folder of tables, which a test may edit before it trains."""

    def __init__(self, folder):
        self.folder = folder
        self.tables = generated_tables()

    def blueprint(self, task, schema=SCHEMA, train="{}"):
        for name, table in self.tables.items():
            table.to_csv(self.folder / f"{name}.csv", index=False)
        path = self.folder / "clubs.yaml"
        task = TASKS.get(task, task)
        if "time:" in schema and ("rates" in task and "sees" not in task) and "trusted" not in task:
            undated = [name for name in ("tags", "knows") if f"{name}: {{from" in schema]
            known = ", known_after: 0" * ("column" in task)
            task = f"{task[:-1]}, trusted: [{', '.join(undated)}]{known}}}"
        path.write_text(f"{schema}\ntask: {task}\ntrain: {train}\n")
        return path

    def train(self, task, schema=SCHEMA, **settings):
        return hgcompile.train(self.blueprint(task, schema), **QUICK | settings)

    def learn(self, task, **settings):
        """Train for long enough to find the signal."""
        schema = SCHEMA if task == "hyperlink" else RATINGS
        return self.train(task, schema, **{"epochs": 25, "dropout": 0.1, "steps": 2} | settings)

    def task(self, task, schema=SCHEMA, train="{}"):
        blueprint = load_blueprint(self.blueprint(task, schema, train))
        return task_of(blueprint, load_dataset(blueprint))


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture
def molecules(tmp_path):
    """A TU folder of rings and chains, with a blueprint for a task given later."""
    folder = tmp_path / "toy"
    folder.mkdir()
    edges, graph_of, labels = [], [], []
    for graph in range(60):
        first, size, is_ring = len(graph_of) + 1, 3 + graph // 2 % 4, graph % 2
        for atom in range(size - 1 + is_ring):
            a, b = first + atom, first + (atom + 1) % size
            edges += [f"{a}, {b}", f"{b}, {a}"]
        graph_of += [graph + 1] * size
        labels.append(is_ring)
    for name, lines in {"A": edges, "graph_indicator": graph_of, "graph_labels": labels}.items():
        (folder / f"toy_{name}.txt").write_text("".join(f"{line}\n" for line in lines))

    def blueprint(task="{predict: class}"):
        path = tmp_path / "toy.yaml"
        path.write_text(
            "nodes: [atom]\nedges: {bond: {nodes: [atom, atom], symmetric: true}}\n"
            f"data: {{format: tu, path: toy}}\ntask: {task}\n"
        )
        return path

    return blueprint
