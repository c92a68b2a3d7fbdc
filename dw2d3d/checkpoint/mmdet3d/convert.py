"""From one of MMDetection3D's checkpoints to one of ours, and its config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from detectron2.config import CfgNode
from torch import Tensor

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.checkpoint.mmdet3d.layers import MARKS, fill
from dw2d3d.checkpoint.mmdet3d.limits import unfollowed
from dw2d3d.checkpoint.mmdet3d.settings import Settings, read_settings, take_over
from dw2d3d.checkpoint.mmdet3d.torch_file import read_torch_file
from dw2d3d.config import load_config
from dw2d3d.config.checks import check_config
from dw2d3d.config.defaults import default_config
from dw2d3d.config.keys import DERIVED_KEYS
from dw2d3d.config.loading import apply_overrides
from dw2d3d.config.values import Source, flatten, set_classes, set_key
from dw2d3d.data.io.atomic import write_text
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector, spec_of
from dw2d3d.modeling.detectors.base import BevDetector
from dw2d3d.structures.kitti_objects import CLASSES

_MOST_FAULTS = 20
_OF_EVERY_IMPORT = ("WEIGHTS", "QUIRKS", "NUM_CLASSES", "OUTPUT_DIR")


class Imported(NamedTuple):
    cfg: CfgNode
    config_file: Path
    notes: list[str]  # what was assumed, and what differs from the shipped recipe


def import_checkpoint(
    source: Path,
    output: Path,
    overrides: Sequence[str] = (),
    *,
    classes: Sequence[str] = (),
    overwrite: bool = False,
) -> Imported:
    """Write `output`, and beside it the config that scores and fine-tunes it.

    Args:
        overrides: KEY VALUE pairs, which win over the file's own config.
        classes: the names of the file's classes in its order, in place of its own.
    """
    config_file = output.with_suffix(".yaml")
    _check_outputs(source, output, config_file, overwrite)
    weights, meta = read_torch_file(source)
    name = next((n for n, mark in MARKS.items() if any(k.startswith(mark) for k in weights)), None)
    if name is None:
        modules = ", ".join(dict.fromkeys(key.partition(".")[0] for key in weights))
        raise UserError(
            f"{source} is not MMDetection3D's PointPillars, SECOND or ImVoxelNet: none of its keys "
            f"starts with {' or '.join(MARKS.values())} Its modules are: {modules or 'none'}"
        )
    settings, notes = read_settings(meta.get("cfg") or meta.get("config")), []
    if not settings:
        notes.append(
            "The file holds no readable config, so the range, voxels, anchors and input of the 1.x "
            "zoo's KITTI recipe are assumed. Give any that differ as KEY VALUE."
        )
    classes = classes or _named_classes(meta, settings)
    if not classes:
        classes = _zoo_classes(weights)
        notes.append(
            f"The file names no classes, so {', '.join(classes)} is assumed: see --classes."
        )

    recipe = load_config(f"{name}_dw")
    cfg = _with_classes(recipe, classes, _zoo_classes(weights))
    cfg.MODEL.MMDET3D_QUIRKS, cfg.OUTPUT_DIR = name != "second", f"output/{output.stem}"
    if settings:
        take_over(cfg, settings)
        _refuse(unfollowed(settings, cfg, _build(cfg, classes)), source, cfg, classes)
    cfg.DATASETS.CLASSES = tuple(sorted(classes, key=lambda n: [*CLASSES, *classes].index(n)))
    _override(cfg, overrides, classes)
    as_saved = _build(cfg, classes)
    _refuse(fill(as_saved, weights), source, cfg, classes)

    cfg.MODEL.WEIGHTS = str(output.absolute())
    checkpointer = Checkpointer(_build(cfg, cfg.DATASETS.CLASSES), cfg)
    filled = {"model": as_saved.state_dict(), "classes": list(classes)}
    checkpointer.restore(filled, str(source), whole=True)
    output.parent.mkdir(parents=True, exist_ok=True)
    checkpointer.write(output)
    write_text(config_file, _as_yaml(cfg))
    own = [key for key in _differences(cfg, recipe) if not key.endswith(_OF_EVERY_IMPORT)]
    if own:
        notes.append(f"Its config differs from {name}_dw in {', '.join(own)}.")
    return Imported(cfg, config_file, notes)


def _check_outputs(source: Path, output: Path, config_file: Path, overwrite: bool) -> None:
    if output.suffix != ".pth":
        raise UserError(f"the output's name must end in .pth, which {output} does not")
    there = [path for path in (output, config_file) if path.exists()]
    for path in there:
        if path.samefile(source):
            raise UserError(f"{path} is the source itself: name another output")
    if there and not overwrite:
        names = " and ".join(map(str, there))
        raise UserError(f"{there[0]} exists. Add --overwrite to replace {names}.")


def _named_classes(meta: Mapping[str, Any], settings: Settings) -> list[str]:
    dataset = meta.get("dataset_meta")
    dataset = dataset if isinstance(dataset, Mapping) else meta
    for names in (dataset.get("classes"), dataset.get("CLASSES"), settings.get("class_names")):
        if isinstance(names, (list, tuple)) and all(isinstance(name, str) for name in names):
            return list(names)
    return []


def _zoo_classes(weights: Mapping[str, Tensor]) -> list[str]:
    scores = weights.get("bbox_head.conv_cls.bias")
    one_class = scores is not None and scores.numel() == 2  # a score at each of two yaws
    return ["Car"] if one_class else ["Pedestrian", "Cyclist", "Car"]


def _with_classes(recipe: CfgNode, classes: Sequence[str], zoo_classes: Sequence[str]) -> CfgNode:
    """The recipe, where a class that it lacks has the settings of the zoo's class in its place."""
    cfg = recipe.clone()
    cfg.DATASETS.CLASSES = tuple(classes)
    check_config(cfg)
    for key, value in flatten(recipe):
        if isinstance(value, Mapping):
            by_place = {name: value[like] for name, like in zip(classes, cycle(zoo_classes))}
            set_key(cfg, key, {**by_place, **value}, Source.RECIPE)
    return cfg


def _override(cfg: CfgNode, overrides: Sequence[str], classes: Sequence[str]) -> None:
    if "MODEL.META_ARCHITECTURE" in overrides[::2]:
        raise UserError("MODEL.META_ARCHITECTURE follows from the weights")
    apply_overrides(cfg, overrides)
    set_classes(cfg, cfg.DATASETS.CLASSES)
    if not cfg.DATASETS.CLASSES or not set(cfg.DATASETS.CLASSES) <= set(classes):
        raise UserError(
            f"DATASETS.CLASSES can only choose among the file's, {', '.join(classes)}. "
            "--classes renames them, and fine-tuning can add others."
        )


def _build(cfg: CfgNode, classes: Sequence[str]) -> BevDetector:
    cfg = cfg.clone()
    cfg.MODEL.DEVICE, cfg.DATASETS.CLASSES = "cpu", tuple(classes)
    model = build_detector(cfg)
    assert isinstance(model, BevDetector)
    return model


def _refuse(faults: list[str], source: Path, cfg: CfgNode, classes: Sequence[str]) -> None:
    if len(faults) > _MOST_FAULTS:
        faults = [*faults[:_MOST_FAULTS], f"and {len(faults) - _MOST_FAULTS} more"]
    if faults:
        model = f"{cfg.MODEL.META_ARCHITECTURE} for {', '.join(classes)}"
        raise UserError("\n  ".join([f"{source} does not fit our {model}:", *faults]))


def _differences(cfg: CfgNode, base: CfgNode) -> dict[str, Any]:
    now, before = (dict(flatten(yaml.safe_load(each.dump()))) for each in (cfg, base))
    return {key: value for key, value in now.items() if value != before[key]}


def _as_yaml(cfg: CfgNode) -> str:
    """Write all that is not a default, so that the file needs no other and names no device."""
    values = _differences(cfg, default_config())
    # The weights need their range and anchors, but crowded data may raise the limits on detections.
    limits = spec_of(cfg).derivation.per_object
    kept = {*cfg.DATASETS.KEEP, *(values.keys() & set(DERIVED_KEYS) - limits.keys())}
    values.update({"DATASETS.KEEP": sorted(kept), "DATASETS.DERIVED": cfg.DATASETS.DERIVED})
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *groups, name = key.split(".")
        reduce(lambda node, group: node.setdefault(group, {}), groups, tree)[name] = value
    return yaml.safe_dump(tree, default_flow_style=None, allow_unicode=True, width=100)
