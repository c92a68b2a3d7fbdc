"""The weight, its rivals and controls, and the seam that applies them. Needs only PyTorch."""

from dw2d3d.core.detected_score import DetectedScore
from dw2d3d.core.registry import WEIGHTINGS, definitions_of, make_weighting, register_weighting
from dw2d3d.core.seam import Positives, Term, Weighting
from dw2d3d.core.weight import Verdict, detected_weight
from dw2d3d.core.weightings import DetectedWeight

__all__ = [
    "WEIGHTINGS",
    "DetectedScore",
    "DetectedWeight",
    "Positives",
    "Term",
    "Verdict",
    "Weighting",
    "definitions_of",
    "detected_weight",
    "make_weighting",
    "register_weighting",
]
