"""SUN RGB-D: indoor depth frames, in an upright frame with x right, y forward and z up."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from dw2d3d.data.dataset import Dataset, Format, Request, plain_evaluator, register_format
from dw2d3d.data.formats.sunrgbd import trainval_layout, votenet_layout
from dw2d3d.data.formats.sunrgbd.labels import CLASSES
from dw2d3d.data.formats.sunrgbd.trainval_layout import LAYOUT
from dw2d3d.errors import NEEDS_IMAGES, MissingData, UserError
from dw2d3d.evaluation.indoor import IndoorEvaluator
from dw2d3d.structures import Sensors


def read_sunrgbd(request: Request, version: int | None = None) -> Dataset:
    """Read a split. The path is a layout's folder, or the one that holds it.

    If it holds both layouts, `sunrgbd_trainval` is read, since the other is made from it.

    Args:
        version: of the labels, 1 or 2. None takes 2, or the only one that there is.
    """
    root, split, sensors, _ = request
    if sensors is Sensors.CAMERA:
        raise UserError(f"{root} has indoor scenes, and this detector needs KITTI's layout")
    if folder := trainval_layout.find(root):
        frames = trainval_layout.read_frames(folder, split, version, sensors)
    elif (folders := votenet_layout.find(root)) and sensors is Sensors.DEPTH:
        frames = votenet_layout.read_frames(folders, split, version)
    else:
        missing = LAYOUT.existing(root) / trainval_layout.NAME
        raise MissingData(missing, LAYOUT, NEEDS_IMAGES * bool(folders))
    others = {name for frame in frames for name in frame.labels.names.tolist()} - set(CLASSES)
    return Dataset(frames, CLASSES, {x: n for n, x in enumerate([*CLASSES, *sorted(others)], 1)})


_EVALUATOR = partial(plain_evaluator, IndoorEvaluator)
_SENSORS, _SPLITS = Sensors.IMAGE | Sensors.CAMERA | Sensors.DEPTH, ("train", "val")
_V2 = Format("sunrgbd", _SENSORS, read_sunrgbd, LAYOUT, evaluator_3d=_EVALUATOR, splits=_SPLITS)
register_format(_V2)
register_format(replace(_V2, name="sunrgbd_v1", read=partial(read_sunrgbd, version=1)))
