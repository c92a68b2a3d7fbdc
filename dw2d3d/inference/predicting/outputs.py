"""The result files of frames."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

from dw2d3d.data.dataset import Record
from dw2d3d.errors import UserError
from dw2d3d.inference.predicting.inputs import Frame
from dw2d3d.inference.predictor import CONFIDENT, Predictor
from dw2d3d.viz.frames import Found, draw_frame, is_room, points_of, true_objects
from dw2d3d.viz.page import Scene, scene_of, scenes_page

FRAMES_IN_A_PAGE = 50  # which share one copy of Plotly's 5 MB

_ENDINGS = {
    "json": [".json"],
    "kitti": [".txt"],
    "png": ["_image.png", "_bev.png"],
    "html": [".html"],
}
_BEGINNINGS = {
    ".json": rb'\{"source": ".*", "names": \[',
    ".txt": rb"[^\n]+( [-+.\de]+){15}\r?\n",  # a label has no score
    ".png": rb"(?s)\x89PNG.*tEXtSoftware\0dw2d3d",
    ".html": rb"(?s)<!DOCTYPE html>.*<title>Detections</title>",
}
_START = 8192  # bytes
_OF_DATA_SETS = ("calib", "label", "label_2", "label_v1", "labels", "planes")


class Outputs:
    """Writes these formats into the folder; if none are named, all that suit a frame."""

    def __init__(self, predictor: Predictor, folder: Path, formats: Collection[str]) -> None:
        self.predictor, self.folder, self.named = predictor, folder, formats
        unfit = _unfit_formats(predictor)
        for name in formats:
            if name in unfit:
                raise UserError(f"--formats {name}: {unfit[name]}")
        self.formats = set(formats or _ENDINGS.keys() - unfit)

    def clear_way(self, frames: Sequence[Frame], overwrite: bool) -> None:
        """Make sure that none of the frames' files is there, by refusal or by removal."""
        endings = [ending for name in sorted(self.formats) for ending in _ENDINGS[name]]
        wanted = {(frame.name + ending).casefold() for frame in frames for ending in endings}
        there = sorted(self.folder.iterdir()) if self.folder.exists() else []
        in_the_way = [path for path in there if path.name.casefold() in wanted]
        if not in_the_way:
            return
        files = [file for frame in frames for file in frame.files()]
        # Beside an input, a file of the same name may well be its labels.
        data = {file.resolve() for file in files} | {file.parent.resolve() for file in files}
        for path in in_the_way:
            is_data = {path.resolve(), path.parent.resolve()} & data
            if is_data or path.absolute().parent.name in _OF_DATA_SETS:
                raise UserError(f"a result would replace the data in {path}: set another --output")
            if not _is_result(path):
                raise UserError(
                    f"{path} is in the way, and is no result: move it, or set another --output"
                )
        if not overwrite:
            raise UserError(
                f"{in_the_way[0]} exists. Add --overwrite to replace it, or set another --output."
            )
        for path in in_the_way:
            path.unlink()

    def write(self, frame: Frame, record: Record, found: Found) -> Scene | None:
        """The frame's own files. Returns its part of a page, if pages are written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if "json" in self.formats:
            (self.folder / f"{frame.name}.json").write_text(_as_json(frame, found))
        if "kitti" in self.formats and "calibration" in record:
            from dw2d3d.evaluation.kitti_evaluator import kitti_results  # Numba is slow to import

            kitti_results(*found, record).write(self.folder / f"{frame.name}.txt")
        elif "kitti" in self.named:
            raise UserError(f"{frame.source}: KITTI's format needs a calibration. Give --calib.")
        drawn = found.at_least(CONFIDENT) if self.predictor.score is None else found
        boxes, names = true_objects(record)
        truth = boxes[np.isin(names, self.predictor.classes)].reshape(-1, found.boxes.shape[1])
        if "png" in self.formats:
            views = draw_frame(record, drawn, truth, self.predictor.cfg.MODEL.POINT_RANGE)
            for view, picture in views.items():
                _save_picture(picture, self.folder / f"{frame.name}_{view}.png")
        if "html" not in self.formats:
            return None
        bounds = record.get("point_range")
        forward = (0, 1) if is_room(record) else (1, 0)
        return scene_of(frame.name, points_of(record), *drawn, truth, forward, bounds)

    def write_page(self, scenes: Sequence[Scene]) -> None:
        """Under the name of the first."""
        path = self.folder / f"{scenes[0]['name']}.html"
        path.write_text(scenes_page(scenes), encoding="utf-8")


def _save_picture(picture: Image, path: Path) -> None:
    mark = PngInfo()
    mark.add_text("Software", "dw2d3d")  # which tells it from a user's picture of that name
    # Run-length coding packs a photo as well as the default does, in half the time.
    picture.save(path, compress_type=zlib.Z_RLE, pnginfo=mark, icc_profile=None)


def _is_result(path: Path) -> bool:
    """Whether a file under a result's name is as we write one, or as a kill leaves it."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_START)
    return not start or bool(re.match(_BEGINNINGS[path.suffix.lower()], start))


def _unfit_formats(predictor: Predictor) -> dict[str, str]:
    """Those that the detector cannot write, and why."""
    if not predictor.sensors:
        return dict.fromkeys(("kitti", "html"), "this is for 3D boxes, and the detector is 2D")
    if "depth" in predictor.sensors:
        return {"kitti": "this is an indoor detector"}
    return {}


def _as_json(frame: Frame, found: Found) -> str:
    """Numbers have the fewest digits that give their float32 or float64 back."""
    scores, boxes = (x.astype(str).astype(float).tolist() for x in (found.scores, found.boxes))
    content = {"source": str(frame.source), "names": found.names, "scores": scores, "boxes": boxes}
    return json.dumps(content) + "\n"
