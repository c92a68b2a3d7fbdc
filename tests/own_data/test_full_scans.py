"""No limit of KITTI's recipes cuts away a scan, or its objects."""

import json

import numpy as np
import pytest
import torch

from dw2d3d.config import load_config
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.detections import Detections
from tests.own_data.test_deriving import derived

DENSE = np.random.default_rng(0).uniform((20, -12, -2, 0), (69, 12, 0, 1), (150_000, 4))


@pytest.mark.parametrize("config", ["pointpillars", "second"])
def test_a_test_keeps_every_voxel(config):
    voxelizer, points = build_detector(load_config(config)).voxelizer, torch.tensor(DENSE)[None]
    voxels = voxelizer.eval()(points, points[..., 0] > 0)
    assert (voxels.cells >= 0).sum() > 40_000 and voxels.dropped == 0


def test_training_has_capacity_for_a_denser_sensor_under_kittis_classes(own_streets):
    DENSE.astype("f4").tofile(own_streets / "training/velodyne/000004.bin")
    assert derived("second", f"kitti:{own_streets}").MODEL.VOXELS.MAX_VOXELS_TRAIN > 140_000


def test_a_crowded_test_frame_is_scored_and_written_whole(train_net, lidar_folder):
    folder = lidar_folder()
    crowd = (f"{x} {y} -1 0.8 0.6 1.7 0 walker\n" for x in range(5, 35) for y in range(-5, 5))
    (folder / "labels/f9.txt").write_text("".join(crowd))
    data = ["DATASETS.TRAIN", f"lidar:{folder}:train", "DATASETS.TEST", f"lidar:{folder}:val"]
    anything = ["MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0, "MODEL.ANCHOR_HEAD.NMS_THRESH_TEST", 0.9]
    run = train_net("pointpillars_dw", *data, *anything)
    assert len(json.loads((run / "inference/detections.json").read_text())[2]["boxes"]) == 600


def test_packed_objects_do_not_suppress_each_other(lidar_folder):
    folder = lidar_folder(names={"Car": "vehicle"})
    assert derived("pointpillars", f"lidar:{folder}").MODEL.ANCHOR_HEAD.NMS_THRESH_TEST == 0.01
    pallets = torch.tensor([[x, y, -1, 1, 1, 1, 0.0] for x in range(5, 15) for y in range(12)])
    rows = (f"{' '.join(map(str, box))} pallet\n" for box in pallets.tolist())
    (folder / "labels/f0.txt").write_text("".join(rows))
    head = build_detector(derived("pointpillars", f"lidar:{folder}")).head
    loose = (pallets * torch.tensor([1, 1, 1, 1.1, 1.1, 1, 1])).repeat(2, 1)  # each found twice
    found = Detections(loose, torch.full((240,), 0.9), torch.zeros(240, dtype=torch.long))
    assert head.survivors(found).tolist() == list(range(120))


def test_scans_and_boxes_that_never_reach_the_model(train_net, own_streets, caplog):
    for file in own_streets.glob("training/label_2/*.txt"):
        behind = "Car 0 0 0 0 0 0 0 1.5 1.7 4 -3 1.7 -12 0\n"
        file.write_text(5 * behind + file.read_text())
    train_net("pointpillars_dw", data=own_streets)
    assert "outside the camera's view" in caplog.text
    for name in (own_streets / "ImageSets/val.txt").read_text().split():
        (own_streets / f"training/velodyne/{name}.bin").write_bytes(b"")
    with pytest.raises(SystemExit, match="hold no finite point"):
        train_net("pointpillars_dw", "--eval-only", data=own_streets)
