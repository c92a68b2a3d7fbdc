"""Feature extractors for 3D detectors."""
