"""Searching over settings with Optuna, for score against wall time."""
