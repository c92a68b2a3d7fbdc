"""Writing a study's report: report.json, report.md, and report.html, which needs nothing else."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from dw2d3d.data.io.atomic import write_text
from dw2d3d.study.definition import BASELINE
from dw2d3d.study.findings import findings
from dw2d3d.study.plan import Plan
from dw2d3d.study.report import pictures, plots, wording
from dw2d3d.study.runs import write_json
from dw2d3d.study.statistics import MOST_SEEDS, mean_and_sd

Figures = dict[str, Any]  # as in report.json

FILES = ("report.json", "report.md", "report.html", "forest.svg")

_POINTWISE = ("dw", "dw-c", "dw-i", "reversed")  # the others depend on the rest of the batch
_MOST_SURFACES = 6
_PICTURE_SIZE = (720, 720)
_CURVES = {
    "total_loss": "Loss, as the arm weights it",
    "dw/mean_iou": "Mean IoU of the positives",
    "dw/detected": "Detected share of the positives",
    "dw/detected_weight": "Mean weight of the detected",
    "dw/max_weight": "Largest weight",
}


def write_report(plan: Plan, folder: Path, *, smoke: bool = False) -> Figures:
    figures = {"smoke": smoke, **findings(plan)}
    write_json(folder / "report.json", figures)
    forest = plots.forest(figures["comparisons"])
    write_text(folder / "forest.svg", forest)
    write_text(folder / "report.md", _render("report.md", figures))
    page = {
        "forest": forest,
        "surfaces": _surfaces(plan),
        "sections": [_section(plan, figures, detector) for detector in plan.runs],
    }
    write_text(folder / "report.html", _render("report.html", {**figures, **page}))
    return figures


def _section(plan: Plan, figures: Figures, detector: str) -> dict[str, Any]:
    arms = plan.runs[detector]
    row = next(row for row in figures["comparisons"] if row["detector"] == detector)
    tests = arms[BASELINE][0].config["DATASETS.TEST"]
    key = f"{row['dataset']}/" * (len(tests) > 1) + str(row["metric"])
    logs = {arm: [run.log() for run in runs if run.finished] for arm, runs in arms.items()}
    panels = {key: str(row["metric"]), **_CURVES}
    baseline, arm = arms[BASELINE][0], arms[row["arm"]][0]
    gallery = None
    if baseline.finished and arm.finished:
        frames = plan.inputs.dataset(baseline.cfg(), row["dataset"]).frames
        gallery = pictures.gallery(baseline, arm, frames)
    configs = {"The baseline": baseline, "The shared run": baseline.start_from}
    return {
        "detector": detector,
        "curves": plots.curves(logs, panels) if any(logs.values()) else None,
        "arm": row["arm"],
        "dataset": row["dataset"],
        "gallery": gallery,
        "shared": baseline.start_from,
        "configs": {
            title: (run.folder / "config.yaml").read_text(encoding="utf-8")
            for title, run in configs.items()
            if run and run.finished
        },
    }


def _surfaces(plan: Plan) -> str:
    """Plot the weights of the first detector's pointwise arms, or DW's if it has none."""
    configs = [runs[0].config for runs in next(iter(plan.runs.values())).values()]
    chosen = [
        c
        for c in configs
        if c["MODEL.DW.ENABLED"] and c["MODEL.DW.WEIGHTING"].lower() in _POINTWISE
    ]
    variants = []
    for config in chosen or configs[:1]:
        keys = ("WEIGHTING", "IOU_THRESHOLD", "ALPHA", "BETA")
        name, threshold, alpha, beta = (config[f"MODEL.DW.{key}"] for key in keys)
        threshold = max(threshold.values()) if isinstance(threshold, Mapping) else threshold
        variants.append((name, threshold, alpha, beta))
    return plots.weight_surfaces(list(dict.fromkeys(variants))[:_MOST_SURFACES])


def _render(template: str, values: dict[str, Any]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=jinja2.select_autoescape(["html"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.globals.update(pictures=pictures, most_seeds=MOST_SEEDS, mean_and_sd=mean_and_sd)
    words = (wording.figure, wording.spread, wording.interval, wording.verdict, wording.duration)
    environment.filters.update({function.__name__: function for function in words})
    environment.filters.update(data_url=_data_url, markdown=_markdown)
    return environment.get_template(template).render(values)


def _markdown(text: object) -> str:
    """Escape text so that it stays text in Markdown, also in a table's cell."""
    special = r"[\\`*\[\]<>|&$~#]|(?<![^\W_])_|_(?![^\W_])"  # an underscore inside a word is plain
    return re.sub(special, lambda match: f"&#{ord(match[0])};", " ".join(str(text).split()))


def _data_url(picture: Image.Image | str) -> str:
    """Embed a picture, or SVG text. A browser runs no script in an SVG that is an <img>."""
    if isinstance(picture, str):
        return f"data:image/svg+xml;base64,{base64.b64encode(picture.encode()).decode()}"
    file, picture = io.BytesIO(), picture.copy()
    picture.thumbnail(_PICTURE_SIZE)
    picture.save(file, "WEBP", quality=88)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"
