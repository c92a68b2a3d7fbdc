"""Turning MMDetection3D's checkpoints into ours."""

from dw2d3d.checkpoint.mmdet3d.convert import import_checkpoint

__all__ = ["import_checkpoint"]
