"""Graphs too large for one pass: training on samples, and predicting block by block."""
