"""Scans as a trained LiDAR detector takes them."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.kitti import read_scan
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.data.transforms.origin import about, origin_of

if TYPE_CHECKING:
    from detectron2.config import CfgNode


class ScanInputs:
    """Each record as a model's input at test time: "points" about an "origin"."""

    def __init__(self, cfg: CfgNode, records: list[Record]) -> None:
        self.cfg, self.records = cfg, records

    def __getitem__(self, index: int) -> Record:
        record = self.records[index]
        if "scan_file" not in record and "points" not in record:
            return {"image_id": record["image_id"], "origin": np.array(self.cfg.INPUT.LIDAR.ORIGIN)}
        scan = read_scan(record)
        origin = origin_of(scan, self.cfg)
        points = IntensityScale.of(self.cfg).apply(about(scan, origin))
        if self.cfg.INPUT.LIDAR.ALL_ROUND:
            # A full voxel keeps its first points. Training shuffles them; a dense file is sorted.
            points = points[np.random.default_rng(0).permutation(len(points))]
        return {"image_id": record["image_id"], "points": torch.tensor(points), "origin": origin}
