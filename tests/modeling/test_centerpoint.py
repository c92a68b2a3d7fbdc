import json

import numpy as np
import pytest
import torch

from dw2d3d import Predictor
from dw2d3d.config import load_config
from dw2d3d.config.values import Source
from dw2d3d.engine.resolve import Purpose, resolve
from dw2d3d.modeling.build import build_detector

BOTH = pytest.mark.parametrize("name", ["centerpoint", "centerpoint_voxels"])


@BOTH
def test_it_trains_with_dw_is_scored_and_predicts(train_net, streets, name):
    run = train_net(f"{name}_dw")
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    (logged,) = map(json.loads, (run / "metrics.json").read_text().splitlines())
    assert "Car/3d/moderate/AP40" in metrics and logged.keys() >= {"loss_heatmap", "dw/detected"}
    found = Predictor(run, score=0)(min((streets / "training/velodyne").iterdir()))
    assert found.boxes.shape == (50, 7)


@BOTH
@pytest.mark.parametrize("size", ["", "_small"])
def test_its_settings_follow_from_a_users_scans(tmp_path, name, size):
    random = np.random.default_rng(0)
    for kind in ("points", "labels"):
        (tmp_path / kind).mkdir()
    np.save(tmp_path / "points/a.npy", random.uniform([-8, -8, -1, 0], [8, 8, 1, 1], (5000, 4)))
    places = [(x, y) for x in range(-6, 7, 2) for y in range(-6, 7, 2)]
    (tmp_path / "labels/a.txt").write_text(
        "".join(f"{x} {y} 0 0.4 0.3 1 0 cone\n" for x, y in places)
    )
    keys = ["DATASETS.TRAIN", f"lidar:{tmp_path}", "DATASETS.TEST", "", "MODEL.DEVICE", "cpu"]
    resolved = resolve(load_config(f"{name}_dw{size}", keys), Purpose.TRAIN)
    cfg, head = resolved.cfg, build_detector(resolved.cfg).head
    assert cfg.DATASETS.CLASSES == ("cone",) and head.classes == 1
    assert -10 < cfg.MODEL.POINT_RANGE[0] < -6.2 and 6.2 < cfg.MODEL.POINT_RANGE[3] < 10
    assert max(head.cell) < 0.3 and head.max_detections >= len(places)
    assert resolved.source_of("MODEL.CENTER_HEAD.TOPK_CANDIDATES_TEST") is Source.DATA


def test_fine_tuning_keeps_each_classs_heatmap_under_its_name(train_net):
    first = train_net("centerpoint_dw", "DATASETS.TEST", "", output="first") / "model_final.pth"
    keys = ["MODEL.WEIGHTS", first, "DATASETS.CLASSES", "Cyclist,Car", "SOLVER.BASE_LR", 0]
    second = train_net("centerpoint_dw", *keys, "DATASETS.TEST", "") / "model_final.pth"
    before, after = (torch.load(x)["model"]["head.conv.weight"] for x in (first, second))
    assert torch.equal(after, before[[2, 0, *range(3, 11)]])
