"""Settling a run's classes, and checking its data and overrides against them."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence

from detectron2.config import CfgNode

from dw2d3d.config.values import split_class
from dw2d3d.data.dataset import Dataset, Record, class_names, named_boxes
from dw2d3d.errors import UserError
from dw2d3d.structures.text import plain_name

logger = logging.getLogger(__name__)


def classes_of(datasets: Mapping[str, Dataset]) -> list[str]:
    sources = {kind: name for name, dataset in datasets.items() for kind in dataset.classes}
    class_names(sources)  # which refuses two spellings of one name
    return list(sources)


def set_classes(cfg: CfgNode, classes: Sequence[str], typed: Collection[str]) -> None:
    """`typed` are the overridden keys, in which a misspelt class would change nothing."""
    cfg.DATASETS.CLASSES = tuple(map(str, classes))
    for head in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET, cfg.MODEL.FCOS):
        head.NUM_CLASSES = len(classes)
    for key in typed:
        if split_class(key)[1] not in (None, *cfg.DATASETS.CLASSES):
            raise UserError(f"{key} names none of the classes: {', '.join(classes)}")


def check_training_sets(datasets: Mapping[str, Dataset], classes: Sequence[str]) -> None:
    for name, dataset in datasets.items():
        if not dataset.labelled or not dataset.class_ids:
            raise UserError(f"{name} has no labels to train on")
    known = dict.fromkeys(name for dataset in datasets.values() for name in dataset.class_ids)
    if unknown := [name for name in classes if name not in known]:
        raise UserError(
            f"DATASETS.CLASSES: the training data has no {', '.join(unknown)}; "
            f"its classes are {', '.join(known)}"
        )
    labelled = {name for dataset in datasets.values() for name in labelled_classes(dataset)}
    if absent := [name for name in classes if name not in labelled]:
        others = ", ".join(sorted(labelled - set(classes))) or "none"
        logger.warning(
            "The training data has no box of %s. Labelled, but not among DATASETS.CLASSES: %s",
            *(", ".join(absent), others),
        )


def labelled_classes(dataset: Dataset) -> set[str]:
    return {name for record in dataset.records for name in _names_in(record)}


def _names_in(record: Record) -> list[str]:
    if "annotations" in record:
        return [annotation["category"] for annotation in record["annotations"]]
    return named_boxes(record)[0].tolist()


def check_test_sets(datasets: Mapping[str, Dataset], classes: Sequence[str]) -> None:
    spellings = {plain_name(name): name for name in classes}
    for name, dataset in datasets.items():
        if dataset.class_ids and dataset.class_ids.keys().isdisjoint(classes):
            raise UserError(f"{name} has none of the model's classes ({', '.join(classes)})")
        others = [other for other in dataset.classes if other not in classes]
        for other in others:
            own = spellings.get(plain_name(other))
            if own and own not in dataset.classes:
                raise UserError(f"{name} has a class {other!r}, which the model spells {own!r}")
        if others:
            logger.warning("%s: not scored, as the model lacks them: %s", name, ", ".join(others))
