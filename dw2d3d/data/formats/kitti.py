"""Reading KITTI's folders as they are downloaded, for 3D and for 2D detectors."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.data.dataset import (
    Dataset,
    Format,
    Request,
    Writer,
    register_format,
)
from dw2d3d.data.formats.kitti_folder import LAYOUT, KittiFolder
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import image_size
from dw2d3d.data.io.scans import count_points
from dw2d3d.errors import UserError
from dw2d3d.evaluation.kitti_evaluator import KittiEvaluator, kitti_results
from dw2d3d.structures import Calibration, Found, Frame, KittiObjects, Labels, Sensors
from dw2d3d.structures.kitti_levels import CLASSES
from dw2d3d.structures.kitti_objects import DONT_CARE, KITTI_TYPES
from dw2d3d.structures.text import parse_numbers, read_lines

KITTI_COLUMNS = 4
_PLANE_HEADER = ("#", "width", "height")


def read_kitti(request: Request) -> Dataset:
    """To the LiDAR alone, an image is optional, and tells only the size of the view."""
    root, split, sensors, columns = request
    has_scans = Sensors.LIDAR in sensors
    folder = KittiFolder(root, split, "velodyne" if has_scans else "image_2")
    if has_scans:
        scans = [folder.required("velodyne", name) for name in folder.frames]
        columns = count_columns(scans, columns, usual=KITTI_COLUMNS)
    if sensors.is_3d:
        planes = folder.folder("planes")
        frames = [_scene(folder, name, sensors, columns, planes) for name in folder.frames]
    else:
        frames = [_image(folder, name) for name in folder.frames]
    names = Dataset.of(frames).classes
    foreign = [name for name in names if name not in KITTI_TYPES]
    ids = {name: number for number, name in enumerate([*KITTI_TYPES, *foreign], 1)}
    is_own = foreign or (names and set(names).isdisjoint(CLASSES))
    return Dataset(frames, names if is_own else CLASSES, ids, folder.labelled)


def _scene(folder: KittiFolder, name: str, sensors: Sensors, columns: int, planes: Path) -> Frame:
    calibration = _read_calibration(folder.required("calib", name))
    plane = planes / f"{name}.txt" if planes.is_dir() else None
    frame = Frame(name, size=calibration.likely_image_size(), calibration=calibration, plane=plane)
    if Sensors.CAMERA in sensors or name in folder.files("image_2"):
        image = folder.required("image_2", name)
        frame = replace(frame, image=str(image), size=image_size(image))
    if Sensors.LIDAR in sensors:
        count_points(scan := folder.required("velodyne", name), columns)
        frame = replace(frame, scan=scan, columns=columns)
    if not folder.labelled:
        return frame
    objects = KittiObjects.read(path := folder.required("label_2", name))
    flat = np.flatnonzero((objects.sizes <= 0).any(1) & (objects.names != DONT_CARE))
    if len(flat):
        raise UserError(f"{path}, line {read_lines(path)[flat[0]][0]}: h, w and l must be above 0")
    return replace(frame, labels=Labels.of_kitti(objects, calibration, path))


def _image(folder: KittiFolder, name: str) -> Frame:
    """With the labels' 2D boxes."""
    image = str(folder.required("image_2", name))
    if not folder.labelled:
        return Frame(name, image, labels=Labels.of_annotations([]))
    objects = KittiObjects.read(path := folder.required("label_2", name))
    real, boxes = objects.names != DONT_CARE, objects.boxes_2d
    labels = Labels(objects.names[real], boxes[real], path, ignored_boxes=boxes[~real].tolist())
    return Frame(name, image, labels=labels)


def read_plane(frame: Frame) -> np.ndarray | None:
    """The road, if known, as a unit normal and an offset that give a LiDAR point's height."""
    if (path := frame.plane) is None or frame.calibration is None:
        return None
    if not path.exists():
        raise UserError(f"{path} is missing. Add it, or set INPUT.LIDAR.PASTE_ON_PLANE False.")
    # Any header is a comment, or names a width and a height.
    rows = [(n, text) for n, text in read_lines(path) if not text.lower().startswith(_PLANE_HEADER)]
    if not rows:
        raise UserError(f"{path} holds no plane")
    line, text = rows[-1]
    plane = np.array(parse_numbers(text.split(), path, line))
    if len(rows) > 1 or len(plane) != 4:
        raise UserError(f"{path}, line {line}: expected one plane, as the four numbers a b c d")
    plane = plane[:3] @ frame.calibration.lidar_to_camera + (0, 0, 0, plane[3])
    plane[3] += plane[:3] @ frame.origin
    if abs(plane[2]) <= np.hypot(plane[0], plane[1]):
        raise UserError(f"{path}, line {line}: this is no road, since its normal is not upright")
    return plane / np.linalg.norm(plane[:3]) * np.sign(plane[2])


def _read_calibration(path: Path) -> Calibration:
    calibration = Calibration.read(path)
    down = calibration.lidar_to_camera[1, :3]
    if -down[2] < 0.2 * np.linalg.norm(down):  # which leaves room for a camera on a high mast
        raise UserError(f"{path}: by Tr_velo_to_cam, the LiDAR's z does not point up, as it must")
    return calibration


def _evaluator(dataset: Dataset, cfg: CfgNode, folder: Path) -> KittiEvaluator:
    return KittiEvaluator(dataset.frames, cfg.DATASETS.CLASSES, folder)


def _write_results(frame: Frame, found: Found, path: Path) -> None:
    if frame.calibration is None:
        raise UserError(f"{frame.file}: KITTI's format needs a calibration. Give --calib.")
    kitti_results(found, frame).write(path)


register_format(
    Format(
        "kitti",
        Sensors.IMAGE | Sensors.CAMERA | Sensors.LIDAR,
        read_kitti,
        LAYOUT.text,
        evaluator_3d=_evaluator,
        # A result has one number more than a label: its score.
        writer=Writer(".txt", _write_results, rb"[^\n]+( [-+.\de]+){15}\r?\n"),
        splits=("train", "val", "trainval", "test"),
    )
)
