"""Reading SUN RGB-D in either prepared form, for 3D and for 2D detectors."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import numpy as np
from detectron2.structures import BoxMode

from dw2d3d.data.dataset import Dataset, Record
from dw2d3d.data.formats.sunrgbd import trainval_form, votenet_form
from dw2d3d.data.formats.sunrgbd.labels import CLASSES, Labels
from dw2d3d.data.formats.sunrgbd.layout import LAYOUT
from dw2d3d.data.io.files import blaming
from dw2d3d.data.transforms.origin import FARTHEST_ROOM
from dw2d3d.errors import NEEDS_IMAGES, MissingData, UserError
from dw2d3d.structures import limits

_WIDEST_POINT = 6 * 8  # bytes


def read_sunrgbd_scenes(
    root: Path, split: str | None, sensors: Collection[str], version: int | None = None
) -> Dataset:
    """3D records, whose clouds are left to `read_cloud`.

    Each has "image_id", "scan_file", (N, 7) "boxes" and their (N,) "names"; and with an image,
    "file_name", "height", "width" and the (3, 4) "projection" of upright points to pixels.

    Args:
        root: a form's folder, or the one that holds it. If it holds both forms, the
            `sunrgbd_trainval` form is read, from which the other is made.
        split: None for all frames.
        sensors: "depth", and "camera" if every frame must have an image.
        version: of the labels, 1 or 2. None takes 2, or the only one that there is.
    """
    camera = "camera" in sensors
    if not camera and not trainval_form.find(root) and (folders := votenet_form.find(root)):
        records = votenet_form.scene_records(folders, split, version)
    else:
        records = trainval_form.scene_records(_trainval_folder(root), split, version, camera)
    return _dataset(records, {name for record in records for name in record["names"].tolist()})


def read_sunrgbd_images(root: Path, split: str | None, version: int | None = None) -> Dataset:
    """The same frames as image records, with those of the labels' 2D boxes that have an area."""
    folder = _trainval_folder(root)
    LAYOUT.existing(folder / "image", NEEDS_IMAGES)
    labels, records = trainval_form.label_folder(folder, version), []
    for name in trainval_form.frame_names(labels, split, "image", ".jpg"):
        record = trainval_form.image_record(folder, name)
        objects = Labels.read(LAYOUT.existing(labels / f"{name}.txt"))
        record["annotations"] = [
            {"category": category, "bbox": [x1, y1, x2, y2], "bbox_mode": BoxMode.XYXY_ABS}
            for category, (x1, y1, x2, y2) in zip(objects.names.tolist(), objects.boxes_2d.tolist())
            if x2 > x1 and y2 > y1
        ]
        records.append(record)
    return _dataset(records, {item["category"] for r in records for item in r["annotations"]})


def read_cloud(record: Record) -> np.ndarray:
    """A record's (N, 3) finite upright points: float32, or float64 for map coordinates."""
    if "cloud" in record:
        return record["cloud"]
    from scipy.io import loadmat, whosmat  # slow to import, and most runs read no MATLAB file

    path = Path(record["scan_file"])
    with blaming(path, "a point cloud"), path.open("rb") as file:
        if path.suffix == ".npz":
            archive = np.load(file, allow_pickle=False)
            limits.POINTS.check(archive.zip.getinfo("pc.npy").file_size // _WIDEST_POINT, path)
            points = archive["pc"]
        else:
            limits.POINTS.check(max(shape[0] for _, shape, _ in whosmat(file)), path)
            points = loadmat(file, variable_names=["instance"])["instance"]
        if points.ndim != 2 or points.shape[1] not in (3, 6):
            raise UserError(f"{path}: expected points of shape (N, 6), found {points.shape}")
        limits.POINTS.check(len(points), path)
        points = points[:, :3]
        is_on_map = points.dtype == np.float64 and (np.abs(points) > FARTHEST_ROOM).any()
        points = np.ascontiguousarray(points, np.float64 if is_on_map else np.float32)
    return points[np.isfinite(points).all(1)]


def _trainval_folder(root: Path) -> Path:
    if folder := trainval_form.find(root):
        return folder
    need = NEEDS_IMAGES if votenet_form.find(root) else ""
    raise MissingData(LAYOUT.existing(root) / trainval_form.NAME, LAYOUT.text, need)


def _dataset(records: list[Record], found: set[str]) -> Dataset:
    names = [*CLASSES, *sorted(found - set(CLASSES))]
    return Dataset(records, CLASSES, {name: number for number, name in enumerate(names, 1)})
