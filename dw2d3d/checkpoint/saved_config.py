"""Comparing a config with the one that a checkpoint was trained with.

Weights often fit a model that they were not trained for, such as one with other anchors. A key that
the user typed as an override is taken to be changed on purpose.
"""

from __future__ import annotations

import logging
import re
from typing import Any

import yaml
from detectron2.config import CfgNode

from dw2d3d.checkpoint.weights import FORMAT_KEY
from dw2d3d.config.defaults import default_config
from dw2d3d.config.values import flatten, typed_keys
from dw2d3d.config.yaml_files import parse_yaml
from dw2d3d.errors import UserError

logger = logging.getLogger(__name__)

_FREE = r"MODEL\.(DEVICE|WEIGHTS|FIRST_STAGE|DW\.IOU_BACKEND|.*_TEST|.*NUM_CLASSES)$"
_OF_TRAINING = r"MODEL\.DW\.|.*_TRAIN$|MODEL\.ANCHOR_HEAD\.(.*_IOU|MATCH_ANY_CLASS)"
_OF_THE_MODEL = r"MODEL\.|INPUT\.(FORMAT|LIDAR\.INTENSITY_MAX)"
_DEFINES_THE_MODEL = re.compile(rf"(?!{_FREE}|{_OF_TRAINING})({_OF_THE_MODEL})")
_OF_TESTING = re.compile(r"(MODEL|INPUT)\..*_TEST$|TEST\.DETECTIONS_PER_IMAGE")
_DEFINES_THE_RUN = re.compile(rf"(?!{_FREE})({_OF_THE_MODEL}|DATASETS\.TRAIN|SEED)")


def saved_config(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Its config by dotted key; empty for weights from elsewhere."""
    if FORMAT_KEY not in checkpoint:
        return {}
    return dict(flatten(parse_yaml(checkpoint["config"], "the checkpoint's config")))


def check_same_model(cfg: CfgNode, saved: dict[str, Any], source: str) -> None:
    changes = changed_keys(cfg, saved)
    _refuse_unmeant(changes, _DEFINES_THE_MODEL, source, cfg)
    for key, change in changes.items():
        if _OF_TESTING.match(key) and key not in typed_keys(cfg):
            logger.warning("%s was saved with another test setting: %s %s", source, key, change)


def warn_of_another_model(cfg: CfgNode, saved: dict[str, Any], source: str) -> None:
    """Only warn when fine-tuning, since training makes the weights follow any change."""
    for key, change in changed_keys(cfg, saved).items():
        if _DEFINES_THE_MODEL.match(key):
            logger.warning("%s was trained with another model: %s %s", source, key, change)


def check_same_run(cfg: CfgNode, saved: dict[str, Any], source: str) -> None:
    changes = changed_keys(cfg, saved)
    for key in ("SOLVER.OPTIMIZER", "SOLVER.BACKBONE_LR_FACTOR"):  # the saved moments follow them
        if key in changes:
            raise UserError(f"{source} cannot be resumed with another {key}: it {changes[key]}")
    _refuse_unmeant(changes, _DEFINES_THE_RUN, source, cfg)
    for key, change in changes.items():
        logger.warning("Resuming with a change: %s %s", key, change)


def changed_keys(cfg: CfgNode, saved: dict[str, Any]) -> dict[str, str]:
    """Describe each change from the saved config, where a key that it lacks had its default."""
    if not saved:
        return {}
    defaults, now = (flatten(yaml.safe_load(each.dump())) for each in (default_config(), cfg))
    saved = {**dict(defaults), **saved}
    del saved["DATASETS.KEEP"]  # it says only how the other keys were set
    return {k: f"was {saved[k]} and is now {v}" for k, v in now if saved.get(k, v) != v}


def _refuse_unmeant(
    changes: dict[str, str], matters: re.Pattern[str], source: str, cfg: CfgNode
) -> None:
    unmeant = [
        f"  {key} {change}\n"
        for key, change in changes.items()
        if matters.match(key) and key not in typed_keys(cfg)
    ]
    if unmeant:
        raise UserError(
            f"{source} was trained with another config:\n{''.join(unmeant[:8])}"
            "Pass that run's config.yaml as --config-file, or give these keys as overrides."
        )
