"""The demo: one 2D and one 3D detector, each without and with DW."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from dw2d3d.config import load_config
from dw2d3d.engine import files, train
from dw2d3d.errors import UserError
from dw2d3d.study.pictures import draw_detections
from dw2d3d.study.report import Comparison, Run, write_report

_ARMS = {"Baseline": "", "DW": "_dw"}  # and their configs' suffixes
_DETECTORS = {
    "FCOS": {"AP50": "bbox/AP50", "AP": "bbox/AP", "AP75": "bbox/AP75"},
    "PointPillars": {
        "Car BEV AP40, moderate": "Car/bev/moderate/AP40",
        "Car 3D AP40, moderate": "Car/3d/moderate/AP40",
        "Three-class 3D AP40, moderate": "mean/3d/moderate/AP40",
    },
}


def run_demo(folder: Path, overrides: Sequence[str] = (), *, overwrite: bool = False) -> Path:
    """Train the four models into the folder, and return their report's path."""
    names = [detector.lower() + suffix for detector in _DETECTORS for suffix in _ARMS.values()]
    if not overwrite and any(files.holds_a_run(folder / name) for name in names):
        raise UserError(f"{folder} already holds a demo: add --overwrite, or name another --output")
    comparisons = []
    for detector, metrics in _DETECTORS.items():
        runs = {
            arm: _run(detector.lower() + suffix, folder, overrides) for arm, suffix in _ARMS.items()
        }
        comparisons.append(Comparison(detector, metrics, runs))
    page = folder / "report.html"
    write_report(page, comparisons)
    return page


def _run(config: str, folder: Path, overrides: Sequence[str]) -> Run:
    output = folder / config
    cfg = load_config(config, [*overrides, "OUTPUT_DIR", str(output)], demo=True)
    if len(cfg.DATASETS.TEST) != 1:
        raise UserError("the demo needs exactly one data set in DATASETS.TEST")
    print(f"Training {config} for {cfg.SOLVER.MAX_ITER} steps; log in {output}/log.txt", flush=True)
    (metrics,) = train(cfg, overwrite=True).values()
    last_logged = json.loads((output / "metrics.json").read_text().splitlines()[-1])
    return Run(metrics, last_logged, draw_detections(cfg, frames=3))
