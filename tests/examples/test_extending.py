"""The examples of docs/extending.md, each in a process of its own, since they register names."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

FOLDER = Path(__file__).parents[2] / "examples" / "extending"
SIZES = {"crate": (1.0, 1.0, 1.0), "pole": (0.6, 0.6, 2.0)}
COMMANDS = "import json, sys, dw2d3d.cli\nfor x in json.loads(sys.argv[1]): dw2d3d.cli.main(x)"


def run(folder, *commands, code=COMMANDS):
    words = json.dumps([list(map(str, command)) for command in commands])
    done = subprocess.run([sys.executable, "-c", code, words], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def write_yard(folder):
    """Objects on a floor, whose points are brighter for one class than for the other."""
    random = np.random.default_rng(0)
    for split, count in (("train", 6), ("val", 3)):
        index = {}
        for number in range(count):
            clouds, boxes = [random.uniform([0, -10, -0.1, 0], [20, 10, -0.05, 0.1], (100, 4))], []
            for kind, size in enumerate(SIZES.values()):
                centre = np.r_[random.uniform([1, 10 * kind - 9], [19, 10 * kind - 2]), size[2] / 2]
                points = centre + random.uniform(-0.5, 0.5, (40, 3)) * (0.2, 0.2, size[2])
                clouds.append(np.c_[points, np.full(40, 0.5 + 0.5 * kind)])
                boxes.append([*centre, *size, 0])
            np.save(folder / f"{split}{number}.npy", np.concatenate(clouds).astype(np.float32))
            index[f"{split}{number}.npy"] = {"names": list(SIZES), "boxes": boxes}
        (folder / f"{split}.json").write_text(json.dumps(index))


def test_the_toy_is_short_and_the_manual_shows_it_whole():
    code = (FOLDER / "toy.py").read_text("utf-8")
    assert len(code.splitlines()) < 80
    assert f"```python\n{code}```\n" in (FOLDER.parents[1] / "docs/extending.md").read_text("utf-8")


def test_a_toy_detector_and_format_go_through_every_command(tmp_path):
    write_yard(tmp_path)
    own = ["--import", FOLDER / "toy.py"]
    config = [*own, "--config-file", FOLDER / "toy.yaml"]
    data = ["DATASETS.TRAIN", "toy:.:train", "DATASETS.TEST", "toy:.:val", "MODEL.DEVICE", "cpu"]
    data += ["DATALOADER.NUM_WORKERS", 0]
    run(
        tmp_path,
        ["check-data", "toy:.:train", *config, "--json", "check.json"],
        ["train", *config, *data, "MODEL.TOY.WIDTH", 24],
        ["predict", "output/toy", "val0.npy", "--output", "found", "--score", 0.5, *own],
        ["compare", *config, "--seeds", 1, "--output", "study", *data, "SOLVER.MAX_ITER", 20],
    )
    check, results, found, report = (
        json.loads((tmp_path / name).read_text())
        for name in (
            "check.json",
            "output/toy/results.json",
            "found/val0.json",
            "study/report.json",
        )
    )
    assert (check["frames"], check["boxes"], check["problems"]) == (6, 12, {})
    assert results["toy:.:val"]["mAP@0.25"] > 90
    assert sorted(found["names"]) == list(SIZES) and (tmp_path / "found/val0_bev.png").exists()
    (row,) = report["comparisons"]
    assert row["domain"] == "3d" and None not in (*row["baseline"], *row["values"])


AGAINST_TRANSFORMERS = """
import json, runpy, sys, torch
from torchvision.ops import box_convert
from dw2d3d.config import load_config
from dw2d3d.modeling.build import build_detector
from dw2d3d.structures.images import GroundTruth2D, ImageBatch

((module, config, *keys),) = json.loads(sys.argv[1])
runpy.run_path(module)
torch.manual_seed(0)
images, sizes = torch.randint(256, (2, 3, 64, 96)).byte(), torch.tensor([[64, 96], [48, 80]])
boxes = torch.tensor([[[8, 8, 40, 30], [30, 20, 70, 44]], [[10, 4, 60, 40], [0, 0, 0, 0.0]]])
batch = ImageBatch(images, sizes, GroundTruth2D(boxes, torch.tensor([[0, 1], [1, -1]])))
shares = box_convert(boxes / torch.tensor([[[96, 64] * 2], [[80, 48] * 2]]), "xyxy", "cxcywh")
logits, guesses = torch.randn(2, 8, 3), torch.rand(2, 8, 4) / 2
logits[0, 0, 0], guesses[0, 0] = 5, shares[0, 0] + 0.01  # which detects its object
targets = [{"class_labels": x[x >= 0], "boxes": y[x >= 0]} for x, y in zip(batch.truth[1], shares)]
figures = []
for enabled in ("False", "True"):
    model = build_detector(load_config(config, [*keys, "MODEL.DW.ENABLED", enabled]))
    model.forward = lambda _: (logits, guesses)
    losses, statistics = model.losses(batch)
    figures.append([sum(losses.values()).item(), statistics["dw/detected"].item()])
stock = model.net.loss_function(logits, targets, "cpu", guesses, model.net.config)[0]
print(json.dumps([stock.item(), *figures]))
"""


@pytest.fixture(scope="module")
def tiny_detr(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    stages = {"hidden_sizes": [8, 8], "depths": [1, 1], "out_features": ["stage2"]}
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_ffn_dim": 32,
        "decoder_ffn_dim": 32,
    }
    backbone = transformers.ResNetConfig(embedding_size=8, layer_type="basic", **stages)
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=8, **layers)
    folder = tmp_path_factory.mktemp("detr")
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    return ["MODEL.DETR.NAME", folder, "MODEL.DEVICE", "cpu"]


def test_detrs_loss_is_its_own_without_dw_and_another_with_it(tiny_detr, tmp_path):
    words = [FOLDER / "detr.py", FOLDER / "detr.yaml", *tiny_detr, "DATASETS.CLASSES", "a,b"]
    stock, without, with_dw = json.loads(run(tmp_path, words, code=AGAINST_TRANSFORMERS))
    assert without == pytest.approx([stock, 1 / 3], rel=1e-5)
    assert with_dw[0] > 1.05 * stock  # the weight has moved to the two that are far off


def test_detr_trains_is_scored_and_predicts(tiny_detr, streets, tmp_path):
    own, image = ["--import", FOLDER / "detr.py"], min((streets / "training/image_2").iterdir())
    keys = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", f"kitti:{streets}:val"]
    keys += ["SOLVER.MAX_ITER", 2, "INPUT.MIN_SIZE_TRAIN", 64, "INPUT.MIN_SIZE_TEST", 64]
    run(
        tmp_path,
        ["train", *own, "--config-file", FOLDER / "detr.yaml", *tiny_detr, *keys],
        ["predict", "output/detr", image, "--output", "found", "--formats", "json", *own],
    )
    (metrics,) = json.loads((tmp_path / "output/detr/results.json").read_text()).values()
    assert "bbox/AP" in metrics
    boxes = np.array(json.loads((tmp_path / "found" / f"{image.stem}.json").read_text())["boxes"])
    # Untrained, each box is in the middle of the image, which is 640 wide before it is resized.
    assert boxes[:, ::2].mean(1) == pytest.approx(np.full(8, 320), abs=40)
