"""Training, evaluation and checkpoints."""

from dw2d3d.engine.run import evaluate, train

__all__ = ["evaluate", "train"]
