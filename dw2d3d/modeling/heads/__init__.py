"""Heads for 3D detectors, with their targets and losses."""
