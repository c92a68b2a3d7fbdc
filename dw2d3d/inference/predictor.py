"""Detecting objects with a trained checkpoint."""

from __future__ import annotations

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dw2d3d.data.io.scans import with_points
from dw2d3d.data.pipelines.base import Input
from dw2d3d.engine import logs  # noqa: F401  (silences Detectron2's advice)
from dw2d3d.errors import UserError
from dw2d3d.inference.finding import Finder
from dw2d3d.inference.lone_frames import Parts, make_frame
from dw2d3d.inference.trained import load_trained
from dw2d3d.modeling.build import spec_of
from dw2d3d.structures import Found, Frame

logger = logging.getLogger(__name__)

CONFIDENT = 0.3  # the score from which a detection is drawn


class Predictor:
    """Any of the detectors, from a checkpoint or a run's folder. Call it with one frame.

    Args:
        overrides: config keys to set, such as {"MODEL.DEVICE": "cpu"}.
        score: the least score of a detection. By default, they are those that evaluation scores.

    Attributes:
        sensors: what the detector reads.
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
        self.resolved, self.model = load_trained(checkpoint, words, score)
        self.cfg, self.spec = self.resolved.cfg, spec_of(self.resolved.cfg)
        self.classes, self.score = list(self.cfg.DATASETS.CLASSES), score
        self.pipeline, self.sensors = self.spec.pipeline(self.cfg), self.spec.pipeline.sensors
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
        elif isinstance(source, Image.Image) or source.ndim == 3 or not self.sensors.has_points:
            parts = given._replace(image=source)
        else:
            parts = given._replace(scan=source)
        frame = self.as_seen(make_frame("the input", parts, self.sensors))
        return self.detect([self.pipeline.test_input(frame)])[0]

    def as_seen(self, frame: Frame) -> Frame:
        """With its points, cut to the camera's view only if the model learnt no other."""
        frame = with_points(replace(frame, all_round=self.cfg.INPUT.LIDAR.ALL_ROUND))
        notes = self.spec.derivation.notes_on(self.cfg, frame)
        for kind in sorted(notes.keys() - self._noted):  # each kind of note is given once
            logger.warning("note: %s: %s", frame.scan or "the points", notes[kind])
        self._noted |= notes.keys()
        return frame

    @torch.no_grad()
    def detect(self, inputs: Sequence[Input]) -> list[Found]:
        found = (
            Found.of(x["instances"], self.classes) for x in self.spec.detect(self.model, inputs)
        )
        frames = [each.at_least(self.score or 0) for each in found]
        key, most = "TEST.DETECTIONS_PER_IMAGE", self.cfg.TEST.DETECTIONS_PER_IMAGE
        is_full = any((frame.scores >= CONFIDENT).sum() >= most for frame in frames)
        if is_full and key not in self._noted and not self.resolved.set_by_user(key):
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
