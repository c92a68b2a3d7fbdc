import copy
import math

import pytest
import torch
from detectron2.solver import build_lr_scheduler, build_optimizer
from torch import nn

from dw2d3d.config import load_config
from dw2d3d.engine.scaling import scale_as_saved, scale_to_processes
from dw2d3d.engine.solver import Solver, lr_factor
from dw2d3d.modeling.build import build_detector


def network():
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(3, 5, 3), nn.GroupNorm(1, 5), nn.Conv2d(5, 2, 3))
    return layers.to(memory_format=torch.channels_last)


def backward(model, step, factor=1.0):
    images = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(step))
    loss = model(images).square().sum() * factor
    loss.backward()
    return loss.detach()


def assert_same_training(cfg, model, twin, twin_update):
    solver = Solver(cfg, model)
    for step in range(cfg.SOLVER.MAX_ITER):
        solver.update(step, backward(model, step))
        twin.zero_grad()
        backward(twin, step)
        twin_update(step)
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    "overrides",
    [
        "SOLVER.STEPS 8,15 SOLVER.BIAS_LR_FACTOR 2",
        "SOLVER.LR_SCHEDULER_NAME WarmupCosineLR SOLVER.WARMUP_ITERS 0 SOLVER.NESTEROV True",
        "SOLVER.STEPS 9 SOLVER.CLIP_GRADIENTS.ENABLED True SOLVER.WARMUP_METHOD constant",
        "SOLVER.STEPS 9 SOLVER.CLIP_GRADIENTS.ENABLED True SOLVER.CLIP_GRADIENTS.CLIP_TYPE norm",
    ],
)
def test_sgd_follows_detectron2(overrides):
    common = "SOLVER.MAX_ITER 20 SOLVER.WARMUP_ITERS 5 SOLVER.BASE_LR 0.002 SOLVER.WEIGHT_DECAY 0.5"
    cfg = load_config("fcos", f"{common} {overrides}".split())
    twin = network()
    optimizer = build_optimizer(cfg, twin)
    scheduler = build_lr_scheduler(cfg, optimizer)
    assert_same_training(cfg, network(), twin, lambda _: (optimizer.step(), scheduler.step()))


def test_cyclic_adamw_follows_pytorch():
    cfg = load_config("pointpillars", ["SOLVER.MAX_ITER", "20", "SOLVER.BASE_LR", "0.001"])
    twin = network()
    optimizer = torch.optim.AdamW(twin.parameters(), betas=(0.95, 0.99), weight_decay=0.01)
    # OneCycleLR peaks at step pct_start × total − 1, and ends at total − 1.
    scheduler = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, total_steps=21, pct_start=9 / 21, div_factor=10, final_div_factor=1e4
    )

    def update(_):
        nn.utils.clip_grad_norm_(twin.parameters(), 35)
        optimizer.step()
        scheduler.step()

    assert_same_training(cfg, network(), twin, update)


@pytest.mark.parametrize("broken", ["loss", "gradient"])
@pytest.mark.parametrize("config", ["fcos", "pointpillars"])
def test_a_step_that_is_not_finite_changes_nothing(config, broken):
    model, twin = network(), network()
    solver, twin_solver = Solver(load_config(config), model), Solver(load_config(config), twin)
    before = copy.deepcopy(model.state_dict())
    backward(model, 0, math.nan if broken == "gradient" else 1)
    assert not solver.update(0, torch.tensor(math.inf if broken == "loss" else 1)).isfinite()
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    solver.update(1, backward(model, 1))
    twin_solver.update(1, backward(twin, 1))
    torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
    assert not model[0].weight.equal(before["0.weight"])


def test_a_cosine_run_no_longer_than_its_warm_up_still_gets_a_learning_rate():
    solver = load_config("fcos_dw_small", ["SOLVER.MAX_ITER", "100"]).SOLVER
    assert max(lr_factor(solver, step) for step in range(100)) > 0.2


def test_only_the_resnet_takes_the_backbones_learning_rate():
    cfg = load_config("imvoxelnet", ["SOLVER.BACKBONE_LR_FACTOR", "0.1"], demo=True)
    model = build_detector(cfg)
    groups = Solver(cfg, model).optimizer.param_groups
    lrs = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    for name, parameter in model.named_parameters():
        factor = 0.1 if name.startswith("backbone.bottom_up") else 1
        assert lrs[parameter] == pytest.approx(factor * cfg.SOLVER.BASE_LR)


@pytest.mark.parametrize(
    ("config", "gpus", "batch", "lr", "steps"),  # as MMDetection3D trains them
    [
        ("second", 6, 48, 0.0018, 6187),
        ("second", 8, 48, 0.0018, 6187),
        ("pointpillars", 8, 48, 0.00098, 12373),  # 0.001, but for the recipe's rounding
        ("parta2", 8, 16, 0.001, 18560),
        ("mvxnet", 8, 16, 0.003, 18560),
        ("imvotenet", 8, 128, 0.008, 7432),
        ("imvotenet_2d", 8, 8, 0.01, 5285),
        ("fcos", 8, 16, 0.01, 90000),
        ("parta2", 4, 16, 0.001, 18560),
        ("mvxnet", 4, 16, 0.003, 18560),
        ("imvoxelnet", 8, 32, 0.0001, 4176),
    ],
)
def test_scaling_to_the_references_batch_gives_its_recipe(config, gpus, batch, lr, steps):
    solver = scale_to_processes(load_config(config), gpus).SOLVER
    assert (batch, steps) == (solver.IMS_PER_BATCH, solver.MAX_ITER)
    assert pytest.approx(lr, rel=2e-3) == solver.BASE_LR


@pytest.mark.parametrize(("gpus", "batch"), [(1, 8), (2, 16), (7, 42), (64, 64)])
def test_a_batch_stays_one_that_the_gpus_can_share(gpus, batch):
    assert batch == scale_to_processes(load_config("second"), gpus).SOLVER.IMS_PER_BATCH


@pytest.mark.parametrize(
    ("config", "gpus", "batch", "steps"),  # as released versions saved them on 8 GPUs
    [("second", 8, 64, 4640), ("pointpillars", 0, 8, 74240)],
)
def test_a_resumed_run_keeps_its_batch_and_schedule(config, gpus, batch, steps):
    cfg = load_config(config)
    scale_as_saved(cfg, {"SOLVER.REFERENCE_WORLD_SIZE": gpus, "SOLVER.IMS_PER_BATCH": batch})
    assert (batch, steps) == (cfg.SOLVER.IMS_PER_BATCH, cfg.SOLVER.MAX_ITER)
