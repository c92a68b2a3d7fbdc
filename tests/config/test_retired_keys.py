"""Files that were written when SOLVER.COMPILE_NETWORKS was a key."""

import pytest
import torch
import yaml
from detectron2.config import get_cfg

from dw2d3d import Predictor, add_dw_config
from dw2d3d.config import load_config


def with_retired_key(config):
    tree = yaml.safe_load(config)
    assert "COMPILE_NETWORKS" not in tree["SOLVER"]
    tree["SOLVER"]["COMPILE_NETWORKS"] = True
    return yaml.safe_dump(tree)


def test_a_config_and_an_override_still_load(tmp_path):
    expected = load_config("fcos_dw").dump()
    (tmp_path / "config.yaml").write_text(with_retired_key(expected))
    found = load_config(tmp_path / "config.yaml", ["SOLVER.COMPILE_NETWORKS", "False"]).dump()
    assert yaml.safe_load(found) == yaml.safe_load(expected)


@pytest.mark.parametrize("calls", [1, 2])
def test_detectron2s_own_merging_takes_it(tmp_path, calls):
    (tmp_path / "mine.yaml").write_text("SOLVER: {COMPILE_NETWORKS: True, MAX_ITER: 7}")
    cfg = get_cfg()
    for _ in range(calls):
        add_dw_config(cfg)
    cfg.merge_from_file(tmp_path / "mine.yaml")
    cfg.merge_from_list(["SOLVER.COMPILE_NETWORKS", "True"])
    assert cfg.SOLVER.MAX_ITER == 7 and "COMPILE_NETWORKS" not in cfg.SOLVER


def test_a_checkpoint_still_predicts_and_resumes(train_net):
    few = ["DATASETS.TEST", ""]
    path = train_net("fcos_dw", *few) / "model_final.pth"
    checkpoint = torch.load(path)
    torch.save({**checkpoint, "config": with_retired_key(checkpoint["config"])}, path)
    assert Predictor(path).classes
    train_net("fcos_dw", "--resume", *few, "SOLVER.MAX_ITER", 3)
    assert torch.load(path)["iteration"] == 2
