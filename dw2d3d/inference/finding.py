"""From files and folders to frames, each with the files that belong to it."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dw2d3d.data.formats.sunrgbd import trainval_layout
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.data.io.files import frame_name, note_unread
from dw2d3d.data.io.images import IMAGE_SUFFIXES, UNDECODED_SUFFIXES
from dw2d3d.data.io.scans import INDOOR_SUFFIXES
from dw2d3d.errors import UserError
from dw2d3d.inference.lone_frames import Parts, scan_suffixes
from dw2d3d.structures import Sensors


class _Folders(NamedTuple):
    """The folders of scans and images that a layout has beside its calib/."""

    scans: tuple[str, ...]
    images: tuple[str, ...]


_KITTI = _Folders(("velodyne", "velodyne_reduced"), ("image_2",))
_SUNRGBD = _Folders(("depth",), ("image",))
_SPLITS = ("", "training", "testing", trainval_layout.NAME)
_PARTS = {*_KITTI.scans, *_KITTI.images, *_SUNRGBD.scans, *_SUNRGBD.images, "ImageSets", "calib"}
_PARTS |= {"label", "label_2", "label_v1", "labels", "planes"}
_NOT_CLOUDS = ("_bbox.npy", "_votes.npz")  # of VoteNet's layout


class Finder:
    """Finds what a detector with these sensors reads.

    Args:
        columns: INPUT.LIDAR.COLUMNS.
    """

    def __init__(self, sensors: Sensors, columns: int) -> None:
        self.sensors, self.columns = sensors, columns
        self.layout = _SUNRGBD if Sensors.DEPTH in sensors else _KITTI
        self.scans, self.reads_scans = scan_suffixes(sensors), sensors.has_points

    def files_in(self, folder: Path, output: Path | None = None) -> list[Path]:
        """List one file for each frame in a folder and those below it, except in `output`.

        Whatever else they hold is named in a note, unless it serves a layout's frames.
        """
        suffixes = self.scans if self.reads_scans else IMAGE_SUFFIXES
        if self.sensors.is_3d and self._layout_of(folder) and not _files(folder, suffixes):
            suffixes = self.scans + IMAGE_SUFFIXES
        files: list[Path] = []
        unread: list[Path] = []
        waiting, seen = [folder], {folder.resolve()}
        while waiting:
            own, others, below = self._look_into(waiting.pop(), suffixes)
            files += own
            unread += others
            for inner in reversed(below):
                if output and inner.resolve() == output.resolve():
                    note_unread([inner], "being the --output folder")
                elif inner.resolve() not in seen:  # links may form a loop
                    seen.add(inner.resolve())
                    waiting.append(inner)
        kind = "point cloud" if self.reads_scans else "image"
        note_unread(unread, f"being no {kind} for this detector")
        if not files:
            raise UserError(
                f"{folder} holds no {kind} ({', '.join(suffixes)}), which this detector needs"
            )
        return files

    def _look_into(
        self, folder: Path, suffixes: Collection[str]
    ) -> tuple[list[Path], list[Path], list[Path]]:
        """Return a folder's own frames, its other entries, and the folders to look into next."""
        files, entries = _files(folder, suffixes), sorted(folder.iterdir())
        if not self.reads_scans:  # so that a HEIC or the like with no converted copy is an error
            stems = {file.stem for file in files}
            files += [x for x in _files(folder, UNDECODED_SUFFIXES) if x.stem not in stems]
        kinds = (self.layout.scans[0], "points") if self.reads_scans else ("image_2", "image")
        inner = (folder / split / kind for split in _SPLITS for kind in kinds)
        if below := [each for each in inner if _files(each, suffixes)]:
            # A layout's other folders show the same frames again, or objects cut from them.
            splits = {each.parent for each in below}
            entries = [x for parent in {folder, *splits} for x in parent.iterdir()]
            parts = {x for x in entries if x.name in _PARTS and not _files(x, suffixes)}
            entries = [x for x in entries if x not in splits and x not in parts]
        else:
            below = [x for x in entries if x.is_dir() and not x.name.startswith((".", "__MACOSX"))]
        return files, [*{*entries} - {*files, *below}], below

    def columns_of(self, files: Sequence[Path]) -> int:
        """Count the columns that a folder's .bin files share, so that a cut one is not misread."""
        scans = [file for file in files if file.suffix.lower() == ".bin" and file.is_file()]
        if self.columns or not scans or self._layout_of(scans[0].parent) == _KITTI:
            return self.columns
        with suppress(UserError):
            return count_columns(scans, 0)
        with suppress(UserError):  # some are broken, and the largest is the likeliest to be whole
            return count_columns([max(scans, key=lambda file: file.stat().st_size)], 0)
        return 0  # so each file is counted on its own, and an error names it

    def parts_of(self, file: Path, given: Parts) -> Parts:
        """Find the files that go with a scan or an image, by its stem if a folder is `given`."""
        if not file.is_file():
            raise UserError(f"{file} is missing")
        if file.suffix.lower() in IMAGE_SUFFIXES + UNDECODED_SUFFIXES:
            given = given._replace(image=file)
        elif file.suffix.lower() in self.scans + INDOOR_SUFFIXES:
            given = given._replace(scan=file)
        else:
            kinds = ", ".join(IMAGE_SUFFIXES + self.scans)
            raise UserError(f"{file}: the name of an image or a scan must end in {kinds}")
        scan, image, calibration, columns = given
        stem = frame_name(file.stem)
        if isinstance(image, Path) and image.is_dir():
            image = _required(image, stem, IMAGE_SUFFIXES)
        if isinstance(calibration, Path) and calibration.is_dir():
            calibration = _required(calibration, stem, [".txt"])
        layout = self._layout_of(file.parent) if self.sensors.is_3d else None
        if layout != self.layout:
            if not layout or calibration is not None:
                return Parts(scan, image, calibration, columns or self.columns)
            kind = "indoor scenes" if layout == _KITTI else "streets"
            raise UserError(f"{file}: this detector is for {kind}, and has other sensors and axes")
        root = _parent(file.parent)
        scan = scan or _sibling(root / self.layout.scans[0], stem, self.scans)
        if image is None:
            image = _sibling(root / self.layout.images[0], stem, IMAGE_SUFFIXES)
        if calibration is None and (layout == _KITTI or image is not None):
            calibration = _required(root / "calib", stem, [".txt"])
        return Parts(scan, image, calibration, self.columns)

    @staticmethod
    def _layout_of(folder: Path) -> _Folders | None:
        name = Path(os.path.abspath(folder)).name  # noqa: PTH100  (a link keeps its own name)
        layout = next((x for x in (_KITTI, _SUNRGBD) if name in x.scans + x.images), None)
        return layout if layout and (_parent(folder) / "calib").is_dir() else None


def distinct_names(files: Sequence[Path], stems: Sequence[str]) -> list[str]:
    """Name results by their stems. Stems alike in any letter case get their folders' names too."""
    alike = defaultdict(list)
    for position, stem in enumerate(stems):
        alike[stem.casefold()].append(position)
    names, taken = list(stems), set(alike)
    for positions in (group for group in alike.values() if len(group) > 1):
        paths = [_parent(files[position]) / files[position].name for position in positions]
        common = os.path.commonpath([path.parent for path in paths])
        for position, path in zip(positions, paths):
            base = "_".join(path.relative_to(common).parts).replace(".", "_")
            options = (f"{base}_{number}" if number > 1 else base for number in count(1))
            names[position] = next(name for name in options if name.casefold() not in taken)
            taken.add(names[position].casefold())
    return names


def _parent(path: Path) -> Path:
    """Find the parent, even of `.`, without following links: data folders often hold them."""
    return Path(os.path.abspath(path)).parent  # noqa: PTH100


def _files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    files = (file for file in sorted(folder.glob("[!.]*")) if file.suffix.lower() in suffixes)
    return [file for file in files if not file.name.endswith(_NOT_CLOUDS) and not file.is_dir()]


def _sibling(folder: Path, stem: str, suffixes: Sequence[str]) -> Path | None:
    options = (
        folder / f"{stem}{x}"
        for suffix in suffixes
        for x in (suffix, suffix.upper(), suffix.title())
    )
    return next((option for option in options if option.is_file()), None)


def _required(folder: Path, stem: str, suffixes: Sequence[str]) -> Path:
    if file := _sibling(folder, stem, suffixes):
        return file
    raise UserError(f"{folder / stem}{suffixes[0]} is missing")
