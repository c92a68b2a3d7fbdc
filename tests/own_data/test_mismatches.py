"""Inputs that would give a wrong result, or lose a file, if they were taken as they are."""

import json

import numpy as np
import pytest
from PIL import Image

from dw2d3d import Predictor
from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.bin_columns import count_columns
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame, Sensors


def interleaved_scan(firings):
    """x, y and z from a sensor whose beams point down and up by turns."""
    pitch, yaw = np.meshgrid(np.radians([-15, 1, -13, 3]), np.linspace(0, 6.28, firings))
    return 9 * np.stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)], -1).reshape(-1, 3).astype("f4")


@pytest.fixture
def train_on(train_net):
    def train(folder, *arguments):
        data = ["DATASETS.TRAIN", f"lidar:{folder}:train", "DATASETS.TEST", f"lidar:{folder}:val"]
        return train_net("pointpillars_dw", *data, *arguments)

    return train


def test_two_points_are_not_taken_for_one(tmp_path):
    interleaved_scan(1801).tofile(tmp_path / "a.bin")
    with pytest.raises(UserError, match="do not settle it"):
        count_columns([tmp_path / "a.bin"], 0)


def test_the_columns_that_a_user_gave_outlast_the_command(lidar_folder, train_on):
    folder = lidar_folder()
    for number, file in enumerate(sorted(folder.glob("points/*.npy"))):
        interleaved_scan(900 + number).tofile(file.with_suffix(".bin"))
        file.unlink()
    run = train_on(folder, "INPUT.LIDAR.COLUMNS", 3)
    train_on(folder, "--resume", "SOLVER.MAX_ITER", 3)
    train_on(folder, "--eval-only")
    assert (run / "eval/results.json").read_text() == (run / "results.json").read_text()
    assert Predictor(run).cfg.INPUT.LIDAR.COLUMNS == 3


def test_another_scale_of_intensity_is_refused_or_named(lidar_folder, train_on, caplog):
    folder = lidar_folder()
    predictor, scan = Predictor(train_on(folder)), np.load(folder / "points/f0.npy")
    predictor(scan)
    assert "scale ends" not in caplog.text
    # A model that learnt all round is not cut to a camera's view.
    assert len(predictor.as_seen(Frame("f0", points=scan)).points) == len(scan)
    predictor(scan[:, :3])
    assert "reach 0, but the model's scale ends at 1" in caplog.text
    with pytest.raises(UserError, match="the model's scale ends at 1"):
        predictor(scan * (1, 1, 1, 65535))
    for number in (7, 8, 9):
        np.save(folder / f"points/f{number}.npy", scan * (1, 1, 1, 65535))
    with pytest.raises(SystemExit, match="the model's scale ends at 1"):
        train_on(folder, "--eval-only")


def test_a_16_bit_image_is_refused(train_net, tmp_path):
    Image.fromarray(np.full((40, 60), 9000, np.uint16)).save(tmp_path / "hot.png")
    listing = {
        "images": [{"id": 1, "file_name": "hot.png", "height": 40, "width": 60}],
        "categories": [{"id": 1, "name": "Car"}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20]}],
    }
    (tmp_path / "a.json").write_text(json.dumps(listing))
    with pytest.raises(SystemExit, match="has more than 8 bits"):
        train_net("fcos_dw", "DATASETS.TRAIN", f"coco:{tmp_path}/a.json")
    with pytest.raises(SystemExit, match="would replace"):
        main(["check-data", f"coco:{tmp_path}/a.json", "--json", str(tmp_path / "a.json")])


def test_a_split_may_name_a_frame_with_a_space(lidar_folder):
    folder = lidar_folder()
    for file in folder.glob("*/f0.*"):
        file.rename(file.with_stem("scan (2)"))
    (folder / "ImageSets/one.txt").write_text("scan (2)\n")
    (frame,) = load_dataset(f"lidar:{folder}:one", Sensors.LIDAR).frames
    assert frame.name == "scan (2)"


def test_overwriting_spares_what_is_not_ours(train_net, tmp_path):
    run = train_net("fcos_dw")
    (run / "model_200_best.pth").write_text("mine")
    train_net("fcos_dw", "--overwrite")
    assert (run / "model_200_best.pth").exists()
    Image.new("RGB", (60, 40)).save(tmp_path / "a.png")
    (tmp_path / "a.json").write_text("my labels")
    with pytest.raises(SystemExit, match="would replace the data"):
        main(
            ["predict", str(run), str(tmp_path / "a.png"), "--output", str(tmp_path), "--overwrite"]
        )


def test_a_range_that_the_demo_replaced_is_derived(tmp_path):
    own = "MODEL: {META_ARCHITECTURE: PointPillars, POINT_RANGE: [-9, -9, -1, 9, 9, 3]}\n"
    (tmp_path / "own.yaml").write_text(own + "TEST: {DETECTIONS_PER_IMAGE: 7}")
    kept = load_config(tmp_path / "own.yaml", demo=True).DATASETS.KEEP
    assert kept == ("TEST.DETECTIONS_PER_IMAGE",)
