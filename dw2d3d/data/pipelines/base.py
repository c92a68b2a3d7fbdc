"""What every pipeline does."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from detectron2.config import CfgNode
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import Dataset
from dw2d3d.structures import Cameras, Frame, Scenes, Sensors
from dw2d3d.structures.batches import to_device

Input = dict[str, Any]  # one frame as Detectron2 hands it to a model


class Pipeline:
    """Turns frames into the batches that a family of detectors takes.

    Attributes:
        image_multiple: what the sides of a batch's images are padded to a multiple of; 0 if they
            never change, or it has none.
    """

    sensors: ClassVar[Sensors]
    image_multiple = 0
    test_batch_size = 4

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def load(self, name: str) -> Dataset:
        return load_dataset(name, self.sensors, self.cfg.INPUT.LIDAR.COLUMNS)

    def training_batches(self, frames: list[Frame]) -> Any:
        """Maps a range of positions in the run's endless sequence of frames to their batch."""
        raise NotImplementedError

    @staticmethod
    def augment(batch: Any, /) -> tuple[Any, dict[str, Tensor]]:
        """Finish a training batch's augmentation on the device. Also return statistics to log."""
        return batch, {}

    def test_input(self, frame: Frame) -> Input:
        raise NotImplementedError

    @classmethod
    def collate(cls, inputs: Sequence[Input], device: torch.device) -> Any:
        """Join test inputs into one batch with no ground truth."""
        clouds = [x["points"] if cls.sensors.has_points else torch.zeros(0, 4) for x in inputs]
        # NaN is out of every range, so it pads. The extra cloud gives empty scans a row.
        clouds.append(clouds[0].new_zeros(1, clouds[0].shape[1]))
        points = pad_sequence(clouds, batch_first=True, padding_value=torch.nan)[:-1].to(device)
        cameras = Cameras.stack(inputs) if Sensors.CAMERA in cls.sensors else None
        cameras = to_device(cameras, device)
        boxes = points.new_zeros(len(inputs), 0, 7)
        return Scenes(points, points.isfinite().all(2), boxes, boxes[..., 0].long(), cameras)
