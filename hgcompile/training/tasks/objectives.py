"""The three kinds of label: how each is fed in, learnt, decided and scored."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from scipy.special import expit, softmax
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score, root_mean_squared_error
from torch import Tensor

from hgcompile.training.tasks.base import Metrics
from hgcompile.training.tasks.predicting import Columns

LOWER_IS_BETTER = {"loss", "rmse"}
MOST_PROBABILITY_COLUMNS = 100


class Objective(ABC):
    metric = "micro_f1"
    baseline_name = "the commonest labels"
    can_vote = True
    dtype: np.dtype[Any] = np.dtype(np.float32)  # Of the labels that are fed in.

    def __init__(self, training_labels: np.ndarray, channels: int, smoothing: float) -> None:
        self.channels = channels
        self.smoothing = smoothing

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Labels as `[rows, channels]`."""
        return labels.reshape(len(labels), self.channels)

    @abstractmethod
    def loss(self, y: Tensor, truth: Tensor) -> Tensor: ...

    @abstractmethod
    def measure(self, y: np.ndarray, truth: np.ndarray, threshold: float) -> Metrics: ...

    @abstractmethod
    def columns(self, y: np.ndarray, classes: Sequence[str], threshold: float) -> Columns:
        """The answers as columns of the table of predictions."""

    @abstractmethod
    def score(self, y: np.ndarray) -> np.ndarray:
        """The one number that sorts candidates."""

    def threshold(self, y: np.ndarray, truth: np.ndarray) -> float:
        """The score above which a label is predicted, from the answers to the validation part."""
        return 0.0

    def prepare(self, model: Any) -> None:  # noqa: B027
        """Set what a new `Model` takes from the training labels."""


class Classes(Objective):
    def encode(self, labels: np.ndarray) -> np.ndarray:
        return (labels[:, None] == np.arange(self.channels)).astype(np.float32)

    def loss(self, y: Tensor, truth: Tensor) -> Tensor:
        return F.cross_entropy(y, truth, ignore_index=-1, label_smoothing=self.smoothing)

    def measure(self, y: np.ndarray, truth: np.ndarray, threshold: float) -> Metrics:
        metrics = _f1(truth, y.argmax(1))
        if self.channels == 2 and set(np.unique(truth)) == {0, 1}:
            metrics["roc_auc"] = float(roc_auc_score(truth, y[:, 1] - y[:, 0]))
        return metrics

    def columns(self, y: np.ndarray, classes: Sequence[str], threshold: float) -> Columns:
        chances = softmax(y, axis=1).astype(np.float32)
        best = pa.array(classes, pa.string()).take(y.argmax(1))
        return {"prediction": best, "probability": chances.max(1), **_each(classes, chances)}

    def score(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(softmax(y, axis=1).max(1))


class LabelSets(Objective):
    def loss(self, y: Tensor, truth: Tensor) -> Tensor:
        soft = truth * (1 - self.smoothing) + self.smoothing / 2
        return F.binary_cross_entropy_with_logits(y, soft)

    def measure(self, y: np.ndarray, truth: np.ndarray, threshold: float) -> Metrics:
        if self.channels == 1:  # One column would be read as two classes.
            score = float(f1_score(truth[:, 0], y[:, 0] > threshold, zero_division=0))
            return {"micro_f1": score, "macro_f1": score}
        return _f1(truth, y > threshold)

    def columns(self, y: np.ndarray, classes: Sequence[str], threshold: float) -> Columns:
        chosen = y > threshold
        starts = np.concatenate([[0], chosen.sum(1).cumsum()])
        sets = pa.ListArray.from_arrays(
            starts, pa.array(classes, pa.string()).take(chosen.nonzero()[1])
        )
        return {"prediction": sets, **_each(classes, expit(y).astype(np.float32))}

    def score(self, y: np.ndarray) -> np.ndarray:
        return np.asarray(expit(y).max(1))

    def threshold(self, y: np.ndarray, truth: np.ndarray) -> float:
        return best_threshold(y, truth)


class Numbers(Objective):
    metric = "rmse"
    baseline_name = "the mean"
    can_vote = False

    def __init__(self, training_labels: np.ndarray, channels: int, smoothing: float) -> None:
        super().__init__(training_labels, 1, smoothing)
        values = training_labels.astype(np.float64) if len(training_labels) else np.zeros(1)
        self.dtype = training_labels.dtype
        self.center = float(values.mean())
        self.scale = float(values.std()) or 1.0

    def loss(self, y: Tensor, truth: Tensor) -> Tensor:
        return torch.square((y[:, 0] - truth) / self.scale).mean()

    def measure(self, y: np.ndarray, truth: np.ndarray, threshold: float) -> Metrics:
        pair = truth.astype(np.float64), y[:, 0].astype(np.float64)
        return {
            "rmse": float(root_mean_squared_error(*pair)),
            "mae": float(mean_absolute_error(*pair)),
        }

    def columns(self, y: np.ndarray, classes: Sequence[str], threshold: float) -> Columns:
        return {"prediction": y[:, 0].astype(self.dtype)}

    def score(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0]

    def prepare(self, model: Any) -> None:
        if self.dtype == np.float64:
            model.units.center = model.units.center.double()
        model.units.center.fill_(self.center)
        model.units.scale.fill_(self.scale)


OBJECTIVES: dict[str, type[Objective]] = {
    "class": Classes,
    "multilabel": LabelSets,
    "number": Numbers,
}


def best_threshold(y: np.ndarray, truth: np.ndarray) -> float:
    """The one threshold for all labels with the best Micro-F1, smoothed against lucky spikes."""
    scores, hits = y.ravel().astype(np.float64), truth.ravel()
    if not scores.size or scores.min() == scores.max():
        return 0.0
    share = min(1.0, max(hits.mean(), 1 / len(hits)) * 4)
    options = np.quantile(scores, 1 - share * np.linspace(0.02, 1, 100))
    softness = scores.std() / 20

    def f1(threshold: float) -> float:
        chosen = expit((scores - threshold) / softness)
        return float(chosen @ hits / (chosen.sum() + hits.sum()))

    return float(max(options, key=f1))


def _each(classes: Sequence[str], chances: np.ndarray) -> Columns:
    if len(classes) > MOST_PROBABILITY_COLUMNS:
        return {}
    return {f"probability:{name}": p for name, p in zip(classes, chances.T, strict=True)}


def _f1(truth: np.ndarray, predicted: np.ndarray) -> Metrics:
    return {
        f"{average}_f1": float(f1_score(truth, predicted, average=average, zero_division=0))
        for average in ("micro", "macro")
    }
