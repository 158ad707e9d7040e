"""The three kinds of label: how each is fed in, learnt, decided and scored."""

from abc import ABC, abstractmethod

import numpy as np
import torch
import torch.nn.functional as F
from scipy.special import expit
from sklearn.metrics import f1_score, mean_absolute_error, roc_auc_score, root_mean_squared_error
from torch import Tensor

from hgcompile.training.tasks.base import Metrics

LOWER_IS_BETTER = {"loss", "rmse"}


class Objective(ABC):
    metric = "micro_f1"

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


class LabelSets(Objective):
    def loss(self, y: Tensor, truth: Tensor) -> Tensor:
        soft = truth * (1 - self.smoothing) + self.smoothing / 2
        return F.binary_cross_entropy_with_logits(y, soft)

    def measure(self, y: np.ndarray, truth: np.ndarray, threshold: float) -> Metrics:
        if self.channels == 1:  # One column would be read as two classes.
            score = float(f1_score(truth[:, 0], y[:, 0] > threshold, zero_division=0))
            return {"micro_f1": score, "macro_f1": score}
        return _f1(truth, y > threshold)


class Numbers(Objective):
    metric = "rmse"

    def __init__(self, training_labels: np.ndarray, channels: int, smoothing: float) -> None:
        super().__init__(training_labels, 1, smoothing)
        values = training_labels.astype(np.float64) if len(training_labels) else np.zeros(1)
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


def _f1(truth: np.ndarray, predicted: np.ndarray) -> Metrics:
    return {
        f"{average}_f1": float(f1_score(truth, predicted, average=average, zero_division=0))
        for average in ("micro", "macro")
    }
