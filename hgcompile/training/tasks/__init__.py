"""Each task owns its loss, metrics and baselines, and knows no model."""
