"""From the names in DATASETS.TRAIN and DATASETS.TEST to data sets."""

from __future__ import annotations

import difflib
import logging
import os
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog

from dw2d3d.data.dataset import Dataset
from dw2d3d.data.formats.coco import read_coco
from dw2d3d.data.formats.kitti import read_kitti_images, read_kitti_scenes
from dw2d3d.data.formats.lidar import read_lidar
from dw2d3d.data.formats.sunrgbd import read_sunrgbd_images, read_sunrgbd_scenes
from dw2d3d.data.formats.voc import read_voc
from dw2d3d.data.io.cache import cached_folder
from dw2d3d.errors import UserError
from dw2d3d.structures import limits

logger = logging.getLogger(__name__)

_SPLITS = {
    "kitti": ("train", "val", "trainval", "test"),
    "sunrgbd": ("train", "val"),
    "sunrgbd_v1": ("train", "val"),
}
_IMAGE_READERS: dict[str, Callable[..., Dataset]] = {"coco": read_coco, "voc": read_voc}
_CATALOG = {
    f"{form}{view}_{split}": (form, split)
    for form, splits in _SPLITS.items()
    for view in ("", "_2d")
    for split in splits
}
_DEMOS = {
    f"{name}_{split}": (form, split)
    for name, form in (("synth", "kitti"), ("synth_rooms", "sunrgbd"))
    for split in ("train", "val")
}


def load_dataset(name: str, sensors: Collection[str] = (), columns: int = 0) -> Dataset:
    """The records of a catalog name, or of FORMAT:PATH[:SPLIT].

    They are 2D, unless `sensors` names what a 3D detector reads: "lidar", "depth" or "camera".
    `columns` is INPUT.LIDAR.COLUMNS.
    """
    form, _, location = name.partition(":")
    reader = partial(_reader, name, sensors, columns)
    if name in _CATALOG:
        form, split = _CATALOG[name]
        root = Path(os.environ.get("DETECTRON2_DATASETS", "datasets")).expanduser()
        dataset = reader(form)(root / form.removesuffix("_v1"), split)
    elif name in _DEMOS:
        form, split = _DEMOS[name]
        dataset = reader(form)(_demo_scenes(form), split)
    elif form in _SPLITS and location:
        dataset = reader(form)(*_path_and_split(location))
    elif form == "lidar" and location:
        if set(sensors) != {"lidar"}:
            raise UserError(f"{name} has LiDAR scans alone: use PointPillars, SECOND or Part-A2")
        dataset = read_lidar(*_path_and_split(location), columns)
    elif not ((form in _IMAGE_READERS and location) or name in DatasetCatalog):
        close = difflib.get_close_matches(name, [*_CATALOG, *DatasetCatalog.list()], n=1)
        raise UserError(
            f"there is no data set {name!r}{f' (did you mean {close[0]}?)' if close else ''}. "
            "Give a catalog name, coco:FILE.json, or FORMAT:FOLDER[:SPLIT] with a FORMAT of lidar, "
            "kitti, sunrgbd, coco or voc."
        )
    elif sensors:
        raise UserError(f"{name} has no point clouds or 3D boxes, and this is a 3D detector")
    elif name in DatasetCatalog:
        dataset = _registered(name)
    else:
        dataset = _IMAGE_READERS[form](*_path_and_split(location))
    if not dataset.records:
        raise UserError(f"{name} has no frames")
    logger.info("%s: %d frames", name, len(dataset.records))
    return dataset


def form_of(name: str) -> str:
    """The FORMAT that a catalog name stands for, or that FORMAT:PATH starts with."""
    return {**_CATALOG, **_DEMOS}.get(name, name.partition(":"))[0]


def _reader(name: str, sensors: Collection[str], columns: int, form: str) -> Callable[..., Dataset]:
    if sensors and ("depth" in sensors) == (form == "kitti"):
        layout = "SUN RGB-D" if form == "kitti" else "KITTI"
        raise UserError(f"this detector needs data in {layout}'s layout, which {name} is not")
    if form == "kitti":
        scenes = partial(read_kitti_scenes, sensors=sensors, columns=columns)
        return scenes if sensors else read_kitti_images
    version = 1 if form == "sunrgbd_v1" else None
    if sensors:
        return partial(read_sunrgbd_scenes, sensors=sensors, version=version)
    return partial(read_sunrgbd_images, version=version)


def _path_and_split(location: str) -> tuple[Path, str | None]:
    whole = Path(location).expanduser()
    path, _, split = location.rpartition(":")
    if not path or whole.exists() or "/" in split:  # no colon, or one that is part of the path
        return whole, None
    return Path(path).expanduser(), split


def _registered(name: str) -> Dataset:
    """A data set in Detectron2's catalog: one of its own, or one that a user registered."""
    metadata = MetadataCatalog.get(name)
    if metadata.get("evaluator_type") == "coco" and metadata.get("json_file"):
        return read_coco(Path(metadata.json_file), image_root=Path(metadata.image_root))
    records = DatasetCatalog.get(name)
    classes = metadata.get("thing_classes")
    if not classes:
        raise UserError(f"{name} needs `thing_classes` in Detectron2's MetadataCatalog")
    for record in records:
        source = record.get("file_name", name)
        limits.PIXELS.check(record.get("height", 0) * record.get("width", 0), source)
        limits.BOXES_2D.check(len(record.get("annotations", [])), source)
    named = [
        {
            "image_id": position,
            **record,
            "annotations": [
                {**annotation, "category": classes[annotation["category_id"]]}
                for annotation in record.get("annotations", [])
            ],
        }
        for position, record in enumerate(records)
    ]
    return Dataset(named, classes, {name: number for number, name in enumerate(classes)})


def _demo_scenes(form: str) -> Path:
    from dw2d3d.data import synth  # Numba takes a while to import

    streets = partial(
        synth.write_streets, train=300, val=80, reach=32.0, image_width=640, azimuth_step=0.4
    )
    rooms = partial(synth.write_rooms, train=800, val=100, image_width=160)
    kind, write = ("streets", streets) if form == "kitti" else ("rooms", rooms)
    code = [file.read_bytes() for file in sorted(Path(synth.__file__).parent.rglob("*.py"))]
    return cached_folder(kind, "demo", (write.keywords, code), write)
