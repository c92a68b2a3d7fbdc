"""Training batches and test inputs for the 2D detectors."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, DatasetMapper
from detectron2.data.build import filter_images_with_few_keypoints
from detectron2.data.transforms import AugInput

from dw2d3d.data.dataset import Record
from dw2d3d.data.io.images import check_image, check_images, read_image
from dw2d3d.data.pipelines.order import Shuffled, seed_for
from dw2d3d.errors import UserError, blaming_config
from dw2d3d.structures.batches import round_up
from dw2d3d.structures.images import GroundTruth2D, ImageBatch, pad_images

logger = logging.getLogger(__name__)


class _Mapper(DatasetMapper):
    """Detectron2's augmentation and targets, on the pixels of our reader."""

    def __call__(self, record: Record) -> Record:
        """Changes the record, of which `DatasetFromList` gives a new copy each time."""
        check_image(record, decode=False)
        view = AugInput(read_image(record["file_name"], self.image_format))
        record["height"], record["width"] = view.image.shape[:2]
        transforms = self.augmentations(view)
        record["image"] = torch.from_numpy(view.image.transpose(2, 0, 1).copy())
        if self.is_train:
            self._transform_annotations(record, transforms, view.image.shape[:2])
        record.pop("annotations", None)
        return record


class ImageInputs:
    """Each record as a model's input: read, resized and, for training, augmented."""

    def __init__(self, cfg: CfgNode, records: list[Record], *, training: bool = False) -> None:
        self.records = DatasetFromList(records, copy=False)  # serialised, for workers to share
        with blaming_config("image input"):
            self.mapper = _Mapper(cfg, training)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, index: int) -> Record:
        return self.mapper(self.records[index])


class ImageBatches:
    """Maps a range of positions in the run's endless sequence of samples to those samples."""

    def __init__(self, cfg: CfgNode, records: list[Record]) -> None:
        records = _for_training(cfg, records)
        check_images(records, "the training data", decode=False)
        self.inputs = ImageInputs(cfg, records, training=True)
        self.seed, self.batch_size = cfg.SEED, cfg.SOLVER.IMS_PER_BATCH
        # A batch of only wide or only tall images needs less padding.
        tall = np.array([record["height"] > record["width"] for record in records])
        if (
            not cfg.DATALOADER.ASPECT_RATIO_GROUPING
            or min(tall.sum(), (~tall).sum()) < self.batch_size
        ):
            tall[:] = False
        self.wide = Shuffled(np.flatnonzero(~tall), seed_for(self.seed, "wide"))
        self.tall = Shuffled(np.flatnonzero(tall), seed_for(self.seed, "tall"))

    def __getitem__(self, positions: range) -> Any:
        step, offset = divmod(positions.start, self.batch_size)
        # Tall batches are spread evenly among the wide ones, in proportion to their images.
        before, after = (s * len(self.tall.items) // len(self.inputs) for s in (step, step + 1))
        group, batch = (self.tall, before) if after > before else (self.wide, step - before)
        indices = group.take(batch * self.batch_size + offset, len(positions))
        samples = []
        for position, index in zip(positions, indices.tolist()):
            np.random.seed(seed_for(self.seed, "augment", position))  # Detectron2's generator
            samples.append(self.inputs[index])
        return samples


class PaddedImageBatches(ImageBatches):
    """The same samples as one `ImageBatch`, whose sides are a `multiple`."""

    def __init__(self, cfg: CfgNode, records: list[Record], multiple: int) -> None:
        super().__init__(cfg, records)
        self.multiple = multiple
        self.box_capacity = round_up(max(len(record["annotations"]) for record in records), 8)

    def __getitem__(self, positions: range) -> ImageBatch:
        samples = super().__getitem__(positions)
        images, sizes = pad_images([sample["image"] for sample in samples], self.multiple)
        truth = GroundTruth2D.stack([sample["instances"] for sample in samples], self.box_capacity)
        return ImageBatch(images, sizes, truth)


def number_classes(records: list[Record], classes: Sequence[str]) -> list[Record]:
    """Records with Detectron2's "category_id", less the objects of other classes."""
    ids = {name: number for number, name in enumerate(classes)}
    return [
        {
            **record,
            "annotations": [
                {**annotation, "category_id": ids[annotation["category"]]}
                for annotation in record["annotations"]
                if annotation["category"] in ids
            ],
        }
        for record in records
    ]


def _for_training(cfg: CfgNode, records: list[Record]) -> list[Record]:
    records = number_classes(records, cfg.DATASETS.CLASSES)
    for record in records if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON else []:
        _check_extras(cfg, record)
    if cfg.MODEL.KEYPOINT_ON:
        least = cfg.MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE
        records = filter_images_with_few_keypoints(records, least)
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        count = len(records)
        records = [r for r in records if any(not a.get("iscrowd") for a in r["annotations"])]
        if 0 < len(records) < count:
            logger.info(
                "%d of %d training images have no object of these classes, and are left out. "
                "DATALOADER.FILTER_EMPTY_ANNOTATIONS False would keep them.",
                *(count - len(records), count),
            )
        if not records:
            raise UserError(
                "no training image has an object of these classes; to train on them all the same, "
                "set DATALOADER.FILTER_EMPTY_ANNOTATIONS False"
            )
    return records


def _check_extras(cfg: CfgNode, record: Record) -> None:
    """That every object has the mask and keypoints that the model learns."""
    for annotation in record["annotations"]:
        if annotation.get("iscrowd"):
            continue
        for key, field in (("MASK_ON", "segmentation"), ("KEYPOINT_ON", "keypoints")):
            if cfg.MODEL[key] and field not in annotation:
                raise UserError(f"MODEL.{key}: an object in {record['file_name']} has no {field}")
        polygons_only = cfg.MODEL.MASK_ON and cfg.INPUT.MASK_FORMAT == "polygon"
        if polygons_only and not isinstance(annotation["segmentation"], list):
            raise UserError(f"the masks of {record['file_name']} need INPUT.MASK_FORMAT bitmask")
