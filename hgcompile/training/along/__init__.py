"""Inputs along paths: reading them for a batch, and fitting the head that answers from them."""
