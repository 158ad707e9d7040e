"""The metrics of labels that every epoch measures. Each equals scikit-learn's, whose checks of its
input would take a quarter of an epoch."""

from importlib import import_module
from types import ModuleType

import numpy as np


def library() -> ModuleType:
    """scikit-learn's metrics. They take a second to load, so only tasks that use them do."""
    return import_module("sklearn.metrics")


def f1_scores(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """For a class in each row, or for `[rows, labels]` of 0 and 1."""
    if truth.ndim == 1:
        classes, (true, chosen) = _numbered(truth, predicted)
        hits = np.bincount(true[true == chosen], minlength=classes)
        sizes = np.bincount(true, minlength=classes) + np.bincount(chosen, minlength=classes)
    else:
        true, chosen = truth != 0, predicted != 0
        hits, sizes = (true & chosen).sum(0), true.sum(0) + chosen.sum(0)
    return {
        "micro_f1": float(2 * hits.sum() / max(sizes.sum(), 1)),
        "macro_f1": float(np.mean(2 * hits / sizes.clip(min=1))),
    }


def average_precision(truth: np.ndarray, scores: np.ndarray) -> float:
    """The mean precision at each true row's score. For several columns, the mean over them."""
    if truth.ndim == 2:
        return float(np.mean([average_precision(*c) for c in zip(truth.T, scores.T, strict=True)]))
    every, true = np.sort(scores), np.sort(scores[truth != 0])
    hits, chosen = (len(some) - some.searchsorted(true) for some in (true, every))
    return float(np.mean(hits / chosen))


def _numbered(truth: np.ndarray, predicted: np.ndarray) -> tuple[int, np.ndarray]:
    """The number of classes that occur, and both arrays in those numbers."""
    classes, numbers = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    return len(classes), numbers.reshape(2, -1)
