"""A run's output folder."""
