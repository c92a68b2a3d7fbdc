"""Settings that are given by class name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from dw2d3d.errors import UserError

OTHERS = "*"  # in a mapping, all the classes that it does not name


def per_class(setting: Any, classes: Sequence[str], key: str) -> list[Any]:
    """The value of config `key` for each class, from one value or a mapping by class name."""
    if not isinstance(setting, Mapping):
        return [setting] * len(classes)
    if not classes:
        raise UserError(f"{key} is given by class name, so DATASETS.CLASSES must be set")
    if OTHERS in setting:
        if unknown := [name for name in setting if name not in (*classes, OTHERS)]:
            raise UserError(f"{key}: {unknown[0]} is none of the classes: {', '.join(classes)}")
        return [setting.get(name, setting[OTHERS]) for name in classes]
    if missing := [name for name in classes if name not in setting]:
        raise UserError(
            f"{key} has no entry for {', '.join(missing)}; it has {', '.join(setting) or 'none'}"
        )
    return [setting[name] for name in classes]
