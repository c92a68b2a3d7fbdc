"""Reading and writing the `sunrgbd_trainval` layout."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.formats.sunrgbd.labels import LABEL_FOLDERS, Objects
from dw2d3d.data.io.files import Layout, frame_files, note_stray_labels, note_unlisted
from dw2d3d.errors import NEEDS_IMAGES, UserError
from dw2d3d.structures import Calibration, Frame, Labels, Sensors
from dw2d3d.structures.text import read_lines, read_split

LAYOUT = Layout("""sunrgbd_trainval/              as datasets/prepare_sunrgbd.py writes it
  {train,val}_data_idx.txt     frame numbers, one to a line
  label/000001.txt             the v2 labels; label_v1/ has the v1 labels
  depth/000001.mat             for 3D detectors
  image/000001.jpg             for those that read the camera, and for 2D detectors
  calib/000001.txt             for 3D detectors, if there are images
or VoteNet's layout, which has no images:
sunrgbd_pc_bbox_votes_50k_{v1,v2}_{train,val}/
  000001_pc.npz
  000001_bbox.npy""")

NAME = "sunrgbd_trainval"


def find(root: Path) -> Path | None:
    """The layout's folder, if it is `root` or in `root`."""
    for folder in (root, root / NAME):
        if any((folder / kind).is_dir() for kind in ("depth", *LABEL_FOLDERS.values())):
            return folder
    return None


def read_frames(
    folder: Path, split: str | None, version: int | None, sensors: Sensors
) -> list[Frame]:
    kind, suffix = ("depth", ".mat") if sensors.is_3d else ("image", ".jpg")
    LAYOUT.existing(folder / kind, NEEDS_IMAGES * (not sensors.is_3d))
    labels = _label_folder(folder, version)
    read = partial(_scene, needs_image=Sensors.CAMERA in sensors) if sensors.is_3d else _image
    return [read(folder, x, labels / f"{x}.txt") for x in _frame_names(labels, split, kind, suffix)]


def _frame_names(labels: Path, split: str | None, kind: str, suffix: str) -> list[str]:
    """A split's frames. With no split, those that have a file in the folder `kind`."""
    folder = labels.parent
    frames = frame_files(folder / kind, [suffix])
    note_stray_labels(frame_files(labels, [".txt"]), frames, kind)
    if split is None:
        return list(frames)
    note_unlisted(frames, folder.glob("*_data_idx.txt"), digits=6)
    path = LAYOUT.existing(folder / f"{split}_data_idx.txt")
    for line, text in read_lines(path):
        if not text.isdecimal():
            raise UserError(f"{path}, line {line}: expected one frame number, found {text!r}")
    return list(dict.fromkeys(f"{int(number):06d}" for number in read_split(path)))


def _label_folder(folder: Path, version: int | None) -> Path:
    found = [number for number, name in LABEL_FOLDERS.items() if (folder / name).is_dir()]
    version = version or max(found, default=2)
    return LAYOUT.existing(
        folder / LABEL_FOLDERS[version], f", which would hold the v{version} labels"
    )


def _scene(folder: Path, name: str, labels: Path, needs_image: bool) -> Frame:
    scan, image = LAYOUT.existing(folder / "depth" / f"{name}.mat"), folder / f"image/{name}.jpg"
    names, boxes, _ = Objects.read(LAYOUT.existing(labels))
    frame = Frame(name, scan=scan, labels=Labels(names, boxes, labels), indoor=True)
    if not needs_image and not image.exists():
        return frame
    LAYOUT.existing(image, NEEDS_IMAGES)
    projection = Camera.read(LAYOUT.existing(folder / "calib" / f"{name}.txt")).projection()
    return replace(frame, image=str(image), calibration=Calibration.of_projection(projection))


def _image(folder: Path, name: str, labels: Path) -> Frame:
    """The frame for a 2D detector, with those of its 2D boxes that have an area."""
    image = LAYOUT.existing(folder / "image" / f"{name}.jpg", NEEDS_IMAGES)
    names, _, boxes = Objects.read(LAYOUT.existing(labels))
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
    return Frame(name, str(image), labels=Labels(names[has_area], boxes[has_area], labels))


def write_frame(
    folder: Path,
    number: int,
    points: np.ndarray,
    image: bytes,
    camera: Camera,
    objects: Objects,
    labels: str = "label",
    compress: bool = True,
) -> None:
    """Write a frame's cloud, image, calibration and labels.

    Args:
        points: (N, 6): upright x, y, z, and RGB from 0 to 1.
        image: a JPEG file's content.
        labels: the folder of the label file.
        compress: halves the cloud's file, and takes most of the time.
    """
    from scipy.io import savemat  # slow to import

    for kind in ("depth", "image", "calib", labels):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    name, cloud = f"{number:06d}", {"instance": points.astype(np.float32)}
    savemat(folder / "depth" / f"{name}.mat", cloud, do_compression=compress)
    (folder / "image" / f"{name}.jpg").write_bytes(image)
    camera.write(folder / "calib" / f"{name}.txt")
    objects.write(folder / labels / f"{name}.txt")


def write_splits(folder: Path, train: Iterable[int], val: Iterable[int]) -> None:
    for split, numbers in {"train": train, "val": val}.items():
        (folder / f"{split}_data_idx.txt").write_text("".join(f"{number}\n" for number in numbers))
