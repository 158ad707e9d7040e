"""Fit the head of the inputs along paths, and choose its share in the answers.

It learns apart from the layers, after them. Its inputs are pooled once, so a step costs little, and
two answers that were learned apart make different mistakes.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hgcompile.data import TRAIN, VALID
from hgcompile.data.tables.encoders import DateColumns, date_columns
from hgcompile.training.along.reading import Reader
from hgcompile.training.draws import device_of, seed_draws
from hgcompile.training.network import Network
from hgcompile.training.ranks import ALONE, Ranks
from hgcompile.training.tasks.base import Batch, Task, answers, truth_of

SHARES = (0.0, 0.25, 0.5, 0.75, 1.0)
MOST_VALUES = 2**25  # Of the examples' pooled inputs. Past this, the head learns from a draw.
SPARSITY = 0.3  # The L1 penalty on the weights of pooled inputs is this / sqrt(examples).


class Schedule(NamedTuple):
    """Each of the blueprint's `epochs` allows `per_epoch` steps."""

    examples: int  # In one step.
    per_epoch: int
    lr: float
    weight_decay: float
    averaging: float
    check_every: int
    patience: int  # In steps. With no validation part, it takes twice as many.


POOLED = Schedule(256, 10, 5e-3, 0.0, 0.98, 25, 250)
PROJECTED = Schedule(2**13, 1, 5e-3, 0.0, 0.8, 4, 24)  # Each step is a pass over the graph.


def fit_paths(network: Network, task: Task, ranks: Ranks = ALONE) -> None:
    """The first rank does the work, and all get its weights."""
    if (reader := network.along) is not None:
        reader.paths.load_state_dict(ranks.first(_fitted, network, reader, task))
        network.eval()


def _fitted(network: Network, reader: Reader, task: Task) -> dict[str, Tensor]:
    paths, head = reader.paths, reader.paths.head
    if head.pooled or head.projected:
        rng = np.random.default_rng([task.settings.seed, 0])
        seed_draws(int(rng.integers(2**63)), device_of(network))
        most = max(MOST_VALUES // max(head.pooled, 1), 1)
        train = task.teaching(np.sort(rng.permutation(task.units(TRAIN))[:most]))
        _choose_columns(paths, task)
        if train.times is not None and (finite := np.isfinite(train.times)).any():
            paths.origin.fill_(train.times[finite].mean())
        paths.use(1)
        _fit_head(reader, task, train, rng, most)
        paths.use(_best_share(network, reader, task))
    return {name: tensor.cpu() for name, tensor in paths.state_dict().items()}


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


def _fit_head(
    reader: Reader, task: Task, train: Batch, rng: np.random.Generator, most: int
) -> None:
    paths, head = reader.paths, reader.paths.head
    plan = PROJECTED if head.projected else POOLED
    with torch.no_grad():
        head.scores.fit(pooled := torch.cat(list(reader.pooled(train))))
        scores = head.scores(pooled)
    validate = _validator(reader, task, most)
    reader.model.train()
    _fit_bias(reader, task, train.truth)

    weights = list(paths.parameters())
    averages = [weight.detach().clone() for weight in weights]
    optimizer = torch.optim.Adam(weights, plan.lr, weight_decay=plan.weight_decay, fused=True)
    members, width, _ = head.out.shape
    penalty, count = SPARSITY / len(scores) ** 0.5 / members, scores.shape[1]
    last = min(task.settings.epochs * plan.per_epoch, np.inf if validate else 2 * plan.patience)
    best: tuple[float, int, list[Tensor]] = (np.inf, 0, deepcopy(averages))
    for step in range(1, int(last) + 1):
        asked = rng.choice(len(scores), min(plan.examples, len(scores)), replace=False)
        reader.model.train()
        projected = reader.projected(train.some(asked)) if head.projected else None
        y = reader.in_units(head.members(scores[asked], projected).flatten(0, 1))
        loss = task.loss(y, np.concatenate([train.truth[asked]] * members))
        size = head.hidden[:count].abs().sum() / width**0.5
        size = size + head.gain * head.direct[:, :count].abs().sum()
        optimizer.zero_grad()
        (loss + penalty * size).backward()
        optimizer.step()
        with torch.no_grad():
            for average, weight in zip(averages, weights, strict=True):
                average.lerp_(weight, 1 - min(plan.averaging, step / (step + 3)))
        if step % plan.check_every == 0 or step == last:
            _swap(weights, averages)
            checked = validate() if validate else -step
            _swap(weights, averages)
            if checked < best[0]:
                best = checked, step, deepcopy(averages)
            elif step >= best[1] + plan.patience:
                break
    optimizer.zero_grad()
    _swap(weights, best[2])


@torch.no_grad()
def _validator(reader: Reader, task: Task, most: int) -> Callable[[], float] | None:
    """The loss of the head as it then is, on an even draw of the validation part."""
    every = len(task.units(VALID)) // most + 1
    batches = [batch.some(slice(None, None, every)) for batch in task.held_out(VALID)]
    head = reader.paths.head
    scores = [head.scores(torch.cat(list(reader.pooled(batch)))) for batch in batches]

    @torch.no_grad()
    def loss() -> float:
        reader.model.eval()
        y = [head.members(x, reader.projected(b)) for x, b in zip(scores, batches, strict=True)]
        return task.loss(reader.in_units(torch.cat(y, dim=1).mean(0)), truth_of(batches)).item()

    return loss if batches else None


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


def _swap(weights: list[Tensor], others: list[Tensor]) -> None:
    for weight, other in zip(weights, others, strict=True):
        weight.data, other.data = other.data, weight.data
