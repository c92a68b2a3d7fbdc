"""The most that any reader takes. Each limit is far above real data, and bounds the memory used."""

from __future__ import annotations

from typing import NamedTuple

from dw2d3d.errors import UserError


class Limit(NamedTuple):
    most: int
    unit: str

    def check(self, count: int, source: object) -> None:
        if count > self.most:
            raise UserError(
                f"{source}: {count:,} {self.unit} are more than the limit of {self.most:,}"
            )


POINTS = Limit(10_000_000, "points")  # in a scan; KITTI's have 0.12 million
POINT_FIELDS = Limit(10_000, "numbers to a point")  # in a .pcd, whose descriptors have hundreds
BOXES_3D = Limit(2_000, "boxes")  # in a frame
BOXES_2D = Limit(20_000, "boxes")  # in an image
PIXELS = Limit(100_000_000, "pixels")
TEXT_BYTES = Limit(16_000_000, "bytes")  # in a label, calibration, plane or split file
