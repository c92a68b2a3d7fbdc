"""What a run wrote in a folder from before runs kept a record, as far as the folder shows it."""

from __future__ import annotations

import re
from pathlib import Path

CONFIG_HEADER = "# The whole config of a dw2d3d run.\n"

_OF_TRAINING = ("config.yaml", "last_checkpoint", "metrics.json", "model_final.pth")
_SAVED = re.compile(r"\] Saving .*(?<!first_stage/)\b(model_\w+\.pth)$", re.MULTILINE)
_DETECTIONS = re.compile(
    r"inference/(\d+_\w+/)?(coco_instances_results\.json|detections\.json|\d{6,}\.txt)"
)
_KITTI_RESULT = re.compile(rb"\S+( [-+.\de]+){15}")


def has_our_config(folder: Path) -> bool:
    config = folder / "config.yaml"
    return config.is_file() and config.read_bytes().startswith(CONFIG_HEADER.encode())


def files_of_unrecorded_run(folder: Path) -> set[str]:
    """Its log names its checkpoints, and that of an evaluation names the folder."""
    path = folder / "log.txt"
    log = path.read_text("utf-8", "replace") if path.is_file() else ""
    if has_our_config(folder):
        names = {*_OF_TRAINING, *_SAVED.findall(log)}
    elif re.search(rf"\] The results are in (.*/)?{re.escape(folder.name)}/results\.json", log):
        names = set()
    else:
        return set()
    inference = {str(file.relative_to(folder)): file for file in folder.glob("inference/**/*")}
    detections = [name for name, file in inference.items() if _is_detections(name, file)]
    return {*names, "log.txt", "results.json", *detections}


def _is_detections(name: str, file: Path) -> bool:
    """A user's notes may have a number for a name too, such as a date."""
    if not _DETECTIONS.fullmatch(name) or not file.is_file():
        return False
    return file.suffix != ".txt" or all(
        map(_KITTI_RESULT.fullmatch, file.read_bytes().splitlines())
    )
