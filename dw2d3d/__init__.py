"""Detected Weight (DW) for 2D and 3D object detectors."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dw2d3d import core, ops
    from dw2d3d.config import add_dw_config
    from dw2d3d.core import detected_weight, register_weighting
    from dw2d3d.data.dataset import Format, register_format
    from dw2d3d.inference.predictor import Predictor
    from dw2d3d.modeling.spec import DetectorSpec, register_detector

__all__ = [
    "DetectorSpec",
    "Format",
    "Predictor",
    "add_dw_config",
    "core",
    "detected_weight",
    "ops",
    "register_detector",
    "register_format",
    "register_weighting",
]

_HOMES = {
    "DetectorSpec": "modeling.spec",
    "Format": "data.dataset",
    "Predictor": "inference.predictor",
    "add_dw_config": "config",
    "detected_weight": "core",
    "register_detector": "modeling.spec",
    "register_format": "data.dataset",
    "register_weighting": "core",
}


def __getattr__(name: str) -> Any:
    # Imported on first use: the core must not need Detectron2, nor `--help` wait for PyTorch.
    if name in _HOMES:
        return getattr(import_module(f"dw2d3d.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"dw2d3d.{name}")
    raise AttributeError(f"module 'dw2d3d' has no attribute {name!r}")
