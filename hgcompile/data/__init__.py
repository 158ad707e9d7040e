"""Readers, encoders and splits: from users' files to arrays. Nothing here imports torch."""

from hgcompile.data.candidates import Candidates, read_candidates
from hgcompile.data.dataset import TEST, TRAIN, UNUSED, VALID, Dataset, Target
from hgcompile.data.loading import load_dataset
from hgcompile.data.predictions import write_predictions

__all__ = [
    "TEST",
    "TRAIN",
    "UNUSED",
    "VALID",
    "Candidates",
    "Dataset",
    "Target",
    "load_dataset",
    "read_candidates",
    "write_predictions",
]
