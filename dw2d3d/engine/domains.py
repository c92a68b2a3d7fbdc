"""All that differs between training on images and on point clouds."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Union

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils.events import EventStorage
from torch import Tensor

from dw2d3d.data.augment import Draws, augment
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import Dataset, Record
from dw2d3d.data.image_batches import ImageBatches, ImageInputs
from dw2d3d.data.scene_batches import ScanInputs, SceneBatches
from dw2d3d.evaluation.coco import CocoEvaluator
from dw2d3d.modeling.build import takes_lidar

Scalars = dict[str, Union[Tensor, float]]


class Images:
    fixed_shapes = False
    test_batch_size = 1  # padding to a neighbour's size would change an image's detections

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def load(self, name: str) -> Dataset:
        return load_dataset(name, lidar=False)

    def training_batches(self, records: list[Record]) -> ImageBatches:
        return ImageBatches(self.cfg, records)

    def test_inputs(self, records: list[Record]) -> ImageInputs:
        return ImageInputs(self.cfg, records)

    def evaluator(self, dataset: Dataset, folder: Path) -> DatasetEvaluator:
        classes, sigmas = self.cfg.DATASETS.CLASSES, self.cfg.TEST.KEYPOINT_OKS_SIGMAS
        return CocoEvaluator(dataset.records, classes, dataset.class_ids, folder, sigmas)

    @staticmethod
    def losses(model: Any, batch: list[Record]) -> tuple[dict[str, Tensor], Scalars]:
        with _Collector() as collector:
            return model(batch), collector.scalars


class PointClouds:
    fixed_shapes = True
    test_batch_size = 4

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def load(self, name: str) -> Dataset:
        return load_dataset(name, lidar=True)

    def training_batches(self, records: list[Record]) -> SceneBatches:
        return SceneBatches(self.cfg, records)

    def test_inputs(self, records: list[Record]) -> ScanInputs:
        return ScanInputs(records)

    def evaluator(self, dataset: Dataset, folder: Path) -> DatasetEvaluator:
        from dw2d3d.evaluation.kitti_evaluator import KittiEvaluator  # Numba is slow to import

        return KittiEvaluator(dataset.records, self.cfg.DATASETS.CLASSES, folder)

    @staticmethod
    def losses(model: Any, draws: Draws) -> tuple[dict[str, Tensor], Scalars]:
        scenes, counts = augment(draws)
        losses, statistics = model.losses(scenes)
        return losses, {**statistics, **counts}


Domain = Union[Images, PointClouds]


def domain_of(cfg: CfgNode) -> Domain:
    return PointClouds(cfg) if takes_lidar(cfg) else Images(cfg)


class _Collector(EventStorage):
    """Takes what a Detectron2 model logs, without waiting for the device to give its value."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars: Scalars = {}

    def put_scalar(self, name: str, value: Tensor | float, *args: Any, **kwargs: Any) -> None:
        self.scalars[self._current_prefix + name] = value
