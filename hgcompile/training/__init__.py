"""Training and prediction with a blueprint's generated `Model`.

Imports run one way: `examples`, `context/` (what each example may see), `tasks/` (losses, metrics
and baselines), `network`, `loop`, `predict`, and last `explaining/`, `runs/` and `tuning/`.
"""
