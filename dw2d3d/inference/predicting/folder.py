"""Predicting many frames, of which some may be broken."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from dw2d3d.errors import UserError
from dw2d3d.inference.lone_frames import Parts
from dw2d3d.inference.predicting.inputs import Job, list_frames
from dw2d3d.inference.predicting.outputs import FRAMES_IN_A_PAGE, Outputs
from dw2d3d.inference.predictor import Predictor
from dw2d3d.structures import Sensors
from dw2d3d.viz.page import Scene


@dataclass
class Tally:
    frames: int = 0
    detections: int = 0
    failed: int = 0
    uncropped: int = 0  # scans with no calibration, given to a model that knows a camera's view


def predict_into(
    folder: Path,
    predictor: Predictor,
    inputs: Sequence[str],
    given: Parts,
    formats: Collection[str] = (),
    *,
    overwrite: bool = False,
) -> Tally:
    """Write the results of files, folders and data sets. Each fault is printed as it is met."""
    outputs, tally = Outputs(predictor, folder, formats), Tally()
    frames = list_frames(predictor, inputs, given, folder)
    outputs.clear_way(frames, overwrite)
    scenes: list[Scene] = []
    with tqdm(total=len(frames), unit="frame", disable=None, leave=False) as progress:
        # Evaluation's batches, since others can change a score's last digit.
        for batch in _chunks(frames, predictor.pipeline.test_batch_size):
            scenes += _predict_batch(predictor, batch, outputs, tally)
            progress.update(len(batch))
            if len(scenes) >= FRAMES_IN_A_PAGE:
                outputs.write_page(scenes[:FRAMES_IN_A_PAGE])
                del scenes[:FRAMES_IN_A_PAGE]
    if scenes:
        outputs.write_page(scenes)
    return tally


def _predict_batch(
    predictor: Predictor, jobs: Sequence[Job], outputs: Outputs, tally: Tally
) -> list[Scene]:
    read, inputs, scenes = [], [], []
    for job in jobs:
        with _reporting(tally, UserError, OSError):
            frame = predictor.as_seen(job.read(predictor.sensors))
            inputs.append(predictor.pipeline.test_input(frame))
            read.append((job, frame))
    knows_one_view = Sensors.LIDAR in predictor.sensors and not predictor.cfg.INPUT.LIDAR.ALL_ROUND
    for (job, frame), found in zip(read, predictor.detect(inputs) if inputs else []):
        with _reporting(tally, UserError):  # a disk that takes no more ends the run
            scenes.append(outputs.write(job, frame, found))
            tally.frames += 1
            tally.detections += len(found.names)
            tally.uncropped += knows_one_view and frame.calibration is None
    return [scene for scene in scenes if scene]


@contextmanager
def _reporting(tally: Tally, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        tqdm.write(f"error: {error}", file=sys.stderr)
        tally.failed += 1


def _chunks(frames: Sequence[Job], size: int) -> Iterator[Sequence[Job]]:
    return (frames[start : start + size] for start in range(0, len(frames), size))
