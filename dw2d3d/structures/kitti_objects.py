"""The objects of one KITTI frame, as its label and result files hold them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from dw2d3d.errors import UserError
from dw2d3d.ops import box_corners
from dw2d3d.structures.calibration import Calibration
from dw2d3d.structures.text import parse_numbers, read_lines

DONT_CARE = "DontCare"
CLASSES = ("Car", "Pedestrian", "Cyclist")  # those that the benchmark scores
KITTI_TYPES = ("Car", "Van", "Truck", "Pedestrian", "Person_sitting", "Cyclist", "Tram", "Misc")
_SPELLINGS = {name.lower(): name for name in (*KITTI_TYPES, DONT_CARE)}
_FIELDS = "type truncation occlusion alpha left top right bottom h w l x y z rotation_y"
_WORD = re.compile(r"(?!(nan|inf|none|null)$)\W?[^\W\d]", re.IGNORECASE)  # and no missing number

# The twelve edges of a box, as pairs of `box_corners`.
BOX_EDGES = np.array(
    [(i + up, (i + 1) % 4 + up) for up in (0, 4) for i in range(4)] + [(i, i + 4) for i in range(4)]
)
_NEAREST_DEPTH = 0.1


@dataclass(frozen=True, eq=False)
class KittiObjects:
    """N objects in the rectified camera frame: x right, y down, z forward."""

    names: np.ndarray  # (N,) str
    truncation: np.ndarray  # (N,) from 0 to 1; −1 in results
    occlusion: np.ndarray  # (N,) from 0 to 3; −1 in results
    alpha: np.ndarray  # (N,) the heading as the camera sees it
    boxes_2d: np.ndarray  # (N, 4) left, top, right, bottom
    sizes: np.ndarray  # (N, 3) h, w, l
    locations: np.ndarray  # (N, 3) the centre of the bottom face
    rotation_y: np.ndarray  # (N,)
    scores: np.ndarray | None = None  # (N,) in results

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, rows: Any) -> KittiObjects:
        """The objects that a mask, a slice or an array of indices selects."""
        fields: list[Any] = [None if x is None else x[rows] for x in vars(self).values()]
        return KittiObjects(*fields)

    @property
    def heights_2d(self) -> np.ndarray:
        return np.abs(self.boxes_2d[:, 3] - self.boxes_2d[:, 1])

    @classmethod
    def read(cls, path: Path, *, scored: bool = False) -> KittiObjects:
        """Read a label file, or with `scored` a result file. KITTI's types may be in any case."""
        fields = (f"{_FIELDS} score" if scored else _FIELDS).split()
        names, rows = [], []
        for number, line in read_lines(path):
            name, words = split_type(line)
            # Labelling tools add a score, a track's id and more. They mean nothing here.
            if len(words) + 1 < len(fields):
                raise UserError(
                    f"{path}, line {number}: expected {len(fields)} fields ({' '.join(fields)}), "
                    f"found {len(words) + 1}"
                )
            row = parse_numbers(words[: len(fields) - 1], path, number)
            if not scored and (row[5] < row[3] or row[6] < row[4]):
                raise UserError(
                    f"{path}, line {number}: the 2D box must be left, top, right, bottom, "
                    f"found {' '.join(words[3:7])}"
                )
            names.append(_SPELLINGS.get(name.lower(), name))
            rows.append(row)
        table = np.array(rows).reshape(-1, len(fields) - 1)
        return cls(
            names=np.array(names, dtype=str),
            truncation=table[:, 0],
            occlusion=table[:, 1],
            alpha=table[:, 2],
            boxes_2d=table[:, 3:7],
            sizes=table[:, 7:10],
            locations=table[:, 10:13],
            rotation_y=table[:, 13],
            scores=table[:, 14] if scored else None,
        )

    def write(self, path: Path) -> None:
        """Write a label file, or a result file if there are scores."""
        table = np.c_[self.alpha, self.boxes_2d, self.sizes, self.locations, self.rotation_y]
        lines = []
        for i, row in enumerate(table):
            words = [self.names[i], f"{self.truncation[i]:.2f}", f"{self.occlusion[i]:.0f}"]
            words += [f"{value:.4f}" for value in row]
            if self.scores is not None:
                words.append(f"{self.scores[i]:.8g}")
            lines.append(" ".join(words) + "\n")
        path.write_text("".join(lines), encoding="utf-8")

    def lidar_boxes(self, calibration: Calibration) -> np.ndarray:
        """(N, 7) centred boxes in the LiDAR frame. The frames' slight tilt is ignored."""
        centres = calibration.to_lidar(self.locations)
        centres[:, 2] += self.sizes[:, 0] / 2
        yaw = _wrap(calibration.camera_yaw - self.rotation_y - np.pi / 2)
        return np.c_[centres, self.sizes[:, ::-1], yaw]

    @classmethod
    def from_lidar_boxes(
        cls,
        boxes: np.ndarray,
        names: Sequence[str],
        calibration: Calibration,
        image_size: tuple[int, int],
        scores: np.ndarray | None = None,
    ) -> KittiObjects:
        """The inverse of `lidar_boxes`, for (N, 7) boxes and an image of (height, width).

        The 2D box is the hull of the projected box, cut to the image; it has no area if the box
        misses the image.
        """
        boxes = boxes.astype(np.float64)
        locations = calibration.to_camera(boxes[:, :3] - boxes[:, 5:6] * (0, 0, 0.5))
        rotation_y = _wrap(calibration.camera_yaw - boxes[:, 6] - np.pi / 2)
        height, width = image_size
        return cls(
            names=np.array(names, dtype=str),
            truncation=np.full(len(boxes), -1.0),
            occlusion=np.full(len(boxes), -1.0),
            alpha=_wrap(rotation_y - np.arctan2(locations[:, 0], locations[:, 2])),
            boxes_2d=image_hulls(boxes, calibration).clip(0, (width - 1, height - 1) * 2),
            sizes=boxes[:, [5, 4, 3]],
            locations=locations,
            rotation_y=rotation_y,
            scores=scores,
        )


class Level(NamedTuple):
    """A level of difficulty in KITTI's benchmark."""

    min_height: float  # of the 2D box, in pixels
    max_occlusion: int
    max_truncation: float

    def admits(self, labels: KittiObjects) -> np.ndarray:
        """(N,) which ground-truth boxes are easy enough for this level."""
        return (
            (labels.heights_2d > self.min_height)
            & (labels.occlusion <= self.max_occlusion)
            & (labels.truncation <= self.max_truncation)
        )


LEVELS = {"easy": Level(40, 0, 0.15), "moderate": Level(25, 1, 0.3), "hard": Level(25, 2, 0.5)}


def split_type(line: str) -> tuple[str, list[str]]:
    """A label line's type, which may have several words, and its other fields."""
    first, *words = line.split()
    more = list(takewhile(_WORD.match, words))
    return " ".join([first, *more]), words[len(more) :]


def project_edges(boxes: np.ndarray, calibration: Calibration) -> tuple[np.ndarray, np.ndarray]:
    """The edges of (N, 7) LiDAR boxes, cut to what lies in front of the camera.

    Returns:
        (N, 12, 2, 2) pixels of both ends of each edge, and (N, 12) whether any of it is left.
    """
    ends = calibration.project(box_corners(torch.tensor(boxes)).numpy())[:, BOX_EDGES]
    others = ends[:, :, ::-1]
    shortfall = _NEAREST_DEPTH - ends[..., 2:]
    span = np.maximum(others[..., 2:] - ends[..., 2:], 1e-9)
    ends = ends + (others - ends) * (shortfall / span).clip(0, 1)
    return ends[..., :2] / ends[..., 2:].clip(_NEAREST_DEPTH), (shortfall < 0).any((2, 3))


def image_hulls(boxes: np.ndarray, calibration: Calibration) -> np.ndarray:
    """(N, 7) LiDAR boxes → (N, 4) uncut pixel hulls; all 0 for a box behind the camera."""
    pixels, visible = project_edges(boxes, calibration)
    where = visible[..., None, None]
    low = pixels.min((1, 2), where=where, initial=np.inf)
    high = pixels.max((1, 2), where=where, initial=-np.inf)
    return np.where(visible.any(1)[:, None], np.c_[low, high], 0.0)


def _wrap(angle: np.ndarray) -> np.ndarray:
    return (angle + np.pi) % (2 * np.pi) - np.pi
