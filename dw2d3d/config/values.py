"""Setting one key from a value as people type it, which yacs alone would often refuse."""

from __future__ import annotations

import ast
import difflib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from configparser import ConfigParser
from enum import Enum, auto
from functools import cache, reduce
from operator import getitem
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.defaults import RETIRED_KEYS, default_config
from dw2d3d.config.keys import DERIVED_KEYS, GROUPS, PER_CLASS_KEYS
from dw2d3d.config.yaml_files import parse_yaml
from dw2d3d.errors import UserError
from dw2d3d.structures.classes import OTHERS
from dw2d3d.structures.text import parse_json

_TRUTHS = ConfigParser.BOOLEAN_STATES  # true, yes, on and 1, and their opposites


class Source(Enum):
    """Where a key's value came from."""

    DEFAULT = auto()
    RECIPE = auto()  # a shipped config, or its demo
    FILE = auto()  # the user's own config or study file
    OVERRIDE = auto()  # typed as KEY VALUE, and so chosen for this very command
    SAVED = auto()  # a checkpoint, or the stored config of a run
    DATA = auto()


def sources_of(cfg: CfgNode) -> dict[str, Source]:
    """The source of each key that was set. It is cloned and pickled with `cfg`, but not saved."""
    return vars(cfg).setdefault("_sources", {})


def typed_keys(cfg: CfgNode) -> set[str]:
    """The keys given as overrides. For KEY.CLASS, both that and KEY are among them."""
    return {key for key, source in sources_of(cfg).items() if source is Source.OVERRIDE}


def set_key(cfg: CfgNode, key: str, value: Any, source: Source) -> None:
    """Set a dotted key, converting the value to the type that the key has."""
    if key in RETIRED_KEYS:
        return
    known = default_values()
    owner, class_name = split_class(key)
    if owner not in known:
        if any(name.startswith(f"{key}.") for name in known):
            raise UserError(f"{key} is a group of keys, and cannot take the value {value!r}")
        close = difflib.get_close_matches(key.upper(), known, n=1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise UserError(f"there is no config key {key}{hint}")
    sources_of(cfg).update({key: source, owner: source})
    if source in (Source.FILE, Source.OVERRIDE):
        keep(cfg, key)
    if class_name is not None:
        others = get_key(cfg, owner)
        if not isinstance(others, Mapping):
            others = {OTHERS: others}
        value = {**others, class_name: value}
    try:
        if owner in PER_CLASS_KEYS:
            value = _by_class(value, PER_CLASS_KEYS[owner])
        else:
            value = _like(value, known[owner])
    except ValueError as error:
        raise UserError(f"{key}: {error}") from None
    *groups, name = owner.split(".")
    reduce(getitem, groups, cfg)[name] = value


def get_key(cfg: CfgNode, key: str) -> Any:
    return reduce(getitem, key.split("."), cfg)


def set_classes(cfg: CfgNode, classes: Sequence[str]) -> None:
    """Set the classes, and refuse an override for any other, which would change nothing."""
    cfg.DATASETS.CLASSES = tuple(map(str, classes))
    for head in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET, cfg.MODEL.FCOS):
        head.NUM_CLASSES = len(classes)
    for key in sorted(typed_keys(cfg)):
        if split_class(key)[1] not in (None, *cfg.DATASETS.CLASSES):
            raise UserError(f"{key} names none of the classes: {', '.join(classes)}")


def keep(cfg: CfgNode, key: str) -> None:
    """Note that the user chose this key, so that it is not derived even if a recipe agrees."""
    if split_class(key)[0] in DERIVED_KEYS:
        cfg.DATASETS.KEEP = tuple(sorted({*cfg.DATASETS.KEEP, key}))


def split_class(key: str) -> tuple[str, str | None]:
    """The config key, and the class if it names one, as MODEL.DW.IOU_THRESHOLD.Car does."""
    for owner in PER_CLASS_KEYS:
        if key.startswith(f"{owner}."):
            return owner, key[len(owner) + 1 :]
    return key, None


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted keys and their values. A mapping by class name is one value."""
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in PER_CLASS_KEYS:
            yield from flatten(value, f"{key}.")
        else:
            yield key, value


def default_values() -> dict[str, Any]:
    """Each default, by its dotted key."""
    return _default_values(len(GROUPS))  # cached until another group of keys is registered


@cache
def _default_values(groups: int) -> dict[str, Any]:
    return dict(flatten(default_config()))


def _by_class(value: Any, example: Any) -> Any:
    value = _literal(value)
    if not isinstance(value, Mapping):
        return _like(value, example)
    return CfgNode({str(name): _like(entry, example) for name, entry in value.items()})


def _like(value: Any, example: Any) -> Any:
    """The value as the type of the example."""
    if isinstance(example, bool):
        if str(value).lower() not in _TRUTHS:
            raise ValueError(f"expected True or False, not {value!r}")
        return _TRUTHS[str(value).lower()]
    if isinstance(example, (int, float)):
        return _number(value, whole=isinstance(example, int))
    if isinstance(example, str):
        if isinstance(value, (Mapping, list, tuple)):
            raise ValueError(f"expected text, not {value!r}")
        return "" if value is None else str(value)
    if isinstance(example, (list, tuple)):
        return type(example)(_items(value, example))
    return _literal(value)


def _number(value: Any, whole: bool) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if math.isnan(number) or (whole and not number.is_integer()):
        raise ValueError(f"expected a {'whole ' * whole}number, not {value!r}")
    return int(number) if whole else number


def _items(value: Any, example: list[Any] | tuple[Any, ...]) -> list[Any]:
    """The items of `(1, 2)`, `[a, b]`, `a,b` or a bare `a`."""
    if isinstance(value, str):
        text = value.strip()
        value = _literal(text) if text.startswith(("(", "[")) else text
    if isinstance(value, str):
        inner = value[1:-1] if value.startswith("(") and value.endswith(")") else value
        value = [word.strip() for word in inner.split(",") if word.strip()]
    if not isinstance(value, (list, tuple)):
        value = [] if value is None else [value]
    if not example:
        return list(value)
    if isinstance(example[0], (list, tuple)):  # anchor sizes and the like: any numbers will do
        return [[_literal(item) for item in _items(row, ())] for row in value]
    return [_like(item, example[0]) for item in value]


def _literal(value: Any) -> Any:
    """Text as the Python or YAML literal that it spells, if it spells one."""
    if not isinstance(value, str):
        return value
    source = f"cannot read {value[:80]!r}"
    try:
        literal = ast.literal_eval(value)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return parse_yaml(value, source, as_text=True)  # so that a class may be named `no`
    # Python takes 200 levels, and the config that a checkpoint stores could not be read again.
    parse_json(json.dumps(literal, skipkeys=True, default=str).encode(), source)
    return literal
