from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_numbers, read_lines

_KITTI_SHAPES = {"P2": (3, 4), "R0_rect": (3, 3), "Tr_velo_to_cam": (3, 4)}
_KITTI_KEYS = {key.lower(): key for key in _KITTI_SHAPES}
_KITTI_KEYS.update(r_rect="R0_rect", tr_velo_cam="Tr_velo_to_cam")  # in KITTI's tracking set
_KITTI_IMAGE_SIZE = (375, 1242)
_SLIGHT_YAW = math.radians(1)


@dataclass(frozen=True, eq=False)
class Calibration:
    """How a LiDAR (x forward, y left, z up) and a camera (x right, y down, z forward) relate."""

    lidar_to_camera: np.ndarray  # (3, 4), into the rectified camera frame
    projection: np.ndarray  # (3, 4), from that frame to pixels

    @classmethod
    def read(cls, path: Path) -> Calibration:
        """Read a KITTI calibration file, for the left colour camera."""
        matrices: dict[str, np.ndarray] = {}
        for number, line in read_lines(path):
            first, *words = line.replace(":", " ", 1).split() or [""]
            key = _KITTI_KEYS.get(first.lower())
            if key is None:
                continue
            matrix = _parse_matrix(key, words, path, number)
            if not np.array_equal(matrices.setdefault(key, matrix), matrix):
                raise UserError(f"{path}, line {number}: {key} is given twice, with other numbers")
        if missing := [key for key in _KITTI_SHAPES if key not in matrices]:
            raise UserError(f"{path}: no line for {', '.join(missing)}")
        return cls(matrices["R0_rect"] @ matrices["Tr_velo_to_cam"], matrices["P2"])

    @classmethod
    def of_projection(cls, projection: np.ndarray) -> Calibration:
        """Make one of a (3, 4) projection of points to pixels, if the camera's pose is unneeded."""
        return cls(np.eye(3, 4), projection.astype(float))

    def write(self, path: Path) -> None:
        """Write all seven lines of KITTI's format, since other readers count them."""
        matrices = dict.fromkeys(["P0", "P1", "P2", "P3"], self.projection)
        matrices["R0_rect"] = np.eye(3)
        matrices["Tr_velo_to_cam"] = self.lidar_to_camera
        matrices["Tr_imu_to_velo"] = np.eye(3, 4)
        lines = (f"{key}: {' '.join(f'{x:.12e}' for x in m.flat)}\n" for key, m in matrices.items())
        path.write_text("".join(lines))

    @property
    def lidar_to_image(self) -> np.ndarray:
        """(3, 4), from LiDAR points to homogeneous pixels."""
        return self.projection @ np.vstack([self.lidar_to_camera, (0, 0, 0, 1)])

    @property
    def camera_yaw(self) -> float:
        """The yaw of the camera's heading in the LiDAR frame.

        Under a degree it counts as 0, since published figures ignore that of KITTI's own rig.
        """
        x, y = self.lidar_to_camera[0, :2]  # the camera's right, which its pitch leaves level
        yaw = math.atan2(x, -y)
        return yaw if abs(yaw) >= _SLIGHT_YAW else 0.0

    def likely_image_size(self) -> tuple[int, int]:
        """Guess (height, width): twice the principal point, or KITTI's size if that is near."""
        across, down, ahead = self.projection[:, :3]
        size = 2 * np.array([down @ ahead, across @ ahead]) / (ahead @ ahead)
        if np.allclose(size, _KITTI_IMAGE_SIZE, rtol=(0.1, 0.05)):
            return _KITTI_IMAGE_SIZE
        return round(size[0]), round(size[1])

    def to_camera(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) LiDAR points → (..., 3) camera points."""
        return _transform(self.lidar_to_camera, points)

    def to_lidar(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) camera points → (..., 3) LiDAR points."""
        return (points - self.lidar_to_camera[:, 3]) @ np.linalg.inv(self.lidar_to_camera[:, :3]).T

    def project(self, points: np.ndarray) -> np.ndarray:
        """(..., 3) LiDAR points → (..., 3) homogeneous pixels: u · depth, v · depth, depth."""
        return _transform(self.projection, self.to_camera(points))

    def in_view(self, points: np.ndarray, image_size: tuple[int, int]) -> np.ndarray:
        """(N, 3) LiDAR points → (N,) bool: which fall on an image of (height, width)."""
        u, v, depth = self.project(points).T
        height, width = image_size
        return (u >= 0) & (u < width * depth) & (v >= 0) & (v < height * depth)


def _parse_matrix(key: str, words: list[str], path: Path, line: int) -> np.ndarray:
    """Return the matrix in KITTI's shape. Converters may have padded it to 4 × 4."""
    rows, columns = _KITTI_SHAPES[key]
    if len(words) not in (rows * columns, 12, 16):
        raise UserError(
            f"{path}, line {line}: {key} needs {rows * columns} numbers, not {len(words)}"
        )
    given = np.reshape(parse_numbers(words, path, line), (-1, 3 if len(words) == 9 else 4))
    padded = np.eye(4)
    padded[:rows, :columns] = matrix = given[:rows, :columns]
    if not np.allclose(given, padded[: len(given), : given.shape[1]], atol=1e-6):
        raise UserError(
            f"{path}, line {line}: beyond its {rows} × {columns}, {key} must be the identity"
        )
    if np.linalg.matrix_rank(matrix[:, :3]) < 3:
        raise UserError(f"{path}, line {line}: {key} cannot be inverted")
    return matrix


def _transform(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    return points @ matrix[:, :3].T + matrix[:, 3]
