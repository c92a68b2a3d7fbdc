"""Refusing, before the first step, data that does not suit the run."""

from __future__ import annotations

import logging
import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from dw2d3d.data.dataset import Dataset, Datasets
from dw2d3d.data.io.digests import file_digests
from dw2d3d.data.io.images import check_images
from dw2d3d.data.io.scans import read_scan
from dw2d3d.errors import UserError
from dw2d3d.structures.text import plain_name

logger = logging.getLogger(__name__)

_EMPTY_FILE = 256  # bytes. Two scans with a header and no points are not copies of one frame
_BENCHMARK = re.compile(
    r"(keypoints_)?coco_20\w+|voc_20\w+|(kitti|sunrgbd)(_v1)?(_2d)?_(train|val)"
)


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
        ((commonest, count),) = Counter(frame.name for frame in dataset.frames).most_common(1)
        if count > 1:  # their detections would be taken for one frame's
            raise UserError(f"{name} has {count} frames whose name or image_id is {commonest!r}")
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


def check_overlap(training: Datasets, testing: Datasets, *, allowed: bool) -> list[str]:
    """Refuse test frames whose scan or image is also trained on, under whatever name.

    A test set that is a whole training set is taken to be meant, as a test of overfitting.
    Copies across a public benchmark's splits are part of its protocol.

    Returns:
        A remark on each overlap that is meant or `allowed`.
    """
    trained, remarks = [set(_files(dataset)) for dataset in training.values()], []
    for name, dataset in testing.items():
        files = _files(dataset) if dataset.labelled else []  # or it has no scores to raise
        contents = _contents(set().union(*trained), set(files))
        tested = {contents[file] for file in files}
        sets = [{contents[file] for file in each} for each in trained]
        sources = {contents[file]: file for each in trained for file in sorted(each)}
        if not (shared := [file for file in files if contents[file] in sources]):
            continue
        fact = f"{len(shared):,} of the {len(files):,} frames of the test set {name} are also in "
        fact += "the training set"
        is_public = all(map(_BENCHMARK.fullmatch, [name, *training]))
        is_protocol = is_public and all(each.isdisjoint(shared) for each in trained)
        if not (allowed or is_protocol or tested in (*sets, set(sources))):
            source = sources[contents[shared[0]]]
            copy = f", which equals {source}" * (source != shared[0])
            raise UserError(
                f"{fact}, such as {shared[0]}{copy}. Its scores would be too high. Take them out "
                "of one set, or if this is meant, set DATASETS.ALLOW_OVERLAP True."
            )
        remarks.append(f"{fact}, which raises its scores.")
    return remarks


def _files(dataset: Dataset) -> list[str]:
    return [frame.file for frame in dataset.frames if frame.file]


def _contents(first: Collection[str], second: Collection[str]) -> dict[str, str]:
    """A key for each file, equal for equal files. Only sizes found on both sides are hashed."""
    sizes = {file: Path(file).stat().st_size for file in {*first, *second} if Path(file).is_file()}
    common = {sizes.get(file) for file in first} & {sizes.get(file) for file in second}
    digests = file_digests(
        file for file, size in sizes.items() if size > _EMPTY_FILE and size in common
    )
    return {file: digests.get(file) or os.path.realpath(file) for file in (*first, *second)}
