"""Checkpoints from commit 62dc7ea: a tiny PointPillars on `streets`, at steps 3 and 6 of 6."""

import shutil
from pathlib import Path

import torch

from dw2d3d.cli import main

STORED = Path(__file__).with_name("format_1")


def weights(path):
    model = torch.load(path, weights_only=True)["model"]
    return torch.cat([tensor.flatten().float() for tensor in model.values() if tensor.ndim])


def test_format_1_resumes_to_the_weights_that_its_own_version_reached(
    streets, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("streets").symlink_to(streets)
    Path("run").mkdir()
    start = shutil.copy(STORED / "model_0000002.pth", "run")
    Path("old.yaml").write_text(torch.load(start, weights_only=True)["config"])
    main(["train", "--config-file", "old.yaml", "--resume"])
    expected = weights(STORED / "model_final.pth")
    error, change = (weights(path) - expected for path in ("run/model_final.pth", start))
    assert error.norm() < 1e-3 * change.norm()
    main(["train", "--config-file", "old.yaml", "--eval-only"])
    assert Path("run/eval/results.json").read_text() == Path("run/results.json").read_text()
