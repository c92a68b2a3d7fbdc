"""Between depth images, upright points and pixels."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from dw2d3d.errors import UserError
from dw2d3d.structures.text import parse_numbers, read_lines

PIXEL_SHIFT = 0.5  # SUN RGB-D has the first pixel's centre at 1, and we have it at 0.5
_MAX_DEPTH = 8.0
_TO_OPTICAL = np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]])  # x right, y down, z forward


class Camera(NamedTuple):
    tilt: np.ndarray  # (3, 3) Rtilt, from the camera's right, forward and up to upright axes
    intrinsics: np.ndarray  # (3, 3) K, for 1-based pixels

    @classmethod
    def read(cls, path: Path) -> Camera:
        lines = read_lines(path)
        if len(lines) != 2:
            raise UserError(f"{path}: expected two lines, Rtilt and K, found {len(lines)}")
        matrices = []
        for line, text in lines:
            numbers = parse_numbers(text.split(), path, line)
            if len(numbers) != 9:
                raise UserError(f"{path}, line {line}: expected 9 numbers, found {len(numbers)}")
            matrices.append(np.reshape(numbers, (3, 3)).T)
        tilt, intrinsics = matrices
        if np.abs(tilt @ tilt.T - np.eye(3)).max() > 0.1:
            raise UserError(f"{path}, line {lines[0][0]}: Rtilt is not a rotation")
        if intrinsics[2].tolist() != [0, 0, 1] or (intrinsics.diagonal() <= 0).any():
            raise UserError(
                f"{path}, line {lines[1][0]}: expected K column by column, as fx 0 0 0 fy 0 cx cy 1"
            )
        return cls(tilt, intrinsics)

    def write(self, path: Path) -> None:
        np.savetxt(path, [matrix.T.ravel() for matrix in self], fmt="%.9g")

    def projection(self) -> np.ndarray:
        """(3, 4): from upright points to homogeneous pixels, where pixel i covers [i, i + 1)."""
        matrix = self.intrinsics @ _TO_OPTICAL @ self.tilt.T
        matrix[:2] -= PIXEL_SHIFT * matrix[2]
        return np.column_stack([matrix, np.zeros(3)])

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """(H, W) depths in metres → (H, W, 3) upright points."""
        v, u = np.indices(depth.shape) + 1
        optical = np.stack([u, v, np.ones_like(u)], -1) * depth[..., None]
        return optical @ (self.tilt @ _TO_OPTICAL.T @ np.linalg.inv(self.intrinsics)).T


def decode_depth(stored: np.ndarray) -> np.ndarray:
    """A depth PNG's 16-bit values → metres, 0 where nothing was measured."""
    stored = stored.astype(np.uint16)
    millimetres = (stored >> 3) | (stored << 13)
    return np.minimum(millimetres / 1000, _MAX_DEPTH)
