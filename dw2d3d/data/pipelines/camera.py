"""The images of a 3D batch, with projections that follow every augmentation."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from detectron2.data.detection_utils import convert_PIL_to_numpy
from detectron2.data.transforms import ResizeShortestEdge

from dw2d3d.data.dataset import Record
from dw2d3d.data.io.images import read_image
from dw2d3d.data.pipelines.lidar import SceneBatches
from dw2d3d.data.pipelines.order import seed_for
from dw2d3d.data.pipelines.scan_inputs import ScanInputs
from dw2d3d.data.transforms.augment import Draws
from dw2d3d.data.transforms.fixed_point_resize import fixed_point_resize
from dw2d3d.data.transforms.origin import local_records, projection_about
from dw2d3d.data.transforms.scene_augmentation import move_projection
from dw2d3d.errors import blaming_config
from dw2d3d.structures import Cameras

if TYPE_CHECKING:
    from detectron2.config import CfgNode


class CameraInputs(ScanInputs):
    """Each record as a model's input at test time, with its "image" and "projection"."""

    def __init__(self, cfg: CfgNode, records: list[Record]) -> None:
        super().__init__(cfg, records)
        self.resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)

    def __getitem__(self, index: int) -> Record:
        given = super().__getitem__(index)
        record = {**self.records[index], "origin": given["origin"]}
        return {**given, **_view(self.cfg, record, self.resize, mirrored=False)}


class CameraDraws(NamedTuple):
    draws: Draws
    cameras: Cameras  # which project the points and boxes as `augment` leaves them


class CameraBatches:
    """`SceneBatches`, with each frame's image at a random size, and mirrored if the scene is."""

    def __init__(self, cfg: CfgNode, records: list[Record]) -> None:
        self.cfg, self.settings, self.records = cfg, cfg.INPUT, local_records(cfg, records)
        with blaming_config("image input"):
            self._resize(self.settings.MAX_SIZE_TRAIN)
        self.scenes = SceneBatches(cfg, records)

    def __getitem__(self, positions: range) -> CameraDraws:
        draws, views = self.scenes[positions], []
        frames = self.scenes.frames.take(positions.start, len(positions))
        most = self.settings.MAX_SIZE_TRAIN
        least = min(self.settings.MAX_SIZE_TRAIN_FROM or most, most)
        for position, frame, move in zip(positions, frames, draws.moves):
            np.random.seed(seed_for(self.cfg.SEED, "resize", position))  # Detectron2's generator
            resize = self._resize(np.random.randint(least, most + 1))
            view = _view(self.cfg, self.records[frame], resize, bool(move[0] < 0))
            view["projection"] = move_projection(view["projection"], move)
            views.append(view)
        return CameraDraws(draws, Cameras.stack(views))

    def _resize(self, max_size: int) -> ResizeShortestEdge:
        sizes, sampling = self.settings.MIN_SIZE_TRAIN, self.settings.MIN_SIZE_TRAIN_SAMPLING
        return ResizeShortestEdge(sizes, max_size, sampling)


def read_pixels(record: Record, colours: str) -> np.ndarray:
    """The record's (H, W, 3) image, as "RGB" or "BGR"."""
    if "picture" in record:
        return convert_PIL_to_numpy(record["picture"], colours)
    return read_image(record["file_name"], colours)


def _view(cfg: CfgNode, record: Record, resize: ResizeShortestEdge, mirrored: bool) -> Record:
    """The (3, H, W) "image", and the float64 (3, 4) "projection" of LiDAR points onto it."""
    original = read_pixels(record, cfg.INPUT.FORMAT)
    transform = resize.get_transform(original)
    width, height = (
        transform.apply_coords(np.array([original.shape[1::-1]], float))[0].round().astype(int)
    )
    if cfg.MODEL.MMDET3D_QUIRKS:
        image = fixed_point_resize(original, height, width)
    else:
        image = transform.apply_image(original)
    to_new = np.diag([width / original.shape[1], height / original.shape[0], 1])
    if mirrored:
        image, to_new[0] = image[:, ::-1], (-to_new[0, 0], 0, width)
    projection = to_new @ projection_about(record["calibration"].lidar_to_image, record["origin"])
    pixels = torch.from_numpy(image.copy()).permute(2, 0, 1)
    return {"image": pixels, "projection": torch.from_numpy(projection)}
