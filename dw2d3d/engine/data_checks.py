"""Refusing, before the first step, data that does not suit the run."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from dw2d3d.data.dataset import Datasets
from dw2d3d.data.io.images import check_images
from dw2d3d.data.io.scans import read_scan
from dw2d3d.errors import UserError
from dw2d3d.structures.text import plain_name

logger = logging.getLogger(__name__)


def check_training_sets(datasets: Datasets, classes: Sequence[str]) -> None:
    for name, dataset in datasets.items():
        if not dataset.labelled or not dataset.class_ids:
            raise UserError(f"{name} has no labels to train on")
    known = dict.fromkeys(name for dataset in datasets.values() for name in dataset.class_ids)
    if unknown := [name for name in classes if name not in known]:
        raise UserError(
            f"DATASETS.CLASSES: the training data has no {', '.join(unknown)}; "
            f"its classes are {', '.join(known)}"
        )
    labelled = {name for dataset in datasets.values() for name in dataset.labelled_classes()}
    if absent := [name for name in classes if name not in labelled]:
        others = ", ".join(sorted(labelled - set(classes))) or "none"
        logger.warning(
            "The training data has no box of %s. Labelled, but not among DATASETS.CLASSES: %s",
            *(", ".join(absent), others),
        )


def check_test_sets(datasets: Datasets, classes: Sequence[str]) -> None:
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


def check_readable(datasets: Datasets) -> None:
    """Read every frame now, so that a bad one cannot stop a run after its last step."""
    for name, dataset in datasets.items():
        check_images([frame for frame in dataset.frames if frame.image], name)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda frame: len(read_scan(frame)), dataset.frames))
