"""The one place where a loaded config meets its checkpoint and its data, and is then frozen."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.config import CfgNode
from detectron2.utils import comm

from dw2d3d.checkpoint.image_side import settings_of_weights
from dw2d3d.checkpoint.saved_config import saved_config
from dw2d3d.config.values import Source, get_key, set_classes, set_key, sources_of, typed_keys
from dw2d3d.data.dataset import Dataset, Datasets, distinct_classes, frames_of
from dw2d3d.engine.data_checks import check_test_sets, check_training_sets
from dw2d3d.engine.first_stage import needs_first_stage
from dw2d3d.engine.scaling import check_batches, scale_as_saved, scale_to_processes
from dw2d3d.modeling.build import spec_of
from dw2d3d.modeling.spec import Derivation

logger = logging.getLogger(__name__)


class Purpose(Enum):
    TRAIN = auto()  # from the first step
    RESUME = auto()
    TEST = auto()  # to evaluate or predict with a trained model
    INSPECT = auto()  # as TRAIN, for data whose faults are to be reported and not refused


class Resolved(NamedTuple):
    cfg: CfgNode  # frozen
    checkpoint: dict[str, Any]  # empty if there is none
    training: Datasets
    testing: Datasets

    def source_of(self, key: str) -> Source:
        return sources_of(self.cfg).get(key, Source.DEFAULT)

    def set_by_user(self, key: str) -> bool:
        """Whether the user chose it: now, or in the run whose stored config this is."""
        is_own = self.source_of(key) in (Source.FILE, Source.OVERRIDE)
        return is_own or key in self.cfg.DATASETS.KEEP


def resolve(
    cfg: CfgNode,
    purpose: Purpose,
    read_checkpoint: Callable[[], dict[str, Any]] = dict,
    load: Callable[[CfgNode, str], Dataset] = lambda cfg, x: spec_of(cfg).pipeline(cfg).load(x),
) -> Resolved:
    """Complete a copy of what `load_config` made of the defaults, recipe, demo and overrides.

    Args:
        read_checkpoint: gives the one to start from, resume or test. For a new run it is called
            only once the data has been found, since it may have to be downloaded.
        load: gives the data set of a name.
    """
    cfg = cfg.clone()
    cfg.defrost()
    cfg.OUTPUT_DIR = str(Path(cfg.OUTPUT_DIR).expanduser())
    derivation, is_trained = spec_of(cfg).derivation, purpose in (Purpose.RESUME, Purpose.TEST)
    checkpoint = read_checkpoint() if is_trained else {}
    saved = saved_config(checkpoint)
    _settle_run(cfg, purpose, saved)

    training = {str(x): load(cfg, str(x)) for x in cfg.DATASETS.TRAIN if purpose != Purpose.TEST}
    testing = {str(x): load(cfg, str(x)) for x in cfg.DATASETS.TEST if purpose != Purpose.INSPECT}
    if purpose is Purpose.TRAIN and needs_first_stage(cfg):
        cfg.MODEL.WEIGHTS = ""
    elif not is_trained:
        checkpoint = read_checkpoint()

    if is_trained and checkpoint.get("classes"):
        classes, sources_of(cfg)["DATASETS.CLASSES"] = checkpoint["classes"], Source.SAVED
    elif cfg.DATASETS.CLASSES and (is_trained or not derivation.replaces_classes(cfg, training)):
        classes = cfg.DATASETS.CLASSES
    else:
        named = list((training or testing).items())[: 1 if is_trained else None]
        classes = distinct_classes({kind: name for name, each in named for kind in each.classes})
        sources_of(cfg)["DATASETS.CLASSES"] = Source.DATA
    set_classes(cfg, classes)
    if purpose in (Purpose.TRAIN, Purpose.RESUME):
        check_training_sets(training, classes)
    check_test_sets(testing, classes)

    scans = [frame for frame in frames_of(training) if frame.scan and not frame.indoor]
    if scans and not is_trained and (scans[0].all_round or not scans[0].calibration):
        set_key(cfg, "INPUT.LIDAR.ALL_ROUND", True, Source.DATA)
    if is_trained:
        derivation.adopt(cfg, saved)
    elif purpose is Purpose.TRAIN or any(x.labels.count(classes) for x in frames_of(training)):
        derivation.derive(cfg, training)
    _allow_for_crowds(cfg, derivation, {**training, **testing}, saved)
    _take_from_weights(cfg, checkpoint)
    if purpose is not Purpose.INSPECT:
        derivation.check(cfg, {**training, **testing})
    cfg.freeze()
    return Resolved(cfg, checkpoint, training, testing)


def _settle_run(cfg: CfgNode, purpose: Purpose, saved: Mapping[str, Any]) -> None:
    """Settle the batch size, the seed, and how scans are read."""
    for key in ("INPUT.LIDAR.COLUMNS", "INPUT.LIDAR.ALL_ROUND"):
        if saved.get(key) and not get_key(cfg, key) and key not in typed_keys(cfg):
            set_key(cfg, key, saved[key], Source.SAVED)
    if purpose is Purpose.RESUME:
        scale_as_saved(cfg, saved)
    elif purpose is Purpose.TRAIN:
        scale_to_processes(cfg, comm.get_world_size())
    else:
        return
    check_batches(cfg)
    if cfg.SEED < 0 and saved:
        set_key(cfg, "SEED", saved["SEED"], Source.SAVED)
    elif cfg.SEED < 0:
        cfg.SEED = int(comm.shared_random_seed())


def _allow_for_crowds(
    cfg: CfgNode, derivation: Derivation, datasets: Datasets, saved: Mapping[str, Any]
) -> None:
    """Raise the limits that the user left open to suit the fullest frame, or as they were saved."""
    crowd = max((x.labels.count(cfg.DATASETS.CLASSES) for x in frames_of(datasets)), default=0)
    for key, factor in derivation.per_object.items():
        wanted = factor * crowd if crowd > derivation.usual_crowd else 0
        if key not in saved.get("DATASETS.KEEP", ()):
            wanted = max(wanted, saved.get(key, 0))
        if key not in cfg.DATASETS.KEEP and wanted > get_key(cfg, key):
            logger.info("For crowded frames: %s %d", key, wanted)
            set_key(cfg, key, wanted, Source.DATA)
    if derivation.per_object and crowd > (most := cfg.TEST.DETECTIONS_PER_IMAGE):
        logger.warning("TEST.DETECTIONS_PER_IMAGE is %d, but a frame has %d objects", most, crowd)


def _take_from_weights(cfg: CfgNode, checkpoint: dict[str, Any]) -> None:
    """Set the keys that the weights work only with, unless the user overrides them."""
    for key, value in sorted(settings_of_weights(cfg, checkpoint).items()):
        if key not in typed_keys(cfg):
            before = get_key(cfg, key)
            set_key(cfg, key, value, Source.SAVED)
            if get_key(cfg, key) != before:
                logger.info("Taking %s %s from the weights", key, value)
