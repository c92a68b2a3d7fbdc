import pytest
import torch

from dw2d3d.checkpoint.checkpointer import Checkpointer
from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.config.values import set_classes
from dw2d3d.modeling.build import build_detector

# An untrained model detects only if any score will do.
ANY_SCORE = [
    word
    for head in ("FCOS", "RETINANET", "ROI_HEADS", "ANCHOR_HEAD", "VOTE_HEAD")
    for word in (f"MODEL.{head}.SCORE_THRESH_TEST", "0")
]


@pytest.fixture(scope="session")
def untrained(tmp_path_factory):
    """Saves a detector's demo variant, and returns the checkpoint, its config and its model."""

    def save(name, *overrides, classes=None):
        few = ["TEST.DETECTIONS_PER_IMAGE", "12", "MODEL.DEVICE", "cpu"]
        cfg = load_config(f"{name}_dw", [*ANY_SCORE, *few, *map(str, overrides)], demo=True)
        set_classes(cfg, classes or cfg.DATASETS.CLASSES or ["Car", "Pedestrian", "Cyclist"])
        torch.manual_seed(0)
        model = build_detector(cfg).eval()
        if name == "fcos":  # or its boxes would have no area
            model.head.bbox_pred.bias.data += 2
        if name in ("fcos", "pointpillars"):  # or their scores would all but tie
            (model.head.cls_score if name == "fcos" else model.head.conv).weight.data *= 5
        path = tmp_path_factory.mktemp(name) / "model.pth"
        Checkpointer(model, cfg).write(path)
        return path, cfg, model

    return save


@pytest.fixture(scope="session")
def pillars(untrained):
    return untrained("pointpillars")[0]


@pytest.fixture(scope="session")
def fcos(untrained):
    return untrained("fcos")[0]


@pytest.fixture
def predict(tmp_path):
    """Runs the command, and returns its folder."""

    def run(*arguments, output="found"):
        main(["predict", *map(str, arguments), "--output", str(tmp_path / output)])
        return tmp_path / output

    return run
