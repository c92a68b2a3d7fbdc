"""Comparisons of runs, and their reports."""
