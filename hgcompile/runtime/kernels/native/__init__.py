"""Kernels in C, for float32 on a CPU: a whole layer, all steps of HALO, and some smaller ones."""

from .tensors import suits

__all__ = ["suits"]
