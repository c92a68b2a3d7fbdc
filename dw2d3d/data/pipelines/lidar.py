"""LiDAR scans. For a training batch, the host only draws the random choices and copies points."""

from __future__ import annotations

import logging
import math
from functools import partial

import numpy as np
import torch
from detectron2.config import CfgNode

from dw2d3d.data.formats.kitti import read_plane
from dw2d3d.data.io.cloud_store import CloudStore
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.order import Shuffled, seed_for
from dw2d3d.data.pipelines.base import Input, Pipeline
from dw2d3d.data.transforms.augment import Draws, augment, draw_moves
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.data.transforms.object_noise import draw_noise, has_object_noise
from dw2d3d.data.transforms.origin import about, local_frames, origin_of
from dw2d3d.errors import UserError
from dw2d3d.ops import points_in_boxes
from dw2d3d.structures import Frame, Labels, Sensors
from dw2d3d.structures.batches import round_up
from dw2d3d.structures.classes import per_class
from dw2d3d.structures.kitti_objects import DONT_CARE, LEVELS

logger = logging.getLogger(__name__)

_PASTE_DEVIATIONS = 4  # above the mean number of pasted points


class LidarPipeline(Pipeline):
    """Gives `Scenes`, with ground-truth sampling and the other augmentations of INPUT.LIDAR."""

    sensors = Sensors.LIDAR
    augment = staticmethod(augment)

    def training_batches(self, frames: list[Frame]) -> SceneBatches:
        return SceneBatches(self.cfg, frames)

    def test_input(self, frame: Frame) -> Input:
        """Return the frame's "points", measured from its "origin"."""
        scan = read_scan(frame)
        origin = origin_of(scan, self.cfg)
        points = IntensityScale.of(self.cfg).apply(about(scan, origin))
        if self.cfg.INPUT.LIDAR.ALL_ROUND:
            # A full voxel keeps its first points. Training shuffles them; a dense file is sorted.
            points = points[np.random.default_rng(0).permutation(len(points))]
        return {"image_id": frame.name, "points": torch.tensor(points), "origin": origin}


def refuse_object_augmentation(cfg: CfgNode, detector: str) -> None:
    key = "INPUT.LIDAR.PASTE_COUNT"
    counts = per_class(cfg.INPUT.LIDAR.PASTE_COUNT, cfg.DATASETS.CLASSES, key)
    if has_object_noise(cfg.INPUT.LIDAR) or any(counts):
        raise UserError(f"{key}, OBJECT_SHIFT_STD and OBJECT_MAX_TURN must be 0 for {detector}")


class SceneBatches:
    """Maps a range of positions in the run's endless sequence of frames to their `Draws`.

    Its shapes are fixed when it is built, from the largest frame. Only a rare batch that draws
    unusually many points to paste is larger.
    """

    def __init__(self, cfg: CfgNode, frames: list[Frame]) -> None:
        classes = list(cfg.DATASETS.CLASSES)
        self.seed, self.settings = cfg.SEED, cfg.INPUT.LIDAR
        self.frames = frames = local_frames(cfg, frames)
        self.order = Shuffled(np.arange(len(frames)), seed_for(self.seed, "frames"))
        # All N objects of the training set are numbered, frame by frame.
        truths = [frame.labels for frame in frames]
        self.boxes = np.concatenate([truth.boxes for truth in truths])  # (N, 7)
        self.labels = np.concatenate([truth.class_numbers(classes) for truth in truths])  # (N,)
        objects = [len(truth.names) for truth in truths]
        self.first_object = np.cumsum([0, *objects])
        # The numbers in the store of each frame's scan, and of each object's points.
        self.scans = self.first_object[:-1] + np.arange(len(frames))
        self.clouds = np.arange(len(frames)).repeat(objects) + 1 + np.arange(len(self.labels))
        empty = [np.zeros((0, 4), np.float32)] * (len(self.scans) + len(self.clouds))
        self.store = store_scans(frames, IntensityScale.of(cfg)) if frames[0].has_scan else empty
        self.sizes = np.array([len(self.store[cloud]) for cloud in self.clouds.tolist()], int)

        self.counts = per_class(self.settings.PASTE_COUNT, classes, "INPUT.LIDAR.PASTE_COUNT")
        least = per_class(self.settings.PASTE_MIN_POINTS, classes, "INPUT.LIDAR.PASTE_MIN_POINTS")
        clear = np.concatenate([_is_clear(truth) for truth in truths])
        pools = [
            np.flatnonzero(clear & (self.labels == c) & (self.sizes >= points))
            for c, points in enumerate(least)
        ]
        self.pools = [Shuffled(p, seed_for(self.seed, "paste", c)) for c, p in enumerate(pools)]
        on_plane = self.settings.PASTE_ON_PLANE and any(self.counts)
        self.planes = [read_plane(frame) if on_plane else None for frame in frames]
        if on_plane and all(plane is None for plane in self.planes):
            logger.info("The data has no road planes, so ground-truth sampling keeps each height")

        self.scan_capacity = round_up(max(len(self.store[scan]) for scan in self.scans), 1024)
        self.box_capacity = round_up(max(objects), 8)
        drawn = [(count, self.sizes[pool]) for count, pool in zip(self.counts, pools) if len(pool)]
        mean = sum(count * sizes.mean() for count, sizes in drawn)
        variance = sum(count * sizes.var() for count, sizes in drawn)
        self.paste_capacity = round_up(mean + _PASTE_DEVIATIONS * math.sqrt(variance), 1024)

    def __getitem__(self, positions: range) -> Draws:
        size, most_pasted = len(positions), max(sum(self.counts), 1)
        frames = self.order.take(positions.start, size)
        owns = [np.arange(*self.first_object[frame : frame + 2]) for frame in frames]
        drawn = [self._draw_objects(*each) for each in zip(positions, owns)]
        paste_capacity = max(self.paste_capacity, *(self.sizes[each].sum() for each in drawn))
        points = np.zeros((size, self.scan_capacity + paste_capacity, 4), np.float32)
        scan_sizes = np.zeros(size, np.int64)
        owners = np.full((size, paste_capacity), -1)
        boxes = np.zeros((size, self.box_capacity + most_pasted, 7), np.float32)
        labels = np.full(boxes.shape[:2], -1)
        for row, (frame, own, pasted) in enumerate(zip(frames, owns, drawn)):
            scan = self.store[self.scans[frame]]
            points[row, : len(scan)], scan_sizes[row] = scan, len(scan)
            for start, chosen in ((0, own), (self.box_capacity, pasted)):
                boxes[row, start : start + len(chosen)] = self.boxes[chosen]
                labels[row, start : start + len(chosen)] = self.labels[chosen]
            if len(pasted):
                owner = np.arange(len(pasted)).repeat(self.sizes[pasted])
                owners[row, : len(owner)] = owner
                clouds = [self.store[cloud] for cloud in self.clouds[pasted].tolist()]
                added = np.concatenate(clouds, out=points[row, self.scan_capacity :][: len(owner)])
                if (plane := self.planes[frame]) is not None:
                    _lower_onto(plane, boxes[row, self.box_capacity :][: len(pasted)], added, owner)
        shuffler = np.random.default_rng(seed_for(self.seed, "points", positions.start))
        arrays = (
            points,
            scan_sizes,
            owners,
            *np.split(boxes, [self.box_capacity], 1),
            *np.split(labels, [self.box_capacity], 1),
            draw_moves(self.settings, self.seed, positions).numpy(),
            shuffler.permutation(points.shape[1]),
        )
        noise = draw_noise(self.settings, self.seed, positions, boxes.shape[1])
        tensors = [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
        return Draws._make([*tensors, noise, None])

    def _draw_objects(self, position: int, own: np.ndarray) -> np.ndarray:
        """Ground-truth sampling: draw objects that bring each class in a frame up to its count."""
        own_labels = self.labels[own]
        drawn = [
            pool.take(position * count, min(count - (own_labels == c).sum(), len(pool.items)))
            for c, (pool, count) in enumerate(zip(self.pools, self.counts))
        ]
        return np.concatenate(drawn)


def _lower_onto(
    plane: np.ndarray, boxes: np.ndarray, points: np.ndarray, owner: np.ndarray
) -> None:
    """Move (K, 7) boxes and their (Q, 4) points, in place, by each box's height over the plane."""
    heights = boxes[:, :3] @ plane[:3] - boxes[:, 5] / 2 * plane[2] + plane[3]
    boxes[:, 2] -= heights
    points[:, 2] -= heights[owner]


def _is_clear(truth: Labels) -> np.ndarray:
    """(N,) which objects are seen well enough for ground-truth sampling."""
    if truth.kitti is None:
        return np.ones(len(truth.names), bool)
    return LEVELS["hard"].admits(truth.kitti)[truth.kitti.names != DONT_CARE]


def store_scans(frames: list[Frame], scale: IntensityScale) -> CloudStore:
    """Cache each frame's (N, 4) scan, followed by the points in each of its boxes.

    They are measured from the frame's origin, as its boxes are.
    """
    boxes = [np.r_[frame.labels.boxes.flat, frame.origin].tobytes() for frame in frames]
    return CloudStore(frames, partial(_clouds, scale), 4, ("lidar", scale, boxes))


def _clouds(scale: IntensityScale, frame: Frame) -> list[np.ndarray]:
    scan = scale.apply(about(read_scan(frame), frame.origin))
    clouds = [scan]
    x = scan[:, 0].copy()
    for box in frame.labels.boxes:
        near = scan[np.abs(x - box[0]) <= np.hypot(box[3], box[4]) / 2]
        inside = points_in_boxes(torch.from_numpy(near), torch.from_numpy(box[None]).float())
        clouds.append(near[inside[0].numpy()])
    return clouds
