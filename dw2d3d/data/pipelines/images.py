"""Images with 2D boxes."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import DatasetFromList, DatasetMapper
from detectron2.data.transforms import AugInput

from dw2d3d.data.io.images import check_image, check_images, read_image
from dw2d3d.data.order import Shuffled, seed_for
from dw2d3d.data.pipelines.base import Input, Pipeline
from dw2d3d.errors import UserError, blaming_config
from dw2d3d.structures.batches import round_up, to_device
from dw2d3d.structures.frame import Annotation, Frame, Sensors
from dw2d3d.structures.images import PAD_MULTIPLE, GroundTruth2D, ImageBatch, pad_images

logger = logging.getLogger(__name__)


class ImagePipeline(Pipeline):
    """Gives an `ImageBatch`, with Detectron2's augmentation.

    With an `image_multiple` of 0, a training batch is Detectron2's list of dicts instead.
    """

    sensors = Sensors.IMAGE
    image_multiple = PAD_MULTIPLE
    test_batch_size = 1  # padding to a neighbour's size would change an image's detections

    @cached_property
    def test_mapper(self) -> _Mapper:
        with blaming_config("image input"):
            return _Mapper(self.cfg, False)

    def training_batches(self, frames: list[Frame]) -> ImageBatches:
        return ImageBatches(self.cfg, frames, self.image_multiple)

    def test_input(self, frame: Frame) -> Input:
        return self.test_mapper(frame)

    @classmethod
    def collate(cls, inputs: Sequence[Input], device: torch.device) -> ImageBatch:
        images, sizes = pad_images([each["image"] for each in inputs], cls.image_multiple)
        boxes = torch.zeros(len(inputs), 0, 4)
        truth = GroundTruth2D(boxes, boxes[..., 0].long())
        return to_device(ImageBatch(images, sizes, truth), device)


class _Mapper(DatasetMapper):
    """Detectron2's augmentation and targets, on the pixels of our reader."""

    def __call__(self, frame: Frame, annotations: Sequence[Annotation] = ()) -> Input:
        """Make a model's input. The annotations need a "category_id", and change in place."""
        view = AugInput(read_image(frame, self.image_format))
        if frame.image and view.image.shape[:2] != frame.size:
            check_image(frame.image, frame.size)  # which says why
        sample = {**frame.extras, "image_id": frame.name, "file_name": frame.file}
        sample["height"], sample["width"] = frame.size
        transforms = self.augmentations(view)
        sample["image"] = torch.from_numpy(view.image.transpose(2, 0, 1).copy())
        if self.is_train:
            sample["annotations"] = annotations
            self._transform_annotations(sample, transforms, view.image.shape[:2])
        return sample


class ImageBatches:
    """Maps a range of positions in the run's endless sequence of images to their batch."""

    def __init__(self, cfg: CfgNode, frames: list[Frame], multiple: int) -> None:
        samples = _for_training(cfg, frames)
        check_images([frame for frame, _ in samples], "the training data", decode=False)
        # Serialised, so that workers share them, and each use gets its own copy.
        self.samples, self.multiple = DatasetFromList(samples, copy=False), multiple
        with blaming_config("image input"):
            self.mapper = _Mapper(cfg, True)
        self.box_capacity = round_up(max(len(objects) for _, objects in samples), 8)
        self.seed, self.batch_size = cfg.SEED, cfg.SOLVER.IMS_PER_BATCH
        # A batch of only wide or only tall images needs less padding.
        tall = np.array([frame.size[0] > frame.size[1] for frame, _ in samples])
        fills_both = min(tall.sum(), (~tall).sum()) >= self.batch_size
        tall &= cfg.DATALOADER.ASPECT_RATIO_GROUPING and fills_both
        self.wide = Shuffled(np.flatnonzero(~tall), seed_for(self.seed, "wide"))
        self.tall = Shuffled(np.flatnonzero(tall), seed_for(self.seed, "tall"))

    def __getitem__(self, positions: range) -> Any:
        step, offset = divmod(positions.start, self.batch_size)
        # Tall batches are spread evenly among the wide ones, in proportion to their images.
        before, after = (s * len(self.tall.items) // len(self.samples) for s in (step, step + 1))
        group, batch = (self.tall, before) if after > before else (self.wide, step - before)
        indices = group.take(batch * self.batch_size + offset, len(positions))
        samples = []
        for position, index in zip(positions, indices.tolist()):
            np.random.seed(seed_for(self.seed, "augment", position))  # Detectron2's generator
            samples.append(self.mapper(*self.samples[index]))
        if not self.multiple:
            return samples
        images, sizes = pad_images([sample["image"] for sample in samples], self.multiple)
        truth = GroundTruth2D.stack([sample["instances"] for sample in samples], self.box_capacity)
        return ImageBatch(images, sizes, truth)


def _for_training(cfg: CfgNode, frames: list[Frame]) -> list[tuple[Frame, list[Annotation]]]:
    """Each frame that is trained on, and its objects of the run's classes with their numbers."""
    ids, samples = {name: number for number, name in enumerate(cfg.DATASETS.CLASSES)}, []
    least = cfg.MODEL.ROI_KEYPOINT_HEAD.MIN_KEYPOINTS_PER_IMAGE * cfg.MODEL.KEYPOINT_ON
    for frame in frames:
        own = (each for each in frame.labels.as_annotations() if each["category"] in ids)
        objects = [{**each, "category_id": ids[each["category"]]} for each in own]
        _check_extras(cfg, frame, objects)
        if sum(seen > 0 for x in objects for seen in x.get("keypoints", ())[2::3]) >= least:
            samples.append((replace(frame, labels=frame.labels.of_classes(())), objects))
    if (count := len(samples)) < len(frames):
        logger.info("%d training images have too few keypoints", len(frames) - count)
    if cfg.DATALOADER.FILTER_EMPTY_ANNOTATIONS:
        samples = [(x, own) for x, own in samples if any(not a.get("iscrowd") for a in own)]
        if 0 < len(samples) < count:
            logger.info(
                "%d of %d training images have no object of these classes, and are left out. "
                "DATALOADER.FILTER_EMPTY_ANNOTATIONS False would keep them.",
                *(count - len(samples), count),
            )
        if not samples:
            raise UserError(
                "no training image has an object of these classes; to train on them all the same, "
                "set DATALOADER.FILTER_EMPTY_ANNOTATIONS False"
            )
    return samples


def _check_extras(cfg: CfgNode, frame: Frame, objects: list[Annotation]) -> None:
    """Check that every object has the mask and keypoints that the model learns."""
    for annotation in objects if cfg.MODEL.MASK_ON or cfg.MODEL.KEYPOINT_ON else ():
        if annotation.get("iscrowd"):
            continue
        for key, field in (("MASK_ON", "segmentation"), ("KEYPOINT_ON", "keypoints")):
            if cfg.MODEL[key] and field not in annotation:
                raise UserError(f"MODEL.{key}: an object in {frame.file} has no {field}")
        polygons_only = cfg.MODEL.MASK_ON and cfg.INPUT.MASK_FORMAT == "polygon"
        if polygons_only and not isinstance(annotation["segmentation"], list):
            raise UserError(f"the masks of {frame.file} need INPUT.MASK_FORMAT bitmask")
