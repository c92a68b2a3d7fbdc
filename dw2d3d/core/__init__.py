"""The weight, and the seam through which every head applies it. Needs only PyTorch."""

from dw2d3d.core.seam import Positives, Term, Weighting
from dw2d3d.core.weight import detected_weight
from dw2d3d.core.weightings import WEIGHTINGS, DetectedWeight

__all__ = ["WEIGHTINGS", "DetectedWeight", "Positives", "Term", "Weighting", "detected_weight"]
