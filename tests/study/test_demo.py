import json
import re

import pytest

from dw2d3d.cli import main
from dw2d3d.study.report import Comparison, Run, write_report


def test_the_demo_reports_its_four_runs(streets, tmp_path):
    data = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", f"kitti:{streets}:train"]
    arguments = ["demo", "--output", str(tmp_path), *data, "SOLVER.MAX_ITER", "60"]
    arguments += ["SOLVER.IMS_PER_BATCH", "2", "MODEL.DEVICE", "cpu"]
    main(arguments)
    page = (tmp_path / "report.html").read_text()
    assert "One seed proves nothing" in page
    assert page.count('src="data:image/png') == page.count("src=") == 18
    figures = []
    for run in ("fcos", "fcos_dw"):
        (metrics,) = json.loads((tmp_path / run / "results.json").read_text()).values()
        figures.append(f"{metrics['bbox/AP50']:.1f}")
    assert re.findall(r'"number">([\d.]+)', page)[:2] == figures != ["0.0", "0.0"]
    with pytest.raises(SystemExit, match="already holds a demo"):
        main(arguments)


def test_names_stay_text(tmp_path):
    logged = {f"dw/{name}": 1 for name in ("detected", "mean_iou", "mean_weight", "max_weight")}
    runs = dict.fromkeys(["Baseline", "DW"], Run({"k": 1}, logged, []))
    write_report(tmp_path / "page.html", [Comparison("<script>", {"<script>": "k"}, runs)])
    page = (tmp_path / "page.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page
