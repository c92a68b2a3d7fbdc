"""Runs that start from a 2D detector."""

import pytest
import torch
import yaml

from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.engine.first_stage import first_stage_config
from dw2d3d.engine.trainer import Trainer
from dw2d3d.modeling.detectors.imvotenet import ImVoteNet

NO_TEST = ("DATASETS.TEST", "")


def weights(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)["model"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def killed(monkeypatch):
    """Calls a function, and interrupts it after the first step of this detector."""

    def call(detector, function, *arguments):
        def after_step(trainer, original=Trainer.after_step):
            original(trainer)
            if detector == trainer.cfg.MODEL.META_ARCHITECTURE:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
            patch.setattr(Trainer, "after_step", after_step)
            function(*arguments)

    return call


def test_imvotenet_freezes_its_first_stage_and_detects_each_frame_once(train_net, monkeypatch):
    calls, detect = [], ImVoteNet._detect_2d
    monkeypatch.setattr(ImVoteNet, "_detect_2d", lambda *x: calls.append(1) or detect(*x))
    run = train_net("imvotenet_dw", "SOLVER.MAX_ITER", 7, "MODEL.FPN.OUT_CHANNELS", 8, *NO_TEST)
    first, whole = weights(run / "first_stage"), weights(run)
    assert first["backbone.fpn_output3.bias"].shape == (8,) and len(calls) == 6
    torch.testing.assert_close({name: whole[name] for name in first}, first, rtol=0, atol=0)

    # Another run shares that stage, and takes its settings unasked.
    source = run / "first_stage/model_final.pth"
    other = train_net("imvotenet", "MODEL.WEIGHTS", source, *NO_TEST, output="other")
    assert not (other / "first_stage").exists() and weights(other).keys() == whole.keys()
    assert "not found" not in (other / "log.txt").read_text()
    with pytest.raises(SystemExit, match="does not fit"):
        train_net("imvotenet", "MODEL.WEIGHTS", source, "MODEL.FPN.OUT_CHANNELS", 4, output="new")
    with pytest.raises(SystemExit, match="the same classes in the same order"):
        train_net("imvotenet", "MODEL.WEIGHTS", source, "DATASETS.CLASSES", "bed", output="new")


def test_a_runs_own_config_repeats_it_with_a_stage_of_its_own(train_net, tmp_path):
    run, again = train_net("imvotenet", "MODEL.FPN.OUT_CHANNELS", 8, *NO_TEST), tmp_path / "again"
    main(["train", "--config-file", str(run / "config.yaml"), "OUTPUT_DIR", str(again)])
    assert (again / "first_stage/model_final.pth").exists()
    torch.testing.assert_close(weights(again), weights(run), rtol=0, atol=0)


def test_imvotenet_refuses_to_freeze_an_untrained_stage(train_net):
    with pytest.raises(SystemExit, match="needs a Faster R-CNN"):
        train_net("imvotenet", "MODEL.WEIGHTS", "")
    source = train_net("votenet", *NO_TEST, output="points") / "model_final.pth"
    with pytest.raises(SystemExit, match="needs a Faster R-CNN"):
        train_net("imvotenet", "MODEL.WEIGHTS", source)


def test_mvxnet_takes_a_2d_detectors_backbone_and_colours(train_net):
    first = train_net("mvxnet_2d", "INPUT.FORMAT", "BGR", *NO_TEST, output="first")
    run = train_net("mvxnet_dw", "MODEL.WEIGHTS", first / "model_final.pth", "SOLVER.BASE_LR", 0)
    before, after = weights(first), weights(run)
    convolutions = [k for k, v in before.items() if k.startswith("backbone") and v.ndim == 4]
    assert len(convolutions) > 10 and all(after[name].equal(before[name]) for name in convolutions)
    assert load_config(run / "config.yaml").INPUT.FORMAT == "BGR"
    train_net("mvxnet_dw", "--eval-only")


def test_a_refused_command_leaves_the_run_and_its_stage_alone(train_net):
    run = train_net("imvotenet", *NO_TEST)
    before = contents(run)
    for fault in (["INPUT.LIDAR.PASTE_COUNT", 3], ["MODEL.FIRST_STAGE", "nowhere"]):
        with pytest.raises(SystemExit, match=r"must be 0|in the first stage"):
            train_net("imvotenet", "SEED", 9, *fault, "--overwrite")
    assert contents(run) == before


@pytest.mark.parametrize(("stage", "period"), [("GeneralizedRCNN", 1), ("ImVoteNet", 9)])
def test_a_run_that_is_killed_early_resumes_as_itself(train_net, killed, stage, period):
    settings = ["SEED", 1, "SOLVER.CHECKPOINT_PERIOD", period, *NO_TEST]
    unbroken = weights(train_net("imvotenet", *settings, output="unbroken"))
    train_net("imvotenet", *NO_TEST)  # an older run, which must not come back
    killed(stage, train_net, "imvotenet", *settings, "--overwrite")
    with pytest.raises(SystemExit, match=r"(?s)SEED was 1 and is now 2.*--overwrite"):
        train_net("imvotenet", *settings, "SEED", 2, "--resume")
    resumed = weights(train_net("imvotenet", *settings, "--resume"))
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)


def test_a_stage_is_cut_to_the_run_with_its_schedule():
    overrides = ["SOLVER.MAX_ITER", "3000", "SOLVER.IMS_PER_BATCH", "4", "SOLVER.ACCUMULATE", "2"]
    solver = first_stage_config(load_config("imvotenet", overrides)).SOLVER
    assert (solver.MAX_ITER, solver.STEPS) == (3000, (2250,))
    assert (solver.IMS_PER_BATCH, solver.ACCUMULATE, solver.BASE_LR) == (4, 2, 0.005)


@pytest.mark.parametrize("detector", ["mvxnet", "imvotenet"])
def test_a_recipe_leaves_its_stage_whole(detector):
    stage, alone = first_stage_config(load_config(detector)), load_config(f"{detector}_2d")
    ours, own = (yaml.safe_load(cfg.dump()) for cfg in (stage, alone))
    assert all(ours[group] == own[group] for group in ("MODEL", "INPUT", "SOLVER"))
