"""Saving and loading checkpoints, and reading other code bases' weights."""
