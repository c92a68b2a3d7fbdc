"""Scans in city or UTM coordinates."""

import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat, savemat

from dw2d3d import Predictor
from dw2d3d.data.formats.sunrgbd.labels import Objects
from dw2d3d.data.pipelines.lidar import SceneBatches
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector
from dw2d3d.structures import Calibration
from tests.own_data.test_deriving import derived, pipeline_of, results

UTM = np.array([500_000.0, 5_400_000, 310])


def moved(offset_of):
    def change(number, points, boxes):
        offset = offset_of(number)
        return points + np.r_[offset, 0], boxes + np.r_[offset, 0, 0, 0, 0]

    return change


def test_a_drive_is_learnt_and_its_boxes_come_back_in_place(train_net, lidar_folder, tmp_path):
    folder = lidar_folder(moved(lambda number: UTM + number * np.array([900, -70, 6])))
    name = f"lidar:{folder}:train"
    settings = ["DATASETS.TRAIN", name, "DATASETS.TEST", name, "SOLVER.MAX_ITER", 120]
    for key in ("MAX_TURN", "MAX_SCALING", "FLIP_PROBABILITY", "PASTE_COUNT"):
        settings += [f"INPUT.LIDAR.{key}", 0]
    run = train_net("pointpillars_dw", *settings, "DATASETS.ALLOW_OVERLAP", True)
    assert results(run)["vehicle/AP@0.5"] > 60

    predictor, scan = Predictor(run), np.load(folder / "points/f0.npy")
    found, at_origin = predictor(folder / "points/f0.npy"), predictor(scan - np.r_[UTM, 0])
    written = json.loads((run / "inference/detections.json").read_text())[0]["boxes"]
    assert len(written) > 2
    np.testing.assert_allclose(found.boxes, written, rtol=0, atol=1e-3)
    np.testing.assert_allclose(found.boxes[:, :3] - UTM, at_origin.boxes[:, :3], rtol=0, atol=1e-3)


@pytest.mark.parametrize("offset", [(0, 0, 28), (20, 35, 0), (-2500, 900, -12)])
def test_a_near_origin_trains_as_a_far_one(lidar_folder, offset):
    batches = []
    for each in (UTM, np.array(offset)):
        name = f"lidar:{lidar_folder(moved(lambda _, each=each: each))}"
        pipeline = pipeline_of(derived("pointpillars_dw_small", name))
        frames = pipeline.load(name).frames
        scenes, _ = pipeline.augment(pipeline.training_batches(frames)[range(1)])
        batches.append(scenes.boxes[scenes.labels >= 0])
    np.testing.assert_allclose(*batches, atol=1e-3)


def test_a_short_drive_from_the_origin_is_aligned_too(lidar_folder):
    for step, aligned in ((0, False), (5, True)):
        folder = lidar_folder(moved(lambda number, step=step: np.array([step * number, 0, 0])))
        assert (
            aligned == derived("pointpillars_dw_small", f"lidar:{folder}").INPUT.LIDAR.ALIGN_SCANS
        )


def test_a_range_on_the_map_trains_as_it_does_at_the_origin(lidar_folder):
    batches = []
    for offset in (0 * UTM, UTM):
        name = f"lidar:{lidar_folder(moved(lambda _, offset=offset: offset))}"
        bounds = ",".join(map(str, np.tile(offset, 2) + np.array([0, -16, -3, 32, 16, 1])))
        cfg = derived("pointpillars_dw_small", name, f"MODEL.POINT_RANGE {bounds}")
        draws = SceneBatches(cfg, pipeline_of(cfg).load(name).frames)[range(1)]
        model = build_detector(cfg)
        corner = np.array(model.grid.lower)
        anchor = model.head.anchors(draws.scan_sizes)[0, :3].numpy()
        batches.append(
            np.r_[draws.points[0, :99, :3], draws.own_boxes[0, :2, :3], [anchor]] - corner
        )
    np.testing.assert_allclose(*batches, atol=1e-4)


def test_a_model_of_the_sensors_frame_takes_a_scan_on_the_map(train_net, lidar_folder):
    folder = lidar_folder()
    data = ["DATASETS.TRAIN", f"lidar:{folder}", "DATASETS.TEST", ""]
    run = train_net("pointpillars_dw", *data)
    predictor, scan = Predictor(run, score=0), np.load(folder / "points/f0.npy")
    assert predictor(scan).boxes.dtype == np.float32
    centres = predictor(scan + np.r_[UTM, 0]).boxes[:, :3]
    assert len(centres) > 100 and np.abs(centres - UTM).max() < 60
    with pytest.raises(UserError, match="no point is within"):
        Predictor(run, {"INPUT.LIDAR.SCAN_CENTRE": ""})(scan + np.r_[UTM, 0])


def test_a_camera_sees_the_same_points_on_the_map(streets, own_streets):
    for file in own_streets.glob("training/velodyne/*.bin"):
        np.save(file.with_suffix(".npy"), np.fromfile(file, "f4").reshape(-1, 4) + np.r_[UTM, 0])
        file.unlink()
    for file in own_streets.glob("training/calib/*.txt"):
        camera = Calibration.read(file)
        to_camera = np.c_[camera.lidar_to_camera[:, :3], camera.to_camera(-UTM)]
        Calibration(to_camera, camera.projection).write(file)
    pixels = []
    for name in (f"kitti:{streets}", f"kitti:{own_streets}"):
        pipeline = pipeline_of(derived("mvxnet_dw_small", name, "INPUT.LIDAR.FLIP_PROBABILITY 0"))
        frames = pipeline.load(name).frames
        given = pipeline.test_input(frames[0])
        scenes = pipeline.augment(pipeline.training_batches(frames)[range(1)])[0]
        for point, projection in [
            (given["points"][0], given["projection"]),
            (scenes.boxes[0, 0], scenes.cameras.projections[0]),
        ]:
            assert point[:3].abs().max() < 100
            u, v, depth = projection.numpy() @ np.r_[point[:3], 1]
            pixels.append((u / depth, v / depth))
    np.testing.assert_allclose(pixels[2:], pixels[:2], atol=0.05)


def test_indoor_scenes_on_the_map_train_and_predict_as_at_the_origin(train_net, rooms, tmp_path):
    far = shutil.copytree(rooms, tmp_path / "far")
    for file in far.rglob("depth/*.mat"):
        savemat(file, {"instance": loadmat(file)["instance"][:, :3] + UTM})
    for file in far.rglob("label/*.txt"):
        labels = Objects.read(file)
        labels._replace(boxes=labels.boxes + np.r_[UTM, 0, 0, 0, 0]).write(file)
    still = [x for key in ("MAX_TURN", "MAX_SCALING") for x in (f"INPUT.LIDAR.{key}", 0)]
    predictor = Predictor(train_net("votenet_dw", *still, data=far), score=0)
    seeded, offsets, found = predictor.cfg.clone(), [], []
    seeded.defrost()
    seeded.SEED = 0
    for folder in (rooms, far):
        frames = predictor.pipeline.load(f"sunrgbd:{folder}").frames
        batch = pipeline_of(seeded).training_batches(frames)[range(1)]
        offsets.append(batch.points[0] - batch.boxes[0, 0, :3])
        found.append(predictor(frames[0].scan).boxes)
    np.testing.assert_allclose(*offsets, atol=1e-4)
    assert len(found[0]) > 10
    np.testing.assert_allclose(found[1][0, :3] - UTM, found[0][0, :3], rtol=0, atol=1e-3)
