"""One frame of any data set, in 2D or 3D."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from pathlib import Path
from typing import Any

import numpy as np

from dw2d3d.structures.calibration import Calibration
from dw2d3d.structures.kitti_objects import DONT_CARE, KittiObjects

Annotation = dict[str, Any]  # Detectron2's, with a "category" name in place of "category_id"


class Sensors(Flag):
    """What a detector reads, or a format offers. Join several with `|`."""

    IMAGE = auto()  # a photo, with 2D boxes. The others have 3D boxes
    CAMERA = auto()  # a calibrated photo
    LIDAR = auto()  # a scan of x, y, z and intensity, with x forward
    DEPTH = auto()  # a depth camera's points, with y forward

    @property
    def is_3d(self) -> bool:
        return Sensors.IMAGE not in self

    @property
    def has_points(self) -> bool:
        return Sensors.LIDAR in self or Sensors.DEPTH in self


@dataclass(frozen=True, eq=False)
class Labels:
    """A frame's N ground-truth objects. A reader needs only the first two fields."""

    names: np.ndarray  # (N,) of classes
    boxes: np.ndarray  # (N, 4) left, top, right, bottom in pixels, or (N, 7) as in `Boxes3D`
    file: Path | None = None  # that they were read from, for messages
    annotations: Sequence[Annotation] | None = None  # the same objects, with masks and keypoints
    ignored_boxes: Sequence[Sequence[float]] | None = None  # where no detection is a false positive
    kitti: KittiObjects | None = None  # the whole label file, which KITTI's protocol needs
    faults: Sequence[str] = ()  # a message for each box that the reader mended or left out

    def __post_init__(self) -> None:
        """Accept lists too."""
        object.__setattr__(self, "names", np.asarray(self.names, str))
        object.__setattr__(self, "boxes", np.asarray(self.boxes, float))

    @classmethod
    def of_annotations(cls, annotations: Sequence[Annotation], **more: Any) -> Labels:
        from detectron2.structures import BoxMode  # the 3D heads import this package without it

        boxes = np.reshape([each["bbox"][:4] for each in annotations], (-1, 4)).astype(float)
        has_sides = np.array([each["bbox_mode"] != BoxMode.XYXY_ABS for each in annotations], bool)
        boxes[has_sides, 2:] += boxes[has_sides, :2]
        names = np.array([each["category"] for each in annotations], str)
        return cls(names, boxes, annotations=annotations, **more)

    @classmethod
    def of_kitti(cls, kitti: KittiObjects, camera: Calibration, file: Path | None = None) -> Labels:
        is_object = kitti.names != DONT_CARE
        return cls(kitti.names[is_object], kitti.lidar_boxes(camera)[is_object], file, kitti=kitti)

    def as_annotations(self) -> Sequence[Annotation]:
        """Return the 2D objects as Detectron2's dicts, whose `bbox_mode` 0 is two corners."""
        if self.annotations is not None:
            return self.annotations
        objects = zip(self.names.tolist(), self.boxes.tolist())
        return [{"category": name, "bbox": box, "bbox_mode": 0} for name, box in objects]

    def of_classes(self, classes: Collection[str]) -> Labels:
        """Keep only the names and boxes, and only those of these classes."""
        rows = np.isin(self.names, list(classes))
        return Labels(self.names[rows], self.boxes[rows])

    def class_numbers(self, classes: Sequence[str]) -> np.ndarray:
        """(N,) each object's position in `classes`, or −1 if it is of another class."""
        numbers = {name: number for number, name in enumerate(classes)}
        return np.array([numbers.get(name, -1) for name in self.names], np.int64)

    def count(self, classes: Collection[str]) -> int:
        """Count the objects of these classes, leaving out COCO's crowd regions."""
        crowds = (each["category"] for each in self.annotations or () if each.get("iscrowd"))
        return sum(x in classes for x in self.names.tolist()) - sum(x in classes for x in crowds)


@dataclass(frozen=True, eq=False)
class Frame:
    """What the sensors recorded at one moment, and its labels.

    Attributes:
        name: unique in its data set. Result files use it.
        image: a file, or a Pillow `picture` in memory.
        size: the image's height and width, after EXIF's orientation is applied.
        scan: a file, or its (N, 3 or 4) `points` in memory.
        columns: how many numbers each point of a .bin file has.
        indoor: whether the scan is a depth camera's.
        all_round: whether a LiDAR scan counts outside the view of its `calibration` too.
        plane: the file that holds the road's plane.
        origin: (3,) in training, the place in the scan that the labels' boxes are measured from.
        extras: the other keys of a dict in Detectron2's catalog, for the model.
    """

    name: str | int
    image: str | Path | None = None
    size: tuple[int, int] = (0, 0)
    scan: Path | None = None
    calibration: Calibration | None = None
    labels: Labels = field(default_factory=lambda: Labels(np.zeros(0, str), np.zeros((0, 7))))
    picture: Any = None
    points: np.ndarray | None = None
    columns: int = 4
    indoor: bool = False
    all_round: bool = False
    plane: Path | None = None
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    extras: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Frame | Mapping[str, Any]) -> Frame:
        """Make a frame of a dict in Detectron2's style.

        Its ground truth is "annotations", KITTI's "objects", or (N, 7) "boxes" with their "names".
        """
        if isinstance(given, Frame):
            return given
        rest = dict(given)
        name, image = rest.pop("image_id", ""), rest.pop("file_name", None)
        size = rest.pop("height", 0), rest.pop("width", 0)
        frame = cls(name, image, size, calibration=rest.pop("calibration", None), extras=rest)
        if "annotations" in rest:
            ignored = rest.pop("ignored_boxes", None)
            labels = Labels.of_annotations(rest.pop("annotations"), ignored_boxes=ignored)
        elif "objects" in rest and frame.calibration:
            labels = Labels.of_kitti(rest.pop("objects"), frame.calibration)
        else:
            boxes = np.reshape(rest.pop("boxes", ()), (-1, 7))
            labels = Labels(np.array(rest.pop("names", ()), str), boxes)
        return replace(frame, labels=labels)

    @property
    def file(self) -> str:
        """Its scan's file, or else its image's; empty if it has neither."""
        return str(self.scan or self.image or "")

    @property
    def has_image(self) -> bool:
        return self.image is not None or self.picture is not None

    @property
    def has_scan(self) -> bool:
        return self.scan is not None or self.points is not None
