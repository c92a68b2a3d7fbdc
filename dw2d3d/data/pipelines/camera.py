"""A calibrated camera, with or without a LiDAR, and projections that follow every augmentation."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge

from dw2d3d.data.io.images import read_image
from dw2d3d.data.order import seed_for
from dw2d3d.data.pipelines.base import Input
from dw2d3d.data.pipelines.images import ImagePipeline
from dw2d3d.data.pipelines.lidar import LidarPipeline, SceneBatches, refuse_object_augmentation
from dw2d3d.data.transforms.augment import Draws, move_projection
from dw2d3d.data.transforms.fixed_point_resize import fixed_point_resize
from dw2d3d.data.transforms.origin import local_projection
from dw2d3d.errors import blaming_config
from dw2d3d.structures import Cameras, Frame, Sensors
from dw2d3d.structures.images import PAD_MULTIPLE


class LidarCameraPipeline(LidarPipeline):
    """Gives `Scenes` with their `cameras`."""

    sensors = Sensors.LIDAR | Sensors.CAMERA
    image_multiple, test_batch_size = PAD_MULTIPLE, ImagePipeline.test_batch_size

    def training_batches(self, frames: list[Frame]) -> CameraBatches:
        refuse_object_augmentation(self.cfg, "a detector whose image would not show the change")
        return CameraBatches(self.cfg, frames)

    def test_input(self, frame: Frame) -> Input:
        """Add the frame's "image" and "projection"."""
        given, sizes = super().test_input(frame), self.cfg.INPUT
        resize = ResizeShortestEdge(sizes.MIN_SIZE_TEST, sizes.MAX_SIZE_TEST)
        return {**given, **_view(self.cfg, replace(frame, origin=given["origin"]), resize, False)}


class CameraPipeline(LidarCameraPipeline):
    """Gives `Scenes` with their `cameras`, and no points."""

    sensors = Sensors.CAMERA


class CameraBatches(SceneBatches):
    """Adds each frame's image, at a random size, and mirrored if the scene is."""

    def __init__(self, cfg: CfgNode, frames: list[Frame]) -> None:
        self.cfg = cfg
        with blaming_config("image input"):
            self._resize(cfg.INPUT.MAX_SIZE_TRAIN)
        super().__init__(cfg, frames)

    def __getitem__(self, positions: range) -> Draws:
        draws, views = super().__getitem__(positions), []
        frames = self.order.take(positions.start, len(positions))
        most = self.cfg.INPUT.MAX_SIZE_TRAIN
        least = min(self.cfg.INPUT.MAX_SIZE_TRAIN_FROM or most, most)
        for position, frame, move in zip(positions, frames, draws.moves):
            np.random.seed(seed_for(self.seed, "resize", position))  # Detectron2's generator
            resize = self._resize(np.random.randint(least, most + 1))
            view = _view(self.cfg, self.frames[frame], resize, bool(move[0] < 0))
            view["projection"] = move_projection(view["projection"], move)
            views.append(view)
        return draws._replace(cameras=Cameras.stack(views))

    def _resize(self, max_size: int) -> ResizeShortestEdge:
        sizes, sampling = self.cfg.INPUT.MIN_SIZE_TRAIN, self.cfg.INPUT.MIN_SIZE_TRAIN_SAMPLING
        return ResizeShortestEdge(sizes, max_size, sampling)


def _view(cfg: CfgNode, frame: Frame, resize: ResizeShortestEdge, mirrored: bool) -> Input:
    """Return the (3, H, W) "image", and the float64 (3, 4) "projection" of points onto it."""
    original = read_image(frame, cfg.INPUT.FORMAT)
    transform = resize.get_transform(original)
    far_corner = np.array([original.shape[1::-1]], float)
    width, height = transform.apply_coords(far_corner)[0].round().astype(int)
    if cfg.MODEL.MMDET3D_QUIRKS:
        image = fixed_point_resize(original, height, width)
    else:
        image = transform.apply_image(original)
    to_new = np.diag([width / original.shape[1], height / original.shape[0], 1])
    if mirrored:
        image, to_new[0] = image[:, ::-1], (-to_new[0, 0], 0, width)
    projection = to_new @ local_projection(frame)
    pixels = torch.from_numpy(image.copy()).permute(2, 0, 1)
    return {"image": pixels, "projection": torch.from_numpy(projection)}
