"""What `dw2d3d predict` does: from the inputs that a user names to a folder of results."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from dw2d3d.data.io.files import note_unread
from dw2d3d.data.io.images import open_image
from dw2d3d.errors import UserError
from dw2d3d.inference.finding import distinct_names
from dw2d3d.inference.lone_frames import Parts, make_frame
from dw2d3d.inference.outputs import Outputs
from dw2d3d.inference.predictor import Predictor
from dw2d3d.structures import Frame, Sensors

_DATA_SET = re.compile(r"\w+:.+|[\w-]+")


class Job(NamedTuple):
    """One frame to predict on."""

    name: str  # of its results
    source: Path
    content: Frame | Parts | UserError

    def read(self, sensors: Sensors) -> Frame:
        """Make the frame. Its faults are raised only now, so that they do not stop the others."""
        if isinstance(self.content, UserError):
            raise self.content
        if isinstance(self.content, Frame):
            return self.content
        frame = make_frame(self.name, self.content, sensors)
        if isinstance(file := self.content.image, Path):
            with open_image(file) as image:
                # A phone's JPEG may hold previews and depth maps, as an MPO.
                if image.format != "MPO" and getattr(image, "is_animated", False):
                    note_unread([file], "beyond its first page or frame")
        return frame

    def files(self) -> list[Path]:
        """List the files that the frame is known to be read from."""
        parts = self.content if isinstance(self.content, Parts) else ()
        return [self.source, *(part for part in parts if isinstance(part, Path))]


def _list_jobs(
    predictor: Predictor, inputs: Sequence[str], given: Parts, output: Path
) -> list[Job]:
    """List each frame once, under a name of its own. `given` is what the options add to a file."""
    for part in given:
        if isinstance(part, Path) and not part.exists():
            raise UserError(f"{part} is missing")
    by_file: dict[Path, Job] = {}
    for name in inputs:
        for job in _jobs_of(predictor, name, given, output):
            by_file.setdefault(job.source.absolute(), job)
    if len(by_file) > 1 and isinstance(given.image, Path) and given.image.is_file():
        raise UserError(f"--image is one file, but there are {len(by_file)} frames: give a folder")
    names = distinct_names(list(by_file), [job.name for job in by_file.values()])
    return [job._replace(name=name) for job, name in zip(by_file.values(), names)]


def _jobs_of(predictor: Predictor, name: str, given: Parts, output: Path) -> Iterator[Job]:
    path, finder = Path(name).expanduser(), predictor.finder
    if not path.exists():
        if not _DATA_SET.fullmatch(name):
            raise UserError(f"{name} is missing")
        if any(given):
            raise UserError(f"--calib and --image are for files, and {name} is no file or folder")
        for frame in predictor.pipeline.load(name).frames:
            source, own = Path(frame.file), re.sub(r"^[./\\]+|[/\\]", "_", str(frame.name))
            yield Job(own if predictor.sensors.is_3d else source.stem, source, frame)
        return
    files = finder.files_in(path, output) if path.is_dir() else [path]
    for _, together in groupby(files, lambda file: file.parent):
        neighbours = list(together)
        given = given._replace(columns=finder.columns_of(neighbours))
        for file in neighbours:
            try:
                yield Job(file.stem, file, finder.parts_of(file, given))
            except UserError as error:
                yield Job(file.stem, file, error)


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
    jobs, size = _list_jobs(predictor, inputs, given, folder), predictor.pipeline.test_batch_size
    outputs.clear_way({job.name: job.files() for job in jobs}, overwrite)
    with tqdm(total=len(jobs), unit="frame", disable=None, leave=False) as progress:
        # The batches are those of evaluation, since another size can change a score's last digit.
        for batch in (jobs[start : start + size] for start in range(0, len(jobs), size)):
            _predict_batch(predictor, batch, outputs, tally)
            progress.update(len(batch))
    outputs.write_page()
    return tally


def _predict_batch(predictor: Predictor, jobs: list[Job], outputs: Outputs, tally: Tally) -> None:
    read, inputs = [], []
    for job in jobs:
        with _reporting(tally, UserError, OSError):
            frame = predictor.as_seen(job.read(predictor.sensors))
            inputs.append(predictor.pipeline.test_input(frame))
            read.append((job, frame))
    knows_one_view = Sensors.LIDAR in predictor.sensors and not predictor.cfg.INPUT.LIDAR.ALL_ROUND
    for (job, frame), found in zip(read, predictor.detect(inputs) if inputs else []):
        with _reporting(tally, UserError):  # not OSError: a full disk ends the command
            outputs.write(job.name, job.source, frame, found)
            tally.frames += 1
            tally.detections += len(found.names)
            tally.uncropped += knows_one_view and frame.calibration is None


@contextmanager
def _reporting(tally: Tally, *faults: type[Exception]) -> Iterator[None]:
    try:
        yield
    except faults as error:
        tqdm.write(f"error: {error}", file=sys.stderr)
        tally.failed += 1
