import json

import pytest

from dw2d3d.cli import main
from dw2d3d.study import compare as studies
from dw2d3d.study.job import carry_out


@pytest.fixture
def quick(streets):
    """Overrides for a few steps on a few frames."""
    data = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", f"kitti:{streets}:train"]
    return [*data, "SOLVER.MAX_ITER", "2", "SOLVER.IMS_PER_BATCH", "2", "MODEL.DEVICE", "cpu"]


@pytest.fixture
def started(monkeypatch):
    """Jobs run in this process, which is quicker. Gives the list of the runs that were started."""
    runs = []

    class Here:
        slots = 1

        def __init__(self, imports, *_):
            self.imports = imports

        def start(self, run):
            runs.append(run)
            carry_out(run, self.imports, "cpu")
            return self

        def done(self):
            return True

    monkeypatch.setattr(studies, "Local", Here)
    return runs


@pytest.fixture
def compare(tmp_path, quick):
    """Runs a study, given as text, in its demo variant. Returns its report.json."""

    def run(text, *arguments, output="out"):
        (tmp_path / "study.yaml").write_text(text, encoding="utf-8")
        options = ["--demo", "--output", tmp_path / output, *quick, *arguments]
        main(["compare", *map(str, [tmp_path / "study.yaml", *options])])
        return json.loads((tmp_path / output / "report.json").read_bytes())

    return run
