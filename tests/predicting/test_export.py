"""Exported files, run by the code in docs/predicting.md."""

import re

import numpy as np
import onnx
import pytest
from PIL import Image

from dw2d3d import Predictor
from dw2d3d.cli import main
from dw2d3d.errors import UserError
from dw2d3d.inference.exporting import check_graph
from dw2d3d.modeling.onnx_graphs import FcosGraph
from dw2d3d.structures import Calibration
from tests.predicting.test_predictor import assert_same


@pytest.fixture
def export(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/predicting.md").read_text()
    names = {}
    exec(re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1], names)

    def run(checkpoint):
        path = tmp_path / "model.onnx"
        main(["export", str(checkpoint), str(path)])
        nodes = onnx.load(path).graph.node
        dilations = {n for x in nodes for a in x.attribute if a.name == "dilations" for n in a.ints}
        assert dilations == {1} and {node.domain for node in nodes} == {""}
        assert str(pytestconfig.rootpath).encode() not in path.read_bytes()
        return names["Exported"](path)

    return run


def test_pointpillars_with_full_pillars_and_imported_quirks(untrained, export, streets):
    caps = ["MODEL.PILLARS.MAX_POINTS", 4]
    own = ["DATASETS.DERIVED", True, "INPUT.LIDAR.INTENSITY_MAX", 2, "MODEL.MMDET3D_QUIRKS", True]
    path = untrained("pointpillars", *caps, *own, "MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0.01001)[0]
    exported, predictor = export(path), Predictor(path)
    calibration = Calibration.read(streets / "training/calib/000000.txt")
    projection, size = calibration.lidar_to_image, calibration.likely_image_size()[::-1]
    for scan in sorted(streets.glob("training/velodyne/*"))[:3]:
        points = np.fromfile(scan, "f4").reshape(-1, 4)
        assert_same(exported.in_scan(points), predictor(points))
        seen = exported.in_scan(points, projection, *size)
        assert_same(seen, predictor(points, calibration=projection))
    assert exported.in_scan(points[:0])[0].shape == predictor(points[:0]).boxes.shape == (0, 7)


def test_pointpillars_on_a_map_and_on_either_scale_of_intensity(untrained, export, streets):
    place = ["INPUT.LIDAR.ORIGIN", "500008,5400000,308", "INPUT.LIDAR.SCAN_CENTRE"]
    place += [place[1], "MODEL.POINT_RANGE", "500000,5399982.08,307,500035.84,5400017.92,311"]
    own = ["INPUT.LIDAR.ALIGN_SCANS", True, "MODEL.ANCHOR_HEAD.Z", 309]
    path = untrained("pointpillars", *place, *own)[0]
    exported, predictor = export(path), Predictor(path)
    scan = np.fromfile(streets / "training/velodyne/000000.bin", "f4").reshape(-1, 4)
    expected = predictor(scan)
    boxes, names, scores = exported.in_scan(scan * (1, 1, 1, 255) + (7e5, 4e6, 90, 0))
    assert_same((boxes - (7e5, 4e6, 90, 0, 0, 0, 0), names, scores), expected)


def test_fcos_and_that_the_check_can_fail(untrained, export, streets, tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr(
        "dw2d3d.inference.exporting.check_graph",
        lambda model, *rest: (
            checked.append((model.SerializeToString(), *rest)) or check_graph(model, *rest)
        ),
    )
    path, cfg, model = untrained("fcos", "INPUT.FORMAT", "BGR")
    exported, predictor = export(path), Predictor(path)
    image, file = Image.open(next(streets.glob("training/image_2/*"))), tmp_path / "image.png"
    for size in [(640, 193), (150, 333), (900, 90)]:
        image.resize(size).save(file)
        assert_same(exported.in_image(file), predictor(file))

    content, _, frames = checked[0]
    for change in (
        lambda: setattr(model, "test_nms_thresh", 0.01),
        lambda: (setattr(model, "test_nms_thresh", 0.6), model.pixel_mean.add_(20)),
    ):
        change()
        with pytest.raises(UserError, match="differs"):
            check_graph(onnx.load_from_string(content), FcosGraph(cfg, model), frames)


def test_refusals(untrained, pillars, tmp_path):
    (tmp_path / "old.onnx").write_text("mine")
    for checkpoint, name, message in [
        (untrained("second")[0], "new.onnx", "SECOND, and only PointPillars and FCOS"),
        (pillars, "old.onnx", "--overwrite"),
        (pillars, pillars, "must end in .onnx"),
    ]:
        with pytest.raises(SystemExit, match=message):
            main(["export", str(checkpoint), str(tmp_path / name)])
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("name", ["pointpillars", "fcos"])
def test_the_detected_score_and_voting_are_exported(untrained, export, streets, name):
    keys = ["MODEL.DETECTED_SCORE.ENABLED", True, "MODEL.DETECTED_SCORE.POWER_TEST", 0.7]
    path = untrained(name, *keys, "MODEL.DETECTED_SCORE.VOTE_IOU_TEST", 0.3)[0]
    exported, predictor = export(path), Predictor(path)
    if name == "fcos":
        image = streets / "training/image_2/000000.png"
        assert_same(exported.in_image(image), predictor(image))
    else:
        points = np.fromfile(streets / "training/velodyne/000000.bin", "f4").reshape(-1, 4)
        assert_same(exported.in_scan(points), predictor(points))
