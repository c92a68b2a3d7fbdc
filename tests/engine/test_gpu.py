import json

import pytest
import torch

from benchmarks.harness import DETECTORS
from dw2d3d import Predictor

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
HEADLINES = {"bbox/AP", "Car/3d/moderate/AP40", "mAP@0.5"}


def scores(run):
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    return metrics


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("amp", [False, True], ids=["float32", "bf16"])
@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_trains_scores_resumes_and_predicts(
    train_net, streets, rooms, name, amp, compiled
):
    keys = ["MODEL.DEVICE", "cuda", "SOLVER.AMP.ENABLED", amp, "SOLVER.COMPILE", compiled]
    keys += ["SOLVER.MAX_ITER", 6, "SOLVER.CHECKPOINT_PERIOD", 3]
    run = train_net(f"{name}_dw", *keys)
    log = (run / "log.txt").read_text()
    assert ("agrees with the eager step" in log) == compiled and "goes on eagerly" not in log
    assert scores(run).keys() & HEADLINES

    for lost in ("model_final.pth", "model_0000005.pth", "results.json"):
        (run / lost).unlink()
    (run / "last_checkpoint").write_text("model_0000002.pth")
    train_net(f"{name}_dw", "--resume", *keys)
    assert "from iteration 3" in (run / "log.txt").read_text()
    assert scores(run).keys() & HEADLINES

    predictor = Predictor(run, score=0)
    folder = streets / "training" / ("velodyne" if predictor.sensors.has_points else "image_2")
    found = predictor(min((rooms / "depth" if "votenet" in name else folder).iterdir()))
    assert len(found.boxes) == len(found.scores) > 0


def test_the_default_gpu_path_learns_a_few_frames(train_net, streets):
    settings = ["MODEL.DEVICE", "cuda", "SOLVER.COMPILE", True, "SOLVER.ACCUMULATE", 2]
    settings += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 300, "INPUT.LIDAR.MAX_TURN", 0]
    settings += ["INPUT.LIDAR.FLIP_PROBABILITY", 0, "INPUT.LIDAR.MAX_SCALING", 0]
    run = train_net("pointpillars_dw", *settings, "DATASETS.TEST", f"kitti:{streets}:train")
    assert scores(run)["Car/bev/hard/APall"] > 80
