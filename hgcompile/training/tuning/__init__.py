"""The search for settings, on the validation part alone."""
