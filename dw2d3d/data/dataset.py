from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Record = dict[str, Any]


class Dataset(NamedTuple):
    """What a reader returns: frames, with objects that name their class.

    An image record is Detectron2's, with "category" (a name) in place of each "category_id", and
    perhaps "ignored_boxes", regions where any detection goes unpunished. A KITTI 3D record has
    "image_id", "calibration", "height" and "width"; perhaps "scan_file", "file_name" (the image)
    and "plane_file"; and if labelled, "objects" (KittiObjects) and their (N, 7) "boxes".
    `read_sunrgbd_scenes` describes an indoor one.
    """

    records: list[Record]
    classes: Sequence[str]  # those to detect, unless DATASETS.CLASSES says otherwise
    class_ids: Mapping[str, int]  # every class that it may hold, and its id in result files
    labelled: bool = True
