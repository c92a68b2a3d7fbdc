"""What `dw2d3d predict` does: from the inputs that a user names to a folder of results."""

from dw2d3d.inference.predicting.folder import predict_into

__all__ = ["predict_into"]
