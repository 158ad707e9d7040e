"""Training and prediction with a blueprint's generated `Model`.

`task`, `labels` and `links` decide what a model may see and how it is scored, and know no model.
`loop` trains any module on their batches. `network` puts a generated `Model` behind that interface.
"""
