"""Reading KITTI's folders as they are downloaded, for LiDAR and for image detectors."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from detectron2.structures import BoxMode
from PIL import Image

from dw2d3d.data.dataset import Dataset, Record
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Calibration, KittiObjects
from dw2d3d.structures.kitti_levels import CLASSES
from dw2d3d.structures.kitti_objects import DONT_CARE, KITTI_TYPES
from dw2d3d.structures.text import read_lines, read_split

MAX_POINTS = 10_000_000  # KITTI's scans have 0.12 million
_USUAL_IMAGE_SIZE = (375, 1242)

_LAYOUT = """{root}/
  ImageSets/{{train,val}}.txt      frame names, one to a line
  training/label_2/000000.txt
  training/velodyne/000000.bin   for LiDAR detectors
  training/calib/000000.txt      for LiDAR detectors
  training/image_2/000000.png    for image detectors"""


def read_kitti_scans(root: Path, split: str | None) -> Dataset:
    """LiDAR records. Images are optional: they only tell the size of the camera's view."""
    folder, names = _frames(root, split, "velodyne")
    labelled = folder.name == "training"
    records = []
    for name in names:
        scan = _existing(root, folder / "velodyne" / f"{name}.bin")
        _check_scan(scan)
        calibration = Calibration.read(_existing(root, folder / "calib" / f"{name}.txt"))
        image = _image_file(folder, name)
        height, width = _image_size(image) if image.exists() else _USUAL_IMAGE_SIZE
        record: Record = {"image_id": name, "scan_file": str(scan), "calibration": calibration}
        record.update(height=height, width=width)
        if image.exists():
            record["file_name"] = str(image)
        if labelled:
            label = _existing(root, folder / "label_2" / f"{name}.txt")
            objects = KittiObjects.read(label)
            flat = np.flatnonzero((objects.sizes <= 0).any(1) & (objects.names != DONT_CARE))
            if len(flat):
                line = read_lines(label)[flat[0]][0]
                raise UserError(f"{label}, line {line}: h, w and l must be above 0")
            record.update(objects=objects, boxes=objects.lidar_boxes(calibration))
        records.append(record)
    found = {str(name) for r in records if labelled for name in r["objects"].names}
    return _dataset(records, found, labelled)


def read_kitti_images(root: Path, split: str | None) -> Dataset:
    """The same frames as image records, with the labels' 2D boxes."""
    folder, names = _frames(root, split, "image_2")
    labelled = folder.name == "training"
    records, found = [], set()
    for name in names:
        image = _existing(root, _image_file(folder, name))
        height, width = _image_size(image)
        record: Record = {"image_id": name, "file_name": str(image), "annotations": []}
        record.update(height=height, width=width)
        if labelled:
            objects = KittiObjects.read(_existing(root, folder / "label_2" / f"{name}.txt"))
            found.update(objects.names.tolist())
            record["ignored_boxes"] = objects.boxes_2d[objects.names == DONT_CARE].tolist()
            record["annotations"] = [
                {"category": category, "bbox": box, "bbox_mode": BoxMode.XYXY_ABS}
                for category, box in zip(objects.names.tolist(), objects.boxes_2d.tolist())
                if category != DONT_CARE
            ]
        records.append(record)
    return _dataset(records, found, labelled)


def read_scan(record: Record) -> np.ndarray:
    """A record's (N, 4) finite points in the camera's view, outside which nothing is labelled."""
    points = np.fromfile(record["scan_file"], dtype="<f4").reshape(-1, 4)
    with np.errstate(invalid="ignore"):
        in_view = record["calibration"].in_view(points[:, :3], (record["height"], record["width"]))
    points = points[in_view]
    return points[np.isfinite(points).all(1)]


def _frames(root: Path, split: str | None, sensor: str) -> tuple[Path, list[str]]:
    """The folder that holds a split, and its frames. With no split, all that the sensor has."""
    folder = root / ("testing" if split == "test" and (root / "testing").is_dir() else "training")
    _existing(root, folder / sensor)
    if split is not None:
        return folder, read_split(_existing(root, root / "ImageSets" / f"{split}.txt"))
    files = (folder / sensor).glob("[!.]*")
    return folder, sorted({f.stem for f in files if f.suffix in (".bin", ".png", ".jpg")})


def _dataset(records: list[Record], found: set[str], labelled: bool) -> Dataset:
    found = found - {DONT_CARE}
    foreign = sorted(found - set(KITTI_TYPES))
    ids = {name: number for number, name in enumerate([*KITTI_TYPES, *foreign], 1)}
    return Dataset(records, sorted(found) if foreign else CLASSES, ids, labelled)


def _existing(root: Path, path: Path) -> Path:
    if not path.exists():
        raise MissingData(path, _LAYOUT.format(root=root))
    return path


def _check_scan(path: Path) -> None:
    size = path.stat().st_size
    if size % 16:
        raise UserError(f"{path}: {size} bytes are not rows of x, y, z, reflectance in float32")
    if size // 16 > MAX_POINTS:
        raise UserError(f"{path}: {size // 16:,} points are more than the limit of {MAX_POINTS:,}")


def _image_file(folder: Path, name: str) -> Path:
    jpeg, png = folder / "image_2" / f"{name}.jpg", folder / "image_2" / f"{name}.png"
    return jpeg if not png.exists() and jpeg.exists() else png


def _image_size(path: Path) -> tuple[int, int]:
    with Image.open(path) as image:
        return image.height, image.width
