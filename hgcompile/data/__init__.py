"""Readers, encoders and splits: from users' files to arrays. Nothing here imports torch."""

from hgcompile.data.dataset import TEST, TRAIN, UNUSED, VALID, Dataset, Target
from hgcompile.data.loading import load_dataset

__all__ = ["TEST", "TRAIN", "UNUSED", "VALID", "Dataset", "Target", "load_dataset"]
