"""Runs that start from a 2D detector."""

import pytest
import torch

from dw2d3d.modeling.indoor.imvotenet import ImVoteNet

NO_TEST = ("DATASETS.TEST", "")
TINY = ("MODEL.FIRST_STAGE", "demo/imvotenet_2d.yaml")


def weights(folder):
    return torch.load(folder / "model_final.pth", weights_only=True)["model"]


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
    with pytest.raises(SystemExit, match=r"trained with MODEL\.FPN\.OUT_CHANNELS 8"):
        train_net("imvotenet", "MODEL.WEIGHTS", source, "MODEL.FPN.OUT_CHANNELS", 4, output="new")
    with pytest.raises(SystemExit, match="the same classes in the same order"):
        train_net("imvotenet", "MODEL.WEIGHTS", source, "DATASETS.CLASSES", "bed", output="new")


def test_imvotenet_refuses_to_freeze_an_untrained_stage(train_net):
    with pytest.raises(SystemExit, match="needs a Faster R-CNN"):
        train_net("imvotenet", "MODEL.WEIGHTS", "")
    source = train_net("votenet", *NO_TEST, output="points") / "model_final.pth"
    with pytest.raises(SystemExit, match="needs a Faster R-CNN"):
        train_net("imvotenet", "MODEL.WEIGHTS", source)


def test_mvxnet_starts_from_its_first_stage(train_net):
    run = train_net("mvxnet_dw", *TINY, "SOLVER.BASE_LR", 0)
    first, whole = weights(run / "first_stage"), weights(run)
    convolutions = [k for k, v in first.items() if k.startswith("backbone") and v.ndim == 4]
    assert len(convolutions) > 10 and all(whole[name].equal(first[name]) for name in convolutions)
    train_net("mvxnet_dw", *TINY, "--eval-only")


def test_faults_show_before_a_first_stage_is_trained(train_net, tmp_path):
    with pytest.raises(SystemExit, match="one entry for every level"):
        train_net("imvotenet", "MODEL.POINTNET.RADII", 0.2)
    assert not (tmp_path / "run").exists()
