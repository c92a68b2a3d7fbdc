"""Detectron2's 2D detectors, with their losses sent through a `Weighting`."""
