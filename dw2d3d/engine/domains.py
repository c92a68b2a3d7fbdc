"""All that differs between training in 2D and in 3D."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Union

from detectron2.config import CfgNode
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils.events import EventStorage
from torch import Tensor

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import Dataset, Record
from dw2d3d.data.pipelines.camera import CameraBatches, CameraDraws, CameraInputs
from dw2d3d.data.pipelines.depth import RoomBatches, RoomInputs
from dw2d3d.data.pipelines.images import ImageBatches, ImageInputs, PaddedImageBatches
from dw2d3d.data.pipelines.lidar import SceneBatches
from dw2d3d.data.pipelines.scan_inputs import ScanInputs
from dw2d3d.data.transforms.augment import augment
from dw2d3d.data.transforms.object_noise import has_object_noise
from dw2d3d.errors import UserError
from dw2d3d.evaluation.coco import CocoEvaluator
from dw2d3d.evaluation.indoor import IndoorEvaluator
from dw2d3d.evaluation.voc import VocEvaluator
from dw2d3d.modeling.build import detector_class
from dw2d3d.modeling.detector_3d import Detector3D
from dw2d3d.modeling.image.padded import padded_losses, takes_padded_batches
from dw2d3d.structures import Scenes
from dw2d3d.structures.cameras import PAD_MULTIPLE
from dw2d3d.structures.classes import per_class
from dw2d3d.structures.images import ImageBatch
from dw2d3d.structures.rooms import Rooms

Logged = Mapping[str, Union[Tensor, float]]


class Images:
    test_batch_size = 1  # padding to a neighbour's size would change an image's detections

    def __init__(self, cfg: CfgNode) -> None:
        self.cfg = cfg

    def load(self, name: str) -> Dataset:
        return load_dataset(name)

    def training_batches(self, records: list[Record], model: Any = None) -> ImageBatches:
        """Padded ones if the model takes them, and otherwise Detectron2's lists of dicts."""
        if self.pads_batches(model):
            return PaddedImageBatches(self.cfg, records, self.image_multiple(model))
        return ImageBatches(self.cfg, records)

    def pads_batches(self, model: Any) -> bool:
        return takes_padded_batches(model)

    def image_multiple(self, model: Any) -> int:
        """What the sides of a batch's images are a multiple of; 0 if they never change."""
        return max(model.backbone.size_divisibility, 1)

    def prepare(self, model: Any, batch: Any) -> Any:
        """The loader's batch, still on the host, with all that `losses` needs."""
        return batch

    def test_inputs(self, records: list[Record]) -> ImageInputs:
        return ImageInputs(self.cfg, records)

    def evaluator(self, dataset: Dataset, folder: Path) -> DatasetEvaluator:
        classes, sigmas = self.cfg.DATASETS.CLASSES, self.cfg.TEST.KEYPOINT_OKS_SIGMAS
        if dataset.form == "voc":
            return VocEvaluator(dataset.records, classes, folder)
        return CocoEvaluator(dataset.records, classes, dataset.class_ids, folder, sigmas)

    @staticmethod
    def losses(model: Any, batch: ImageBatch | list[Record]) -> tuple[dict[str, Tensor], Logged]:
        if isinstance(batch, ImageBatch):
            return padded_losses(model, batch)
        with _Collector() as collector:
            return model(batch), collector.scalars


class _Scans:
    """What the 3D domains share. `Images` says what each method is for."""

    test_batch_size = 4

    def __init__(self, cfg: CfgNode, detector: type[Detector3D]) -> None:
        self.cfg, self.sensors = cfg, detector.sensors

    def pads_batches(self, model: Any) -> bool:
        return True

    def image_multiple(self, model: Any) -> int:
        return 0

    def prepare(self, model: Any, batch: Any) -> Any:
        return model.prepare(batch)


class PointClouds(_Scans):
    def load(self, name: str) -> Dataset:
        return load_dataset(name, self.sensors, self.cfg.INPUT.LIDAR.COLUMNS)

    def training_batches(self, records: list[Record], model: Any = None) -> Any:
        return SceneBatches(self.cfg, records)

    def test_inputs(self, records: list[Record]) -> ScanInputs:
        return ScanInputs(self.cfg, records)

    def evaluator(self, dataset: Dataset, folder: Path) -> DatasetEvaluator:
        classes = self.cfg.DATASETS.CLASSES
        if dataset.form == "lidar":
            thresholds = self.cfg.TEST.IOU_THRESHOLDS
            return IndoorEvaluator(dataset.records, classes, folder, thresholds, saves_all=True)
        from dw2d3d.evaluation.kitti_evaluator import KittiEvaluator  # Numba is slow to import

        return KittiEvaluator(dataset.records, classes, folder)

    def losses(self, model: Any, batch: Any) -> tuple[dict[str, Tensor], Logged]:
        scenes, counts = self.scenes(batch)
        losses, statistics = model.losses(scenes)
        return losses, {**statistics, **counts}

    def scenes(self, batch: Any) -> tuple[Scenes, dict[str, Tensor]]:
        return augment(batch)


class CameraScenes(PointClouds):
    """3D scenes with an image, and with points if the detector reads them."""

    test_batch_size = Images.test_batch_size

    def training_batches(self, records: list[Record], model: Any = None) -> CameraBatches:
        _refuse_changing_objects(self.cfg, "a detector whose image would not show the change")
        return CameraBatches(self.cfg, records)

    def image_multiple(self, model: Any) -> int:
        return PAD_MULTIPLE

    def test_inputs(self, records: list[Record]) -> CameraInputs:
        return CameraInputs(self.cfg, records)

    def scenes(self, batch: CameraDraws) -> tuple[Scenes, dict[str, Tensor]]:
        return Scenes(*augment(batch.draws)[0][:4], batch.cameras), {}


class Indoors(_Scans):
    """The points of a depth camera, and its image if the detector reads that."""

    def __init__(self, cfg: CfgNode, detector: type[Detector3D]) -> None:
        super().__init__(cfg, detector)
        self.colours = cfg.INPUT.FORMAT if "camera" in self.sensors else None

    def load(self, name: str) -> Dataset:
        return load_dataset(name, self.sensors)

    def training_batches(self, records: list[Record], model: Any = None) -> RoomBatches:
        _refuse_changing_objects(self.cfg, "an indoor detector")
        return RoomBatches(self.cfg, records, self.colours)

    def test_inputs(self, records: list[Record]) -> RoomInputs:
        return RoomInputs(records, self.colours)

    def evaluator(self, dataset: Dataset, folder: Path) -> DatasetEvaluator:
        return IndoorEvaluator(dataset.records, self.cfg.DATASETS.CLASSES, folder)

    @staticmethod
    def losses(model: Any, batch: Rooms) -> tuple[dict[str, Tensor], Logged]:
        return model.losses(batch)


Domain = Union[Images, PointClouds, Indoors]


def domain_of(cfg: CfgNode) -> Domain:
    detector = detector_class(cfg)
    if not issubclass(detector, Detector3D):
        return Images(cfg)
    if "depth" in detector.sensors:
        return Indoors(cfg, detector)
    return (CameraScenes if "camera" in detector.sensors else PointClouds)(cfg, detector)


def _refuse_changing_objects(cfg: CfgNode, detector: str) -> None:
    key = "INPUT.LIDAR.PASTE_COUNT"
    counts = per_class(cfg.INPUT.LIDAR.PASTE_COUNT, cfg.DATASETS.CLASSES, key)
    if has_object_noise(cfg.INPUT.LIDAR) or any(counts):
        raise UserError(f"{key}, OBJECT_SHIFT_STD and OBJECT_MAX_TURN must be 0 for {detector}")


class _Collector(EventStorage):
    """Takes what a Detectron2 model logs, without waiting for the device to give its value."""

    def __init__(self) -> None:
        super().__init__()
        self.scalars: dict[str, Tensor | float] = {}

    def put_scalar(self, name: str, value: Tensor | float, *args: Any, **kwargs: Any) -> None:
        self.scalars[self._current_prefix + name] = value
