"""Finding the frames that a run would both train on and be scored on."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from dw2d3d.data.dataset import Dataset, Datasets
from dw2d3d.data.io.digests import file_digests
from dw2d3d.errors import UserError

_EMPTY_FILE = 256  # bytes. Two scans with a header and no points are not copies of one frame
_BENCHMARK = re.compile(
    r"(keypoints_)?coco_20\w+|voc_20\w+|(kitti|sunrgbd)(_v1)?(_2d)?_(train|val)"
)


def check_overlap(training: Datasets, testing: Datasets, *, allowed: bool) -> list[str]:
    """Refuse test frames whose scan or image is also trained on, under whatever name.

    A test set that is a whole training set is taken to be meant, as a test of overfitting.
    Copies across a public benchmark's splits are part of its protocol.

    Returns:
        A remark on each overlap that is meant or `allowed`.
    """
    learnt, remarks = [set(_files(dataset)) for dataset in training.values()], []
    for name, dataset in testing.items():
        files = _files(dataset) if dataset.labelled else []  # or it has no scores to raise
        contents = _contents(set().union(*learnt), set(files))
        tested = {contents[file] for file in files}
        sets = [{contents[file] for file in each} for each in learnt]
        sources = {contents[file]: file for each in learnt for file in sorted(each)}
        if not (shared := [file for file in files if contents[file] in sources]):
            continue
        fact = f"{len(shared):,} of the {len(files):,} frames of the test set {name} are also in "
        fact += "the training set"
        is_public = all(map(_BENCHMARK.fullmatch, [name, *training]))
        is_protocol = is_public and all(each.isdisjoint(shared) for each in learnt)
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
    """Values that are equal for equal files. Only a file whose size both sides have is read."""
    sizes = {file: Path(file).stat().st_size for file in {*first, *second} if Path(file).is_file()}
    common = {sizes.get(file) for file in first} & {sizes.get(file) for file in second}
    digests = file_digests(
        file for file, size in sizes.items() if size > _EMPTY_FILE and size in common
    )
    return {file: digests.get(file) or os.path.realpath(file) for file in (*first, *second)}
