"""The config keys that detectors add, and what is known of each."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode

from dw2d3d.errors import UserError


class Keys(NamedTuple):
    """A group of keys, such as MODEL.PILLARS. An override is read as the type of its default.

    Attributes:
        by_class: those that also take a mapping by class name.
        derived: those that follow from the data, unless the user sets them.
        positive: whether all but the thresholds and switches must be above 0.
        check: raises a `UserError` for values that cannot work.
    """

    group: str
    defaults: Mapping[str, Any]
    by_class: Collection[str] = ()
    derived: Collection[str] = ()
    positive: bool = False
    check: Callable[[CfgNode], None] | None = None


GROUPS: dict[str, Keys] = {}
PER_CLASS_KEYS: dict[str, Any] = {}  # each with its default
# A recipe has these for KITTI or COCO. The user's own choice of one is noted in DATASETS.KEEP.
DERIVED_KEYS = ["DATASETS.CLASSES", "MODEL.POINT_RANGE", "TEST.DETECTIONS_PER_IMAGE"]
DEMOS: dict[str, Path] = {}  # the file that `--demo` lays over each MODEL.META_ARCHITECTURE


def register_keys(keys: Keys) -> None:
    if keys.group in GROUPS:
        if GROUPS[keys.group] is not keys:
            raise UserError(f"there is a group of config keys {keys.group} already")
        return
    GROUPS[keys.group] = keys
    PER_CLASS_KEYS.update({f"{keys.group}.{name}": keys.defaults[name] for name in keys.by_class})
    DERIVED_KEYS.extend(f"{keys.group}.{name}" for name in keys.derived)
