"""From the names in DATASETS.TRAIN and DATASETS.TEST to data sets."""

from __future__ import annotations

import difflib
import logging
import os
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog

from dw2d3d.data.dataset import FORMATS, Dataset, Format, Request
from dw2d3d.data.formats.coco import read_coco  # that package registers our formats
from dw2d3d.data.io.cache import cached_folder
from dw2d3d.data.io.images import image_size
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Frame, Sensors, limits

logger = logging.getLogger(__name__)

_DEMOS = {
    f"{name}_{split}": (kind, split)
    for name, kind in (("synth", "kitti"), ("synth_rooms", "sunrgbd"))
    for split in ("train", "val")
}


def load_dataset(name: str, sensors: Sensors = Sensors.IMAGE, columns: int = 0) -> Dataset:
    """Load a catalog name or a FORMAT:PATH[:SPLIT], for a detector that reads these sensors.

    `columns` is INPUT.LIDAR.COLUMNS.
    """
    source = format_of(name)
    if sensors not in source.sensors:
        offered, needed = (_in_words(each) for each in (source.sensors, sensors))
        raise UserError(f"{name} has {offered}, but this detector needs {needed}")
    try:
        dataset = source.read(Request(*_path_and_split(name), sensors, columns))
    except FileNotFoundError as error:
        raise MissingData(error.filename, source.layout) from None
    if not isinstance(dataset, Dataset):
        raise UserError(f"the reader of {name} must return a Dataset, such as Dataset.of(frames)")
    if not dataset.frames:
        raise UserError(f"{name} has no frames")
    logger.info("%s: %d frames", name, len(dataset.frames))
    return dataset._replace(
        frames=[_completed(frame, sensors) for frame in dataset.frames],
        evaluator=source.evaluator_3d if sensors.is_3d else source.evaluator_2d,
    )


def format_of(name: str) -> Format:
    """The format that a catalog name stands for, or that FORMAT:PATH starts with."""
    kind, location = {**_catalog(), **_DEMOS}.get(name) or name.partition(":")[::2]
    if kind in FORMATS and location:
        return FORMATS[kind]
    if name in DatasetCatalog:
        return Format(name, Sensors.IMAGE, lambda _: _registered(name))
    close = difflib.get_close_matches(name, [*_catalog(), *DatasetCatalog.list()], n=1)
    raise UserError(
        f"there is no data set {name!r}{f' (did you mean {close[0]}?)' if close else ''}. Give a "
        f"catalog name, or FORMAT:PATH[:SPLIT] with a FORMAT of {', '.join(FORMATS)}."
    )


def _catalog() -> dict[str, tuple[str, str]]:
    """Map each catalog name, such as kitti_train or kitti_2d_train, to its format and split."""
    return {
        f"{kind}{view}_{split}": (kind, split)
        for kind, source in FORMATS.items()
        for view in ("", "_2d")
        for split in source.splits
    }


def _path_and_split(name: str) -> tuple[Path, str | None]:
    if name in _DEMOS:
        return _demo_scenes(_DEMOS[name][0]), _DEMOS[name][1]
    if entry := _catalog().get(name):
        root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        return root / entry[0].removesuffix("_v1"), entry[1]
    location = name.partition(":")[2]
    whole = Path(location).expanduser()
    path, _, split = location.rpartition(":")
    if not path or whole.exists() or "/" in split:  # no colon, or one that is part of the path
        return whole, None
    return Path(path).expanduser(), split


def _in_words(sensors: Sensors) -> str:
    words = ("images with 2D boxes", "calibrated images", "LiDAR scans", "indoor depth scans")
    return " and ".join(text for each, text in zip(Sensors, words) if each in sensors)


def _completed(frame: Frame, sensors: Sensors) -> Frame:
    """Check what a reader gave, and fill in what it may leave out."""
    source, labels = frame.labels.file or frame.file or f"frame {frame.name}", frame.labels
    shape = len(labels.names), 7 if sensors.is_3d else 4
    if not labels.boxes.size and not shape[0]:
        frame = replace(frame, labels=replace(labels, boxes=np.zeros(shape)))
    elif labels.boxes.shape != shape or not np.isfinite(labels.boxes).all():
        raise UserError(f"{source}: its {shape[0]} names need finite boxes of shape {shape}")
    if sensors.has_points and not frame.scan:
        raise UserError(f"{source}: this detector needs the file of a scan")
    if sensors & (Sensors.IMAGE | Sensors.CAMERA) and not frame.image:
        raise UserError(f"{source}: this detector needs the file of an image")
    if Sensors.CAMERA in sensors and not frame.calibration:
        raise UserError(f"{source}: this detector needs the camera's calibration")
    (limits.BOXES_3D if sensors.is_3d else limits.BOXES_2D).check(len(frame.labels.names), source)
    limits.PIXELS.check(frame.size[0] * frame.size[1], frame.image)
    if frame.image and min(frame.size) <= 0:
        frame = replace(frame, size=image_size(frame.image))
    return replace(frame, scan=frame.scan and Path(frame.scan), indoor=Sensors.DEPTH in sensors)


def _registered(name: str) -> Dataset:
    """A data set in Detectron2's catalog: one of its own, or one that a user registered."""
    metadata = MetadataCatalog.get(name)
    if metadata.get("evaluator_type") == "coco" and metadata.get("json_file"):
        return read_coco(Request(Path(metadata.json_file)), Path(metadata.image_root))
    dicts, classes, frames = DatasetCatalog.get(name), metadata.get("thing_classes"), []
    if not classes:
        raise UserError(f"{name} needs `thing_classes` in Detectron2's MetadataCatalog")
    for position, given in enumerate(dicts):
        named = [{**x, "category": classes[x["category_id"]]} for x in given.get("annotations", [])]
        frames.append(Frame.of({"image_id": position, **given, "annotations": named}))
    return Dataset(frames, classes, {name: number for number, name in enumerate(classes)})


def _demo_scenes(kind: str) -> Path:
    from dw2d3d.data import synth  # Numba takes a while to import

    streets = partial(
        synth.write_streets, train=300, val=80, reach=32.0, image_width=640, azimuth_step=0.4
    )
    rooms = partial(synth.write_rooms, train=800, val=100, image_width=160)
    scene, write = ("streets", streets) if kind == "kitti" else ("rooms", rooms)
    code = [file.read_bytes() for file in sorted(Path(synth.__file__).parent.rglob("*.py"))]
    return cached_folder(scene, "demo", (write.keywords, code), write)
