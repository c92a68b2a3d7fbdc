"""PointPillars and FCOS as ONNX files."""

from dw2d3d.inference.exporting.onnx_file import export_onnx

__all__ = ["export_onnx"]
