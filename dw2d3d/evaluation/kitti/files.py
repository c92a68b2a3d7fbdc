"""Folders of KITTI labels and results, checked for what would make a score silently wrong."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from dw2d3d.errors import UserError
from dw2d3d.structures import KittiObjects
from dw2d3d.structures.kitti_objects import LEVELS, split_type
from dw2d3d.structures.text import read_lines, read_split

_LABEL_FIELDS = 15


class Submission(NamedTuple):
    labels: list[KittiObjects]
    results: list[KittiObjects]
    notes: list[str]  # what is allowed, but may not be what the user meant


def read_submission(
    label_folder: Path, result_folder: Path, split: Path | None, classes: Sequence[str]
) -> Submission:
    """Read the frames that `split` lists, or else all labelled ones. Each needs both its files."""
    label_files, result_files = _text_files(label_folder), _text_files(result_folder)
    frames = read_split(split) if split else sorted(label_files)
    if not frames:
        raise UserError(f"{label_folder} holds no label files (*.txt)")
    if result_files.keys().isdisjoint(frames) and (result_folder / "data").is_dir():
        result_folder /= "data"  # the devkit's layout
        result_files = _text_files(result_folder)

    _require(frames, label_files, label_folder, f"They are listed in {split}.")
    advice = "A frame with no detections needs an empty file; --split chooses the frames to score."
    _require(frames, result_files, result_folder, advice)

    # One score anywhere makes a line without one an error.
    paths = [result_files[frame] for frame in frames]
    lines = (line for path in paths for _, line in read_lines(path))
    scored = any(len(split_type(line)[1]) >= _LABEL_FIELDS for line in lines)
    labels = [KittiObjects.read(label_files[frame]) for frame in frames]
    results = [KittiObjects.read(path, scored=scored) for path in paths]

    notes = list(_doubts(results, classes))
    if not scored and any(map(len, results)):
        notes.append(f"{result_folder} holds labels, with no scores: every score is taken as 1")
    if unused := sorted(result_files.keys() - frames):
        reason = f"not in {split}" if split else "with no label file"
        notes.append(f"skipped {len(unused)} result file(s) {reason}, such as {unused[0]}.txt")
    for folder, files in ((label_folder, label_files), (result_folder, result_files)):
        if others := sorted({*folder.glob("[!.]*")} - {*files.values()}):
            notes.append(f"skipped {len(others)} file(s) that are no .txt, such as {others[0]}")
    return Submission(labels, results, notes)


def _text_files(folder: Path) -> dict[str, Path]:
    """List a folder's .txt files by frame, leaving out hidden ones such as macOS's ._0001.txt."""
    if not folder.is_dir():
        raise UserError(f"{folder} is not a folder")
    return {x.stem: x for x in folder.glob("[!.]*") if x.suffix.lower() == ".txt"}


def _require(frames: list[str], files: dict[str, Path], folder: Path, advice: str) -> None:
    if missing := [frame for frame in frames if frame not in files]:
        raise UserError(
            f"{folder} has no file for {len(missing)} of {len(frames)} frames, "
            f"such as {missing[0]}.txt. {advice}"
        )


def _doubts(results: list[KittiObjects], classes: Sequence[str]) -> Iterator[str]:
    """Causes of a score of 0 that lie in the files and not in the detector."""
    names = {name.lower() for frame in results for name in frame.names.tolist()}
    if absent := [name for name in classes if name.lower() not in names]:
        yield f"the results hold no {' or '.join(absent)}; --classes chooses the classes to score"
    least = LEVELS["hard"].min_height
    if names and not any((frame.heights_2d >= least).any() for frame in results):
        yield f"no detection's 2D box is {least} pixels high, so all are ignored, in BEV and 3D too"
