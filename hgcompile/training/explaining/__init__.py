"""Looking into a trained model: its node states, and what moved one prediction."""
