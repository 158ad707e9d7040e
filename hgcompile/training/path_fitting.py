"""Fit the head of the inputs along paths, and choose its share in the answers.

It learns apart from the layers, after them. Its inputs are pooled once, so a step costs little, and
two answers that were learned apart make different mistakes.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from hgcompile.data import TRAIN, VALID
from hgcompile.data.tables.encoders import DateColumns, date_columns
from hgcompile.training.context.batch import Batch
from hgcompile.training.loop import State, fit
from hgcompile.training.network import Network
from hgcompile.training.paths import Reader
from hgcompile.training.ranks import ALONE, Ranks
from hgcompile.training.tasks.base import Task, answers, truth_of
from hgcompile.training.tasks.labels import LabelTask
from hgcompile.training.tasks.objectives import Metrics

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
MOST_VALUES = 2**25  # Of the examples' pooled inputs. Past this, the head learns from a draw.
SPARSITY = 0.3  # The L1 penalty on the weights of pooled inputs is this / sqrt(examples).
LEARNING_RATE = 5e-3


class Schedule(NamedTuple):
    examples: int  # In one step.
    per_epoch: int  # The steps that each of the blueprint's `epochs` allows.
    averaging: float
    steps: int  # From one validation to the next.
    patience: int  # In validations. With no validation part, it takes twice as many rounds.


POOLED = Schedule(256, 10, 0.98, 25, 10)
PROJECTED = Schedule(2**13, 1, 0.8, 4, 6)  # Each step is a pass over the graph.


def fit_paths(network: Network, task: Task, ranks: Ranks = ALONE) -> None:
    """The first rank does the work, and all get its weights."""
    if (reader := network.paths) is not None:
        reader.paths.load_state_dict(ranks.first(_fitted, network, reader, task))
        network.eval()


def _fitted(network: Network, reader: Reader, task: LabelTask) -> dict[str, Tensor]:
    paths, head = reader.paths, reader.paths.head
    if head.pooled or head.projected:
        rng = np.random.default_rng([task.settings.seed, 0])
        most = max(MOST_VALUES // max(head.pooled, 1), 1)
        asked = np.sort(rng.permutation(task.examples.of(TRAIN))[:most])
        train = task.asking(task.visibility.existing(TRAIN), asked)
        if train.times is not None:
            paths.origin.fill_(train.times.mean())
            if task.feed:
                train = replace(train, known=task.known(task.visibility.fed(TRAIN)))
        _choose_columns(paths, task)
        paths.use(1)
        lesson = HeadTask(reader, task, train, most)
        _fit_bias(reader.train(), task, train.truth)
        fit(State.start(Head(reader), lesson), lesson, warming=lesson.schedule.steps)
        paths.zero_grad()
        paths.use(_best_share(network.eval(), reader.eval(), task))
    return {name: tensor.cpu() for name, tensor in paths.state_dict().items()}


class Head(nn.Module):
    """Answers a batch whose `features` are its pooled inputs, once for each member of the head."""

    def __init__(self, reader: Reader) -> None:
        super().__init__()
        self.reader = reader

    def forward(self, batch: Batch) -> Tensor:
        y: Tensor = self.reader.paths.head.members(batch.features, self.reader.projected(batch))
        return y


class HeadTask:
    """A task as the head meets it in the training loop: on inputs that are pooled once."""

    metric = watched = "loss"
    steps_in_epoch = 1  # Its learning rate has no schedule.

    @torch.no_grad()
    def __init__(self, reader: Reader, task: Task, train: Batch, most: int) -> None:
        self.reader, self.task, self.head = reader, task, reader.paths.head
        self.head.scores.fit(pooled := torch.cat(list(reader.pooled(train))))
        self.train, self.valid = replace(train, features=self.head.scores(pooled)), []
        for batch in task.held_out(VALID):  # An even draw, if they are too many.
            batch = batch.some(slice(None, None, len(task.examples.of(VALID)) // most + 1))
            pooled = torch.cat(list(reader.pooled(batch)))
            self.valid.append(replace(batch, features=self.head.scores(pooled)))
        plan = self.schedule = PROJECTED if self.head.projected else POOLED
        rounds = -(-task.settings.epochs * plan.per_epoch // plan.steps)
        self.settings = replace(
            task.settings,
            epochs=rounds if self.valid else min(rounds, 2 * plan.patience),
            patience=plan.patience,
            lr=LEARNING_RATE,
            schedule="constant",
            weight_decay=0.0,
            averaging=plan.averaging,
        )

    def steps(self, rng: np.random.Generator) -> Iterator[Batch]:
        count = len(self.train.truth)
        for _ in range(self.schedule.steps):
            yield self.train.some(rng.choice(count, min(self.schedule.examples, count), False))

    def loss(self, y: Tensor, truth: np.ndarray) -> Tensor:
        """Each member's own, and an L1 penalty on the weights of the pooled inputs."""
        head, (members, width, _), count = self.head, self.head.out.shape, 2 * self.head.pooled
        size = head.hidden[:count].abs().sum() / width**0.5
        size = size + head.gain * head.direct[:, :count].abs().sum()
        loss = self.task.loss(
            self.reader.in_units(y.flatten(0, 1)), np.concatenate([truth] * members)
        )
        return loss + SPARSITY / len(self.train.truth) ** 0.5 / members * size

    @torch.no_grad()
    def validation(self, network: Any) -> Metrics:
        if not self.valid:
            return {}
        y = torch.cat([network.eval()(batch) for batch in self.valid], dim=1).mean(0)
        return {"loss": self.task.loss(network.reader.in_units(y), truth_of(self.valid)).item()}


def _choose_columns(paths: Any, task: Task) -> None:
    """Those that training rows fill most often: numbers, then the commonest categories."""
    fitted = task.dataset.fitted
    for part in paths.columns:
        rows = task.training_rows(part.name)
        some = task.dataset.features[part.name][rows[:: len(rows) // 10_000 + 1]]
        worth = np.asarray((some != 0).sum(axis=0), dtype=np.float64)
        dates = DateColumns({}, [])
        if states := fitted.get("encoders", {}).get(part.name):
            dates = date_columns(states, in_seconds=fitted.get("seconds", False))
        worth[dates.phases] /= 8
        chosen = np.argsort(-worth, kind="stable")[: part.count]
        part.chosen.copy_(torch.from_numpy(chosen))
        part.slopes.copy_(torch.tensor([dates.slopes.get(column, 0.0) for column in chosen]))


def _fit_bias(reader: Reader, task: Task, truth: np.ndarray) -> None:
    """Start from the best constant answer, which for a rare class is many small steps from 0."""
    truth, bias = truth[:: len(truth) // 4_096 + 1], reader.paths.head.bias
    constant = bias.new_zeros(bias.shape[-1], requires_grad=True)
    optimizer = torch.optim.Rprop([constant], lr=0.2, step_sizes=(1e-6, 0.4))
    for _ in range(16):
        optimizer.zero_grad()
        task.loss(reader.in_units(constant.expand(len(truth), -1)), truth).backward()
        optimizer.step()
    bias.data.copy_(constant.detach())


@torch.no_grad()
def _best_share(network: Network, reader: Reader, task: Task) -> float:
    if not (batches := task.held_out(VALID)):
        return 0.5
    with reader.aside():
        layers = answers(network, batches)
    along, truth = torch.cat([reader.answers(batch) for batch in batches]), truth_of(batches)
    return min(SHARES, key=lambda share: task.loss(layers.lerp(along, share), truth).item())
