"""Detecting objects with a trained checkpoint."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.data import transforms
from detectron2.data.detection_utils import build_augmentation
from PIL import Image

from dw2d3d.data.dataset import Record
from dw2d3d.data.pipelines.camera import read_pixels
from dw2d3d.engine import logs  # noqa: F401  (silences Detectron2's advice)
from dw2d3d.engine.domains import domain_of
from dw2d3d.engine.scan_checks import notes_on
from dw2d3d.errors import UserError
from dw2d3d.inference.finding import Finder
from dw2d3d.inference.lone_frames import Parts, make_record
from dw2d3d.inference.trained import load_trained
from dw2d3d.structures.boxes3d import in_input_frame
from dw2d3d.viz.frames import Found, with_points

logger = logging.getLogger(__name__)

CONFIDENT = 0.3  # the score from which a detection is drawn


class Predictor:
    """Any of the detectors, from a checkpoint or a run's folder. Call it with one frame.

    Args:
        overrides: config keys to set, such as {"MODEL.DEVICE": "cpu"}.
        score: the least score of a detection. By default, they are those that evaluation scores.

    Attributes:
        sensors: what a 3D detector reads, of "lidar", "depth" and "camera"; empty for a 2D one.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        overrides: Mapping[str, Any] | None = None,
        *,
        score: float | None = None,
    ) -> None:
        if score is not None and not 0 <= score <= 1:
            raise UserError(f"the score must be from 0 to 1, not {score}")
        words = [word for pair in (overrides or {}).items() for word in map(str, pair)]
        self.cfg, self.model = load_trained(checkpoint, words, score)
        self.classes, self.score = list(self.cfg.DATASETS.CLASSES), score
        self.sensors: tuple[str, ...] = getattr(self.model, "sensors", ())
        self.domain = domain_of(self.cfg)
        self.finder = Finder(self.sensors, self.cfg.INPUT.LIDAR.COLUMNS)
        self._noted: set[str] = set()

    def __call__(self, source: Any, *, image: Any = None, calibration: Any = None) -> Found:
        """The frame's `boxes`, class `names` and `scores`, best first.

        Args:
            source: a scan's or an image's file, (N, 3 or more) points, or an image in memory.
            image: the one that goes with a scan: a file, a Pillow image, or (H, W, 3) uint8 RGB.
            calibration: a file in KITTI's or SUN RGB-D's format, a `Calibration`, or the (3, 4)
                projection of points to pixels.
        """
        source, given = _plain(source), Parts(None, _plain(image), _plain(calibration))
        if isinstance(source, Path):
            if source.is_dir():
                raise UserError(f"{source} is a folder: call the predictor with each of its files")
            parts = self.finder.parts_of(source, given)
        elif isinstance(source, Image.Image) or source.ndim == 3 or not self.finder.reads_scans:
            parts = given._replace(image=source)
        else:
            parts = given._replace(scan=source)
        record = self.as_seen(make_record("the input", parts, self.sensors))
        return self.detect([self.input_of(record)])[0]

    def as_seen(self, record: Record) -> Record:
        """With its points, cut to the camera's view only if the model learnt no other."""
        return with_points({**record, "all_round": self.cfg.INPUT.LIDAR.ALL_ROUND}, self.cfg)

    def input_of(self, record: Record) -> Record:
        """What the model takes, as in evaluation."""
        if "lidar" in self.sensors:
            self._check_scan(record)
        if self.sensors:
            return self.domain.test_inputs([record])[0]
        image = transforms.AugInput(read_pixels(record, self.cfg.INPUT.FORMAT))
        height, width = image.image.shape[:2]
        image.apply_augmentations(build_augmentation(self.cfg, is_train=False))
        pixels = torch.from_numpy(image.image.transpose(2, 0, 1).copy())
        return {"image": pixels, "height": height, "width": width}

    def _check_scan(self, record: Record) -> None:
        """Each kind of note is given once."""
        source = record.get("scan_file", "the points")
        notes = notes_on(self.cfg, [record["points"]], source)
        for kind in sorted(notes.keys() - self._noted):
            logger.warning("note: %s: %s", source, notes[kind])
        self._noted |= notes.keys()

    @torch.no_grad()
    def detect(self, inputs: Sequence[Record]) -> list[Found]:
        outputs = zip(self.model(inputs), inputs)
        found = (in_input_frame(output["instances"], given) for output, given in outputs)
        frames = [Found.of(each, self.classes).at_least(self.score or 0) for each in found]
        key, most = "TEST.DETECTIONS_PER_IMAGE", self.cfg.TEST.DETECTIONS_PER_IMAGE
        is_full = any((frame.scores >= CONFIDENT).sum() >= most for frame in frames)
        if is_full and key not in (*self.cfg.DATASETS.KEEP, *self._noted):
            logger.warning("note: a frame may hold more objects than %s %d. Raise it.", key, most)
            self._noted.add(key)
        return frames


def _plain(value: Any) -> Any:
    """Text as a path, and tensors and lists as arrays."""
    if isinstance(value, (str, os.PathLike)):
        return Path(value).expanduser()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy()
    return np.asarray(value) if isinstance(value, (list, tuple)) else value
