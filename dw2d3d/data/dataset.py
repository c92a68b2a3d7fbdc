from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dw2d3d.errors import UserError
from dw2d3d.structures.kitti_objects import DONT_CARE
from dw2d3d.structures.text import plain_name

Record = dict[str, Any]


class Dataset(NamedTuple):
    """What a reader returns: frames, with objects that name their class.

    An image record is Detectron2's, with "category" (a name) in place of each "category_id", and
    perhaps "ignored_boxes", regions where any detection goes unpunished. A KITTI 3D record has
    "image_id", "calibration", "height" and "width"; perhaps "scan_file", "file_name" (the image)
    and "plane_file"; and if labelled, "objects" (KittiObjects) and their (N, 7) "boxes".
    `read_sunrgbd_scenes` describes an indoor one, and `read_lidar` one with no camera. In place of
    a file, a record may hold a LiDAR's "points", a room's "cloud", or a Pillow "picture".
    """

    records: list[Record]
    classes: Sequence[str]  # those to detect, unless DATASETS.CLASSES says otherwise
    class_ids: Mapping[str, int]  # every class that it may hold, and its id in result files
    labelled: bool = True
    form: str = ""  # "lidar" or "voc", which are scored in their own ways


def named_boxes(record: Record) -> tuple[np.ndarray, np.ndarray]:
    """The (N,) class names and (N, 7) boxes of any labelled 3D record, without DontCare regions."""
    if "objects" not in record:
        return record["names"], record["boxes"]
    names = record["objects"].names
    return names[names != DONT_CARE], record["boxes"][names != DONT_CARE]


def spread_sample(records: list[Record], most: int) -> list[Record]:
    """Records from all over a data set, always the same ones."""
    return [
        records[i] for i in np.linspace(0, len(records) - 1, min(most, len(records)), dtype=int)
    ]


def class_names(sources: Mapping[str, object]) -> list[str]:
    """The sorted keys of a mapping from each class to a file that names it."""
    spellings: dict[str, str] = {}
    for name, source in sources.items():
        if (other := spellings.setdefault(plain_name(name), name)) != name:
            raise UserError(
                f"{source} has a class {name!r}, which {sources[other]} spells {other!r}. "
                "Use one spelling."
            )
    return sorted(sources)
