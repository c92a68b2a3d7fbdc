"""The frames that files, folders and data set names stand for."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from dw2d3d.data.io.files import note_unread, open_image
from dw2d3d.errors import UserError
from dw2d3d.inference.finding import distinct_names
from dw2d3d.inference.lone_frames import Parts, make_frame
from dw2d3d.inference.predictor import Predictor
from dw2d3d.structures import Frame, Sensors

_DATA_SET = re.compile(r"\w+:.+|[\w-]+")


class Job(NamedTuple):
    """One frame to predict on."""

    name: str  # of its results
    source: Path
    content: Frame | Parts | UserError

    def read(self, sensors: Sensors) -> Frame:
        """Raises what is wrong with this frame, so that the others can go on."""
        if isinstance(self.content, UserError):
            raise self.content
        if isinstance(self.content, Parts):
            frame = make_frame(self.name, self.content, sensors)
            if frame.image:
                _note_later_pages(Path(frame.image))
            return frame
        return self.content

    def files(self) -> list[Path]:
        """Those that it is known to be read from."""
        parts = self.content if isinstance(self.content, Parts) else ()
        return [self.source, *(part for part in parts if isinstance(part, Path))]


def _note_later_pages(path: Path) -> None:
    with open_image(path) as image:
        # A phone's JPEG may hold previews and depth maps, as an MPO.
        if image.format != "MPO" and getattr(image, "is_animated", False):
            note_unread([path], "beyond its first page or frame")


def list_frames(
    predictor: Predictor, inputs: Sequence[str], given: Parts, output: Path
) -> list[Job]:
    """Each frame once, under a name of its own. `given` is what the options add to a file."""
    for part in given:
        if isinstance(part, Path) and not part.exists():
            raise UserError(f"{part} is missing")
    by_file: dict[Path, Job] = {}
    for name in inputs:
        for frame in _frames_of(predictor, name, given, output):
            by_file.setdefault(frame.source.absolute(), frame)
    frames = list(by_file.values())
    if len(frames) > 1 and isinstance(given.image, Path) and given.image.is_file():
        raise UserError(f"--image is one file, but there are {len(frames)} frames: give a folder")
    names = distinct_names(list(by_file), [frame.name for frame in frames])
    return [frame._replace(name=name) for frame, name in zip(frames, names)]


def _frames_of(predictor: Predictor, name: str, given: Parts, output: Path) -> Iterator[Job]:
    path, finder = Path(name).expanduser(), predictor.finder
    if not path.exists():
        if not _DATA_SET.fullmatch(name):
            raise UserError(f"{name} is missing")
        if any(given):
            raise UserError(f"--calib and --image are for files, and {name} is no file or folder")
        for frame in predictor.pipeline.load(name).frames:
            source = Path(frame.file)
            yield Job(str(frame.name) if predictor.sensors.is_3d else source.stem, source, frame)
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
