"""Training batches and test inputs for the indoor detectors."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dw2d3d.data.dataset import Record
from dw2d3d.data.formats.sunrgbd import read_cloud
from dw2d3d.data.io.cloud_store import CloudStore
from dw2d3d.data.pipelines.camera import read_pixels
from dw2d3d.data.pipelines.order import Shuffled, seed_for
from dw2d3d.data.transforms.origin import about, projection_about, room_origin
from dw2d3d.data.transforms.scene_augmentation import (
    draw_moves,
    move_boxes,
    move_points,
    move_projection,
)
from dw2d3d.ops.point_sampling import sample_points
from dw2d3d.structures import Cameras
from dw2d3d.structures.batches import round_up
from dw2d3d.structures.rooms import Rooms

if TYPE_CHECKING:
    from detectron2.config import CfgNode

_STORED_POINTS = 50_000


class RoomInputs:
    """Each record as a model's input at test time. With `colours`, an image in that format."""

    def __init__(self, records: list[Record], colours: str | None) -> None:
        self.records, self.colours = records, colours

    def __getitem__(self, index: int) -> Record:
        record = self.records[index]
        cloud = read_cloud(record)
        origin = room_origin(cloud)
        view = _view({**record, "origin": origin}, self.colours) if self.colours else {}
        points = torch.tensor(about(cloud, origin), dtype=torch.float32)
        return {"image_id": record["image_id"], "points": points, "origin": origin, **view}


class RoomBatches:
    """Maps a range of positions in the run's endless sequence of frames to their `Rooms`."""

    def __init__(self, cfg: CfgNode, records: list[Record], colours: str | None) -> None:
        self.records = records = list(map(_about_its_objects, records))
        self.colours = colours
        self.seed, self.settings = cfg.SEED, cfg.INPUT.LIDAR
        self.count = cfg.MODEL.POINTNET.POINTS
        # Every batch has the shape of the largest frame, so that one compiled step serves all.
        self.box_capacity = round_up(max(len(record["boxes"]) for record in records), 8)
        self.image_size = [max(r.get(side, 0) for r in records) for side in ("height", "width")]
        self.ids = {name: number for number, name in enumerate(cfg.DATASETS.CLASSES)}
        self.frames = Shuffled(np.arange(len(records)), seed_for(self.seed, "frames"))
        self.most = max(self.count, _STORED_POINTS)
        version = "rooms", self.most, [record["origin"].tolist() for record in records]
        self.store = CloudStore(records, self._to_store, 3, version)

    def __getitem__(self, positions: range) -> Rooms:
        frames = self.frames.take(positions.start, len(positions)).tolist()
        records = [self.records[frame] for frame in frames]
        moves = draw_moves(self.settings, self.seed, positions)
        moves[:, 1] += math.pi * (moves[:, 0] < 0)  # y is forward here, so x is what is mirrored
        clouds = [
            sample_points(
                torch.tensor(self.store[frame]), self.count, seed_for(self.seed, "points", at)
            )
            for frame, at in zip(frames, positions)
        ]
        points, (boxes, labels) = move_points(torch.stack(clouds), moves), self._objects(records)
        rooms = Rooms(points, move_boxes(boxes, moves), labels)
        if not self.colours:
            return rooms
        views = [_view(record, self.colours) for record in records]
        for view, move in zip(views, moves):
            view["projection"] = move_projection(view["projection"], move)
        return rooms._replace(
            cameras=Cameras.stack(views, self.image_size), frames=torch.tensor(frames)
        )

    def _objects(self, records: list[Record]) -> tuple[Tensor, Tensor]:
        """(B, M, 7) boxes and (B, M) labels, which are −1 for padding and other classes."""
        shape = len(records), self.box_capacity
        boxes, labels = torch.zeros(*shape, 7), torch.full(shape, -1)
        for row, record in enumerate(records):
            own = [self.ids.get(name, -1) for name in record["names"]]
            boxes[row, : len(own)] = torch.tensor(record["boxes"])
            labels[row, : len(own)] = torch.tensor(own)
        return boxes, labels

    def _to_store(self, record: Record) -> list[np.ndarray]:
        points = read_cloud(record)
        origin = record["origin"] if len(record["boxes"]) else room_origin(points)
        cloud = torch.tensor(about(points, origin), dtype=torch.float32)
        return [sample_points(cloud, min(len(cloud), self.most), seed=0).numpy()]


def _about_its_objects(record: Record) -> Record:
    """Any place in the room will do for training, and this one needs no cloud to be read."""
    origin = room_origin(record["boxes"])
    return {**record, "origin": origin, "boxes": about(record["boxes"], origin)}


def _view(record: Record, colours: str) -> Record:
    image = torch.from_numpy(read_pixels(record, colours).copy()).permute(2, 0, 1)
    projection = projection_about(record["projection"], record["origin"])
    return {"image": image, "projection": torch.from_numpy(projection)}
