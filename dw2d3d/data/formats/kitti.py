"""Reading KITTI's folders as they are downloaded, for 3D and for 2D detectors."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np
from detectron2.structures import BoxMode

from dw2d3d.data.dataset import Dataset, Record, class_names
from dw2d3d.data.formats.kitti_folder import KittiFolder
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import image_size
from dw2d3d.data.io.scans import count_points, read_points
from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration, KittiObjects, limits
from dw2d3d.structures.kitti_levels import CLASSES
from dw2d3d.structures.kitti_objects import DONT_CARE, KITTI_TYPES
from dw2d3d.structures.text import parse_numbers, read_lines

KITTI_COLUMNS = 4
_PLANE_HEADER = ("#", "width", "height")


def read_kitti_scenes(
    root: Path, split: str | None, sensors: Collection[str], columns: int = 0
) -> Dataset:
    """3D records. To the LiDAR alone, an image is optional, and tells only the size of the view."""
    folder = KittiFolder(root, split, "velodyne" if "lidar" in sensors else "image_2")
    planes = folder.folder("planes")
    if "lidar" in sensors:
        scans = [folder.required("velodyne", name) for name in folder.frames]
        columns = count_columns(scans, columns, usual=KITTI_COLUMNS)
    records, found = [], dict[str, Path]()
    for name in folder.frames:
        calibration = _read_calibration(folder.required("calib", name))
        record: Record = {"image_id": name, "calibration": calibration}
        record["height"], record["width"] = calibration.likely_image_size()
        if "camera" in sensors or name in folder.files("image_2"):
            image = folder.required("image_2", name)
            record["file_name"] = str(image)
            record["height"], record["width"] = image_size(image)
        if "lidar" in sensors:
            scan = folder.required("velodyne", name)
            count_points(scan, columns)
            record.update(scan_file=str(scan), columns=columns)
        if planes.is_dir():
            record["plane_file"] = str(planes / f"{name}.txt")
        if folder.labelled:
            label = folder.required("label_2", name)
            objects = _read_objects(label, found)
            flat = np.flatnonzero((objects.sizes <= 0).any(1) & (objects.names != DONT_CARE))
            if len(flat):
                line = read_lines(label)[flat[0]][0]
                raise UserError(f"{label}, line {line}: h, w and l must be above 0")
            record.update(objects=objects, boxes=objects.lidar_boxes(calibration))
        records.append(record)
    return _dataset(records, found, folder.labelled)


def read_kitti_images(root: Path, split: str | None) -> Dataset:
    """The same frames as image records, with the labels' 2D boxes."""
    folder = KittiFolder(root, split, "image_2")
    records, found = [], dict[str, Path]()
    for name in folder.frames:
        image = folder.required("image_2", name)
        height, width = image_size(image)
        record: Record = {"image_id": name, "file_name": str(image), "annotations": []}
        record.update(height=height, width=width)
        if folder.labelled:
            objects = _read_objects(folder.required("label_2", name), found)
            record["ignored_boxes"] = objects.boxes_2d[objects.names == DONT_CARE].tolist()
            record["annotations"] = [
                {"category": category, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}
                for category, box in zip(objects.names.tolist(), objects.boxes_2d.tolist())
                if category != DONT_CARE
            ]
        records.append(record)
    return _dataset(records, found, folder.labelled)


def read_scan(record: Record) -> np.ndarray:
    """A LiDAR record's (N, 4) finite points, with coordinates and intensities as its file has them.

    With a camera, they are those in its view, outside which nothing is labelled, unless the
    record asks for "all_round".
    """
    if "points" in record:
        points = record["points"].copy()
    else:
        points = read_points(Path(record["scan_file"]), record.get("columns", KITTI_COLUMNS))
    if "calibration" not in record or record.get("all_round"):
        return points
    seen = record["calibration"].in_view(points[:, :3], (record["height"], record["width"]))
    if len(points) and not seen.any():
        raise UserError(
            f"{record.get('scan_file', 'the scan')}: by its calibration, no point falls on an "
            f"image of {record['width']} × {record['height']} pixels. Check the calibration and "
            "the image. Data with no camera belongs in the lidar: format."
        )
    return points[seen]


def read_plane(record: Record) -> np.ndarray | None:
    """The road, if known, as a unit normal and an offset that give a LiDAR point's height."""
    if "plane_file" not in record:
        return None
    path = Path(record["plane_file"])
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
    plane = plane[:3] @ record["calibration"].lidar_to_camera + (0, 0, 0, plane[3])
    plane[3] += plane[:3] @ record.get("origin", np.zeros(3))
    if abs(plane[2]) <= np.hypot(plane[0], plane[1]):
        raise UserError(f"{path}, line {line}: this is no road, since its normal is not upright")
    return plane / np.linalg.norm(plane[:3]) * np.sign(plane[2])


def _read_calibration(path: Path) -> Calibration:
    calibration = Calibration.read(path)
    down = calibration.lidar_to_camera[1, :3]
    if -down[2] < 0.2 * np.linalg.norm(down):  # which leaves room for a camera on a high mast
        raise UserError(f"{path}: by Tr_velo_to_cam, the LiDAR's z does not point up, as it must")
    return calibration


def _read_objects(path: Path, found: dict[str, Path]) -> KittiObjects:
    """A frame's labels. Each new class goes into `found`, with this file."""
    objects = KittiObjects.read(path)
    limits.BOXES_3D.check(len(objects), path)
    for kind in objects.names[objects.names != DONT_CARE].tolist():
        found.setdefault(kind, path)
    return objects


def _dataset(records: list[Record], found: dict[str, Path], labelled: bool) -> Dataset:
    names = class_names(found)
    foreign = [name for name in names if name not in KITTI_TYPES]
    ids = {name: number for number, name in enumerate([*KITTI_TYPES, *foreign], 1)}
    is_own = foreign or (names and found.keys().isdisjoint(CLASSES))
    return Dataset(records, names if is_own else CLASSES, ids, labelled)
