"""Detecting objects with a trained checkpoint, which holds all that is needed."""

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
from torch import nn

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.saved_config import saved_config
from dw2d3d.checkpoint.weights import read_checkpoint
from dw2d3d.config.defaults import default_config
from dw2d3d.config.loading import apply_overrides
from dw2d3d.config.values import Source, default_values, get_key, set_key
from dw2d3d.data.io.scans import with_points
from dw2d3d.data.pipelines.base import Input
from dw2d3d.engine import logs  # noqa: F401  (silences Detectron2's advice)
from dw2d3d.engine.folder.files import last_checkpoint
from dw2d3d.engine.resolve import Purpose, Resolved, resolve
from dw2d3d.errors import UserError
from dw2d3d.inference.finding import Finder
from dw2d3d.inference.lone_frames import Parts, make_frame
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.structures import Found, Frame

logger = logging.getLogger(__name__)

CONFIDENT = 0.3  # the score from which a detection is drawn
_TAKEN = ("MODEL.", "INPUT.", "TEST.", "DATASETS.DERIVED", "DATASETS.KEEP")
# The weighting and its IoU only serve training, and may need modules that are not here.
_LEFT = ("MODEL.DEVICE", "MODEL.DW.")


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
        """Return the frame's `boxes`, class `names` and `scores`, best first.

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
        """Load the frame's points, and cut them to the camera's view if training did so."""
        frame = with_points(replace(frame, all_round=self.cfg.INPUT.LIDAR.ALL_ROUND))
        notes = self.spec.derivation.notes_on(self.cfg, frame)
        for kind in sorted(notes.keys() - self._noted):  # each kind of note is given once
            logger.warning("note: %s: %s", frame.scan or "the points", notes[kind])
        self._noted |= notes.keys()
        return frame

    @torch.no_grad()
    def detect(self, inputs: Sequence[Input]) -> list[Found]:
        outputs = self.spec.detect(self.model, inputs)
        frames = [Found.of(x["instances"], self.classes).at_least(self.score or 0) for x in outputs]
        key, most = "TEST.DETECTIONS_PER_IMAGE", self.cfg.TEST.DETECTIONS_PER_IMAGE
        is_full = any((frame.scores >= CONFIDENT).sum() >= most for frame in frames)
        if is_full and key not in self._noted and not self.resolved.set_by_user(key):
            logger.warning("note: a frame may hold more objects than %s %d. Raise it.", key, most)
            self._noted.add(key)
        return frames


def _plain(value: Any) -> Any:
    """Convert text to a path, and a tensor or list to an array."""
    if isinstance(value, (str, os.PathLike)):
        return Path(value).expanduser()
    if isinstance(value, torch.Tensor):
        return value.detach().cpu().numpy()
    return np.asarray(value) if isinstance(value, (list, tuple)) else value


def load_trained(
    source: str | Path, overrides: Sequence[str] = (), score: float | None = None
) -> tuple[Resolved, nn.Module]:
    """Load the config and model of a checkpoint, or of a run folder's last one.

    Args:
        overrides: KEY VALUE pairs, laid over the config that it was trained with.
        score: the model's score threshold is lowered to this, if it is higher.
    """
    source, cfg = _file_of(source), default_config()
    checkpoint, known = read_checkpoint(source), default_values()
    if not (saved := saved_config(checkpoint)):
        raise UserError(
            f"{source} holds weights, but no config and classes. Give a checkpoint that "
            "`dw2d3d train` or `dw2d3d import-checkpoint` wrote."
        )
    for key, value in saved.items():
        # Another version of Detectron2 has other keys.
        if key in known and key.startswith(_TAKEN) and not key.startswith(_LEFT):
            set_key(cfg, key, value, Source.SAVED)
    if cfg.MODEL.META_ARCHITECTURE == "ProposalNetwork":
        raise UserError(f"{source} is a ProposalNetwork, which names no classes")
    apply_overrides(cfg, overrides)
    for key in spec_of(cfg).score_keys if score is not None else ():
        least = max((score or 0) - 1e-6, 0.0)  # the heads keep only what is above their threshold
        set_key(cfg, key, min(get_key(cfg, key), least), Source.OVERRIDE)
    resolved = resolve(cfg, Purpose.TEST, lambda: checkpoint)
    with torch.random.fork_rng(devices=[]):  # the caller's random numbers stay as they are
        model = build_detector(resolved.cfg)
    Checkpointer(model, resolved.cfg).restore(checkpoint, source, whole=True)
    return resolved, model.eval()


def _file_of(source: str | Path) -> str:
    folder = Path(source).expanduser()
    if not folder.is_dir():
        return str(source)
    if not (last := last_checkpoint(folder)):
        raise UserError(f"{folder} holds no run's checkpoint: name the .pth file")
    return str(last)
