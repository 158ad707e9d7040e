"""Each task owns its examples, loss, metrics and table of predictions, and knows no model."""
