"""Training, and scoring what was trained."""

from dw2d3d.engine.run import evaluate, train

__all__ = ["evaluate", "train"]
