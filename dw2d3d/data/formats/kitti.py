"""KITTI's folders as they are downloaded, for 3D and for 2D detectors."""

from __future__ import annotations

import logging
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from dw2d3d.data.dataset import Dataset, Format, Request, Writer, plain_evaluator, register_format
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import (
    SCAN_SUFFIXES,
    Layout,
    frame_files,
    frame_name,
    note_stray_labels,
    note_unlisted,
)
from dw2d3d.data.io.images import IMAGE_SUFFIXES, image_size
from dw2d3d.data.io.scans import count_points
from dw2d3d.errors import NEEDS_IMAGES, MissingData, UserError
from dw2d3d.evaluation.kitti_evaluator import KittiEvaluator, kitti_results
from dw2d3d.structures import Calibration, Found, Frame, KittiObjects, Labels, Sensors, limits
from dw2d3d.structures.kitti_objects import CLASSES, DONT_CARE, KITTI_TYPES
from dw2d3d.structures.kitti_splits import STANDARD_SPLITS
from dw2d3d.structures.text import parse_numbers, read_lines, read_split

logger = logging.getLogger(__name__)

LAYOUT = Layout("""kitti/
  ImageSets/{train,val}.txt      frame names, one to a line; KITTI's own frames need none
  training/label_2/000000.txt
  training/calib/000000.txt      for 3D detectors
  training/velodyne/000000.bin   for those that read the LiDAR
  training/image_2/000000.png    for those that read the camera, and for 2D detectors
  testing/...                    the same, with no labels, for the split `test`""")
_SUFFIXES = {"velodyne": SCAN_SUFFIXES, "image_2": IMAGE_SUFFIXES}  # the other folders hold text

KITTI_COLUMNS = 4
_PLANE_HEADER = ("#", "width", "height")


class KittiFolder:
    """A split's frames, and their files by kind, such as "calib".

    Args:
        sensor: the kind that every frame has. With no split, the frames are all of that kind's.
    """

    def __init__(self, root: Path, split: str | None, sensor: str) -> None:
        self.root, self.files = root, cache(self._list)
        self.labelled = split != "test" or not any(self._folders("testing", "*"))
        LAYOUT.existing(self.folder(sensor), NEEDS_IMAGES * (sensor == "image_2"))
        if split is not None:
            self.frames = self._frames_of(split, sensor)
            if self.labelled and (lists := list(root.glob("ImageSets/*.txt"))):
                note_unlisted({**self.files("label_2"), **self.files(sensor)}, lists)
            return
        self.frames = list(self.files(sensor))
        note_stray_labels(self.files("label_2"), self.frames, sensor)

    def folder(self, kind: str) -> Path:
        part = "training" if self.labelled else "testing"
        return next(iter(self._folders(part, kind)), self.root / part / kind)

    def required(self, kind: str, frame: str) -> Path:
        if file := self.files(kind).get(frame):
            return file
        path = self.folder(kind) / f"{frame}{_SUFFIXES.get(kind, ['.txt'])[0]}"
        raise MissingData(path, LAYOUT, NEEDS_IMAGES * (kind == "image_2"))

    def objects(self, frame: str) -> tuple[Path, KittiObjects]:
        """The frame's label file, and its content."""
        objects = KittiObjects.read(path := self.required("label_2", frame))
        limits.BOXES_3D.check(len(objects), path)
        return path, objects

    def _folders(self, part: str, kind: str) -> list[Path]:
        """Look in data_object_*/ too, where most programs unpack each of KITTI's archives."""
        return [x for top in (".", "data_object_*") for x in self.root.glob(f"{top}/{part}/{kind}")]

    def _list(self, kind: str) -> dict[str, Path]:
        return frame_files(self.folder(kind), _SUFFIXES.get(kind, [".txt"]))

    def _frames_of(self, split: str, sensor: str) -> list[str]:
        lists = {x: self.root / "ImageSets" / f"{x}.txt" for x in (split, *STANDARD_SPLITS)}
        own = [name for name, path in lists.items() if path.exists()]
        if split in own:
            return list(map(frame_name, read_split(lists[split], self.files(sensor))))
        if split == "trainval" and own == list(STANDARD_SPLITS):
            return sorted({frame for name in own for frame in self._frames_of(name, sensor)})
        # A frame with any of its files counts, so that a folder that is half unpacked is refused.
        present = self.files(sensor).keys() | self.files("label_2" if self.labelled else "calib")
        if not self.labelled or (split == "trainval" and not own):
            return sorted(present)
        if split == "test":
            raise MissingData(self.root / "testing", LAYOUT)
        standard = {name: set(read_split(path)) for name, path in STANDARD_SPLITS.items()}
        if own or split not in standard or present.difference(*standard.values()):
            raise MissingData(lists[split], LAYOUT)
        frames, whole = sorted(present & standard[split]), len(standard[split])
        if len(frames) < whole:
            logger.warning(
                "%s has no ImageSets, and only %d of the %d frames of KITTI's standard %s split",
                *(self.root, len(frames), whole, split),
            )
        return frames


def read_kitti(request: Request) -> Dataset:
    """Read a split. For a LiDAR detector an image is optional, and gives the size of the view."""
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
    path, objects = folder.objects(name)
    flat = np.flatnonzero((objects.sizes <= 0).any(1) & (objects.names != DONT_CARE))
    if len(flat):
        raise UserError(f"{path}, line {read_lines(path)[flat[0]][0]}: h, w and l must be above 0")
    return replace(frame, labels=Labels.of_kitti(objects, calibration, path))


def _image(folder: KittiFolder, name: str) -> Frame:
    """The frame for a 2D detector, with the labels' 2D boxes."""
    image = str(folder.required("image_2", name))
    if not folder.labelled:
        return Frame(name, image, labels=Labels.of_annotations([]))
    path, objects = folder.objects(name)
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
    if -down[2] < 0.2 * np.linalg.norm(down):  # which allows a camera on a high mast
        raise UserError(f"{path}: by Tr_velo_to_cam, the LiDAR's z does not point up, as it must")
    return calibration


def _write_results(frame: Frame, found: Found, path: Path) -> None:
    if frame.calibration is None:
        raise UserError(f"{frame.file}: KITTI's format needs a calibration. Give --calib.")
    kitti_results(found, frame).write(path)


register_format(
    Format(
        "kitti",
        Sensors.IMAGE | Sensors.CAMERA | Sensors.LIDAR,
        read_kitti,
        LAYOUT,
        evaluator_3d=partial(plain_evaluator, KittiEvaluator),
        # A result has one number more than a label: its score.
        writer=Writer(".txt", _write_results, rb"[^\n]+( [-+.\de]+){15}\r?\n"),
        splits=("train", "val", "trainval", "test"),
    )
)
