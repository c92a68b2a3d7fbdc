"""KITTI's benchmark, as its official devkit scores it."""

from dw2d3d.evaluation.kitti.scoring import evaluate_kitti
from dw2d3d.evaluation.kitti.table import format_kitti

__all__ = ["evaluate_kitti", "format_kitti"]
