import copy
import json

import pytest
import torch

from dw2d3d.config import load_config
from dw2d3d.engine.domains import domain_of
from dw2d3d.engine.solver import Solver
from dw2d3d.engine.step import GraphedPass, Pass
from dw2d3d.modeling.build import build_detector

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_the_graph_gives_the_eager_pass_and_never_waits_for_the_device(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    overrides = "SOLVER.AMP.ENABLED False MODEL.DW.IOU_THRESHOLD 0.1".split()  # noqa: SIM905
    cfg = load_config("pointpillars_dw", overrides, demo=True)
    domain = domain_of(cfg)
    batches = domain.training_batches(domain.load("synth_train").records)
    torch.manual_seed(0)
    model = build_detector(cfg).train()
    twin = copy.deepcopy(model)
    solver, twin_solver = Solver(cfg, model), Solver(cfg, twin)
    graphed, eager = GraphedPass(cfg, model, domain), Pass(cfg, twin, domain)
    for step in range(8):
        batch = batches[range(4 * step, 4 * step + 4)]
        batch = type(batch)(*(tensor.pin_memory() for tensor in batch))
        twin.load_state_dict(model.state_dict())
        twin_solver.gradients.zero_()
        expected = eager(batch)
        torch.cuda.set_sync_debug_mode("error" if step > 4 else "default")
        try:
            report = graphed(batch)
            gradients = solver.gradients.clone()
            solver.update(step, report.values[0])
        finally:
            torch.cuda.set_sync_debug_mode("default")
        assert report.names == expected.names
        torch.testing.assert_close(report.values, expected.values, rtol=2e-3, atol=2e-3)
        assert (gradients - twin_solver.gradients).norm() < 0.02 * gradients.norm()
        for (name, ours), theirs in zip(model.named_buffers(), twin.buffers()):
            torch.testing.assert_close(ours, theirs, rtol=1e-2, atol=1e-2, msg=name)


def test_the_default_gpu_path_learns_a_few_frames(train_net, streets):
    settings = ["MODEL.DEVICE", "cuda", "SOLVER.COMPILE", True, "SOLVER.ACCUMULATE", 2]
    settings += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 300, "INPUT.LIDAR.MAX_TURN", 0]
    settings += ["INPUT.LIDAR.FLIP_PROBABILITY", 0, "INPUT.LIDAR.MAX_SCALING", 0]
    run = train_net("pointpillars_dw", *settings, "DATASETS.TEST", f"kitti:{streets}:train")
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    assert metrics["Car/bev/hard/APall"] > 80


@pytest.mark.parametrize(
    "detector", ["second", "parta2", "mvxnet", "imvoxelnet", "votenet", "imvotenet"]
)
def test_the_eager_detectors_train_and_score(train_net, detector):
    run = train_net(f"{detector}_dw", "MODEL.DEVICE", "cuda", "SOLVER.MAX_ITER", 5)
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    assert metrics.keys() & {"Car/3d/moderate/AP40", "mAP@0.5"}
