"""Indoor scenes: a depth camera's points, with or without its image."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode

from dw2d3d.data.io.cloud_store import CloudStore
from dw2d3d.data.io.images import read_image
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.order import Shuffled, seed_for
from dw2d3d.data.pipelines.base import Input, Pipeline
from dw2d3d.data.pipelines.lidar import refuse_object_augmentation
from dw2d3d.data.transforms.augment import draw_moves, move_boxes, move_points, move_projection
from dw2d3d.data.transforms.origin import about, indoor_origin, local_projection, with_origin
from dw2d3d.ops.point_sampling import sample_points
from dw2d3d.structures import Cameras, Frame, Scenes, Sensors
from dw2d3d.structures.batches import round_up

_STORED_POINTS = 50_000


class DepthPipeline(Pipeline):
    """Gives `Scenes`, which in training have MODEL.POINTNET.POINTS points each."""

    sensors = Sensors.DEPTH

    def training_batches(self, frames: list[Frame]) -> IndoorBatches:
        refuse_object_augmentation(self.cfg, "an indoor detector")
        return IndoorBatches(self.cfg, frames, Sensors.CAMERA in self.sensors)

    def test_input(self, frame: Frame) -> Input:
        """Return the frame's "points", measured from its "origin", and any view of its camera."""
        cloud = read_scan(frame)
        origin = indoor_origin(cloud)
        has_camera = Sensors.CAMERA in self.sensors
        view = _view(self.cfg, replace(frame, origin=origin)) if has_camera else {}
        points = torch.tensor(about(cloud, origin), dtype=torch.float32)
        return {"image_id": frame.name, "points": points, "origin": origin, **view}


class DepthCameraPipeline(DepthPipeline):
    """Gives indoor `Scenes` with their `cameras`."""

    sensors = Sensors.DEPTH | Sensors.CAMERA


class IndoorBatches:
    """Maps a range of positions in the run's endless sequence of frames to their `Scenes`."""

    def __init__(self, cfg: CfgNode, frames: list[Frame], has_camera: bool) -> None:
        # Any place in the scene will do as its origin, and this one needs no scan to be read.
        self.frames = frames = [with_origin(x, indoor_origin(x.labels.boxes)) for x in frames]
        self.cfg, self.seed, self.has_camera = cfg, cfg.SEED, has_camera
        self.count = cfg.MODEL.POINTNET.POINTS
        # Every batch has the shape of the largest frame, so that one compiled step serves all.
        self.box_capacity = round_up(max(len(frame.labels.boxes) for frame in frames), 8)
        self.image_size = np.max([frame.size for frame in frames], 0).tolist()
        self.order = Shuffled(np.arange(len(frames)), seed_for(self.seed, "frames"))
        self.most = max(self.count, _STORED_POINTS)
        version = "rooms", self.most, [frame.origin.tolist() for frame in frames]
        self.store = CloudStore(frames, self._to_store, 3, version)

    def __getitem__(self, positions: range) -> Scenes:
        numbers = self.order.take(positions.start, len(positions)).tolist()
        frames = [self.frames[number] for number in numbers]
        moves = draw_moves(self.cfg.INPUT.LIDAR, self.seed, positions)
        moves[:, 1] += math.pi * (moves[:, 0] < 0)  # y is forward here, so x is what is mirrored
        clouds = torch.empty(len(frames), self.count, 3)
        boxes = torch.zeros(len(frames), self.box_capacity, 7)
        labels = torch.full(boxes.shape[:2], -1)
        for row, (number, position) in enumerate(zip(numbers, positions)):
            seed, truth = seed_for(self.seed, "points", position), frames[row].labels
            clouds[row] = sample_points(torch.tensor(self.store[number]), self.count, seed)
            own = truth.class_numbers(self.cfg.DATASETS.CLASSES)
            boxes[row, : len(own)] = torch.tensor(truth.boxes)
            labels[row, : len(own)] = torch.tensor(own)
        mask = torch.ones(clouds.shape[:2], dtype=torch.bool)
        scenes = Scenes(move_points(clouds, moves), mask, move_boxes(boxes, moves), labels)
        if not self.has_camera:
            return scenes
        views = [_view(self.cfg, frame) for frame in frames]
        for view, move in zip(views, moves):
            view["projection"] = move_projection(view["projection"], move)
        cameras = Cameras.stack(views, self.image_size)
        return scenes._replace(cameras=cameras, frames=torch.tensor(numbers))

    def _to_store(self, frame: Frame) -> list[np.ndarray]:
        points = read_scan(frame)
        origin = frame.origin if len(frame.labels.boxes) else indoor_origin(points)
        cloud = torch.tensor(about(points, origin), dtype=torch.float32)
        return [sample_points(cloud, min(len(cloud), self.most), seed=0).numpy()]


def _view(cfg: CfgNode, frame: Frame) -> Input:
    image = torch.from_numpy(read_image(frame, cfg.INPUT.FORMAT).copy()).permute(2, 0, 1)
    return {"image": image, "projection": torch.from_numpy(local_projection(frame))}
