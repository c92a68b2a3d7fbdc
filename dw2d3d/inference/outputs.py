"""The files in which `dw2d3d predict` saves each frame's detections."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from dw2d3d.data.dataset import FORMATS
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms.origin import range_in
from dw2d3d.errors import UserError
from dw2d3d.inference.predictor import CONFIDENT, Predictor
from dw2d3d.structures import Found, Frame, Sensors
from dw2d3d.viz.frames import PICTURE_MARK, draw_frame, save_picture
from dw2d3d.viz.page import Scene, scene_of, scenes_page

FRAMES_IN_A_PAGE = 50  # which share one copy of Plotly's 5 MB

# By format: how its files' names end, and a pattern for how their contents begin.
_OWN_FORMATS: dict[str, tuple[tuple[str, ...], bytes]] = {
    "json": ((".json",), rb'\{"source": ".*", "names": \['),
    "png": (("_image.png", "_bev.png"), PICTURE_MARK),
    "html": ((".html",), rb"(?s)<!DOCTYPE html>.*<title>Detections</title>"),
}
_START = 8192  # bytes
_OF_DATA_SETS = ("calib", "label", "label_2", "label_v1", "labels", "planes")


class Outputs:
    """Writes these formats into the folder; if none are named, all that suit a frame."""

    def __init__(self, predictor: Predictor, folder: Path, formats: Collection[str]) -> None:
        self.predictor, self.folder, self.named = predictor, folder, formats
        self.scenes: list[Scene] = []  # of the page that is being filled
        self.writers = {name: each.writer for name, each in FORMATS.items() if each.writer}
        of_writers = {name: ((x.suffix,), x.beginning) for name, x in self.writers.items()}
        self.kinds = {**_OWN_FORMATS, **of_writers}
        unfit = _unfit_formats(predictor.sensors)
        for name in formats:
            if name not in self.kinds:
                raise UserError(f"--formats takes {', '.join(self.kinds)}, not {name}")
            if name in unfit:
                raise UserError(f"--formats {name}: {unfit[name]}")
        self.formats = set(formats or {*_OWN_FORMATS, "kitti"} - unfit.keys())

    def clear_way(self, sources: Mapping[str, Sequence[Path]], overwrite: bool) -> None:
        """Remove or refuse earlier results. `sources` gives each frame's input files, by name."""
        endings = [ending for name in sorted(self.formats) for ending in self.kinds[name][0]]
        wanted = {(name + ending).casefold() for name in sources for ending in endings}
        there = sorted(self.folder.iterdir()) if self.folder.exists() else []
        in_the_way = [path for path in there if path.name.casefold() in wanted]
        if not in_the_way:
            return
        files = [file for each in sources.values() for file in each]
        # Beside an input, a file of the same name may well be its labels.
        data = {file.resolve() for file in files} | {file.parent.resolve() for file in files}
        for path in in_the_way:
            is_data = {path.resolve(), path.parent.resolve()} & data
            if is_data or path.absolute().parent.name in _OF_DATA_SETS:
                raise UserError(f"a result would replace the data in {path}: set another --output")
            if not self._is_result(path):
                raise UserError(
                    f"{path} is in the way, and is no result: move it, or set another --output"
                )
        if not overwrite:
            raise UserError(
                f"{in_the_way[0]} exists. Add --overwrite to replace it, or set another --output."
            )
        for path in in_the_way:
            path.unlink()

    def write(self, name: str, source: Path, frame: Frame, found: Found) -> None:
        """Write the frame's own files, and add it to the page if pages are written."""
        self.folder.mkdir(parents=True, exist_ok=True)
        if "json" in self.formats:
            (self.folder / f"{name}.json").write_text(_as_json(source, found))
        for kind in sorted(self.formats & self.writers.keys()):
            if frame.calibration or kind in self.named:  # KITTI's, the default, needs one
                suffix, write, _ = self.writers[kind]
                write(frame, found, self.folder / f"{name}{suffix}")
        drawn = found.at_least(CONFIDENT) if self.predictor.score is None else found
        truth = frame.labels.of_classes(self.predictor.classes).boxes
        truth, bounds = truth.reshape(-1, found.boxes.shape[1]), range_in(frame, self.predictor.cfg)
        if "png" in self.formats:
            for view, picture in draw_frame(frame, drawn, truth, bounds).items():
                save_picture(picture, self.folder / f"{name}_{view}.png")
        if "html" in self.formats:
            forward, points = (0, 1) if frame.indoor else (1, 0), read_scan(frame)[:, :3]
            cut = bounds if frame.has_scan and not frame.indoor else None
            self.scenes.append(scene_of(name, points, *drawn, truth, forward, cut))
        if len(self.scenes) == FRAMES_IN_A_PAGE:
            self.write_page()

    def write_page(self) -> None:
        """Write the frames since the last page, if there are any, under the name of the first."""
        if self.scenes:
            path = self.folder / f"{self.scenes[0]['name']}.html"
            path.write_text(scenes_page(self.scenes), encoding="utf-8")
            self.scenes = []

    def _is_result(self, path: Path) -> bool:
        """Whether a file under a result's name is as we write one, or as a kill leaves it."""
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_START)
        own = (pattern for ends, pattern in self.kinds.values() if path.name.lower().endswith(ends))
        return not start or any(re.match(pattern, start) for pattern in own)


def _unfit_formats(sensors: Sensors) -> dict[str, str]:
    """Give the reason for each format that a detector with these sensors cannot write."""
    unfit = {
        x: "it has other sensors" for x, each in FORMATS.items() if sensors not in each.sensors
    }
    if not sensors.is_3d:
        unfit["kitti"] = unfit["html"] = "this is for 3D boxes, and the detector is 2D"
    return unfit


def _as_json(source: Path, found: Found) -> str:
    """Write each number with the fewest digits that give its float32 or float64 back."""
    scores, boxes = (x.astype(str).astype(float).tolist() for x in (found.scores, found.boxes))
    content = {"source": str(source), "names": found.names, "scores": scores, "boxes": boxes}
    return json.dumps(content) + "\n"
