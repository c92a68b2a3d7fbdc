"""Where the files of KITTI's layout are, and which frames a split has."""

from __future__ import annotations

import logging
from functools import cache
from pathlib import Path

from dw2d3d.data.formats.frame_files import frame_files, note_stray_labels, note_unlisted
from dw2d3d.data.io.files import IMAGE_SUFFIXES, Layout
from dw2d3d.data.io.scans import SUFFIXES, frame_name
from dw2d3d.errors import NEEDS_IMAGES, MissingData
from dw2d3d.structures.kitti_splits import STANDARD_SPLITS
from dw2d3d.structures.text import read_split

logger = logging.getLogger(__name__)

LAYOUT = Layout("""kitti/
  ImageSets/{train,val}.txt      frame names, one to a line; KITTI's own frames need none
  training/label_2/000000.txt
  training/calib/000000.txt      for 3D detectors
  training/velodyne/000000.bin   for those that read the LiDAR
  training/image_2/000000.png    for those that read the camera, and for 2D detectors
  testing/...                    the same, with no labels, for the split `test`""")
_SUFFIXES = {"velodyne": SUFFIXES, "image_2": IMAGE_SUFFIXES}  # the other folders hold text


class KittiFolder:
    """A split's frames, and their files by kind, such as "calib".

    Args:
        sensor: the kind that every frame has. With no split, the frames are all of that kind's.
    """

    def __init__(self, root: Path, split: str | None, sensor: str) -> None:
        self.root, self.files = root, cache(self._list)
        self.labelled = split != "test" or not any(self._folders("testing", "*"))
        LAYOUT.existing(self.folder(sensor), NEEDS_IMAGES * (sensor == "image_2"))
        if split is not None:
            self.frames = self._frames_of(split, sensor)
            if self.labelled and (lists := list(root.glob("ImageSets/*.txt"))):
                note_unlisted({**self.files("label_2"), **self.files(sensor)}, lists)
            return
        self.frames = list(self.files(sensor))
        note_stray_labels(self.files("label_2"), self.frames, sensor)

    def folder(self, kind: str) -> Path:
        part = "training" if self.labelled else "testing"
        return next(iter(self._folders(part, kind)), self.root / part / kind)

    def required(self, kind: str, frame: str) -> Path:
        if file := self.files(kind).get(frame):
            return file
        path = self.folder(kind) / f"{frame}{_SUFFIXES.get(kind, ['.txt'])[0]}"
        raise MissingData(path, LAYOUT.text, NEEDS_IMAGES * (kind == "image_2"))

    def _folders(self, part: str, kind: str) -> list[Path]:
        """Most programs unpack each of KITTI's archives into a folder of the archive's name."""
        return [x for top in (".", "data_object_*") for x in self.root.glob(f"{top}/{part}/{kind}")]

    def _list(self, kind: str) -> dict[str, Path]:
        return frame_files(self.folder(kind), _SUFFIXES.get(kind, [".txt"]))

    def _frames_of(self, split: str, sensor: str) -> list[str]:
        lists = {x: self.root / "ImageSets" / f"{x}.txt" for x in (split, *STANDARD_SPLITS)}
        own = [name for name, path in lists.items() if path.exists()]
        if split in own:
            return list(map(frame_name, read_split(lists[split], self.files(sensor))))
        if split == "trainval" and own == list(STANDARD_SPLITS):
            return sorted({frame for name in own for frame in self._frames_of(name, sensor)})
        # A frame with any of its files counts, so that a folder that is half unpacked is refused.
        present = self.files(sensor).keys() | self.files("label_2" if self.labelled else "calib")
        if not self.labelled or (split == "trainval" and not own):
            return sorted(present)
        if split == "test":
            raise MissingData(self.root / "testing", LAYOUT.text)
        standard = {name: set(read_split(path)) for name, path in STANDARD_SPLITS.items()}
        if own or split not in standard or present.difference(*standard.values()):
            raise MissingData(lists[split], LAYOUT.text)
        frames, whole = sorted(present & standard[split]), len(standard[split])
        if len(frames) < whole:
            logger.warning(
                "%s has no ImageSets, and only %d of the %d frames of KITTI's standard %s split",
                *(self.root, len(frames), whole, split),
            )
        return frames
