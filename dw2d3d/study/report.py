"""The demo's report, as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
from PIL import Image

from dw2d3d.engine.files import write_text
from dw2d3d.study.pictures import LEAST_SCORE


class Run(NamedTuple):
    metrics: Mapping[str, float]
    last_logged: Mapping[str, float]
    pictures: Sequence[Sequence[Image.Image]]  # the views of each frame


class Comparison(NamedTuple):
    detector: str
    metrics: Mapping[str, str]  # titles, and their keys in a run's metrics
    runs: Mapping[str, Run]  # "Baseline" and "DW"


def write_report(path: Path, comparisons: Sequence[Comparison]) -> None:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["data_url"] = _data_url
    template = environment.get_template("report.html")
    write_text(path, template.render(comparisons=comparisons, least_score=LEAST_SCORE))


def _data_url(picture: Image.Image) -> str:
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
