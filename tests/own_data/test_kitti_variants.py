"""KITTI as it is downloaded, and other data as converters put it into KITTI's layout."""

import shutil

import numpy as np
import pytest

from dw2d3d import Predictor
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration, KittiObjects, Sensors
from tests.own_data.test_deriving import derived

P2 = "P2: 1500 0 960 0 0 1500 620 0 0 0 1 0\n"
R0, TR = "R0_rect: 1 0 0 0 1 0 0 0 1\n", "Tr_velo_to_cam: 0 -1 0 0 0 0 -1 0 1 0 0 0\n"
CAR = "Car 0 0 0 100 100 200 160 1.5 1.7 4 -3 1.7 12 0.6955"
SCAN = np.random.default_rng(0).uniform((10, -5, -1.7, 0), (40, 5, 0, 1), (300, 4)).astype("f4")


def write(folder, name="000000", calibration=P2 + R0 + TR, label=CAR, scan=SCAN):
    files = {"calib": calibration.encode(), "label_2": label.encode(), "velodyne": scan.tobytes()}
    for kind, content in files.items():
        (folder / kind).mkdir(parents=True, exist_ok=True)
        (folder / kind / f"{name}.{'bin' if kind == 'velodyne' else 'txt'}").write_bytes(content)


@pytest.fixture
def read_frame(tmp_path):
    def read(columns=0, **changes):
        write(tmp_path / "training", **changes)
        return load_dataset(f"kitti:{tmp_path}", Sensors.LIDAR, columns).frames[0]

    return read


def test_with_no_image_the_view_follows_from_the_calibration(read_frame):
    frame = read_frame()
    assert frame.size == (1240, 1920)
    np.testing.assert_array_equal(read_scan(frame), SCAN)
    kittis = read_frame(calibration="P2: 718 0 600.4 44 0 718 181.5 0 0 0 1 0\n" + R0 + TR)
    assert kittis.size == (375, 1242)
    with pytest.raises(UserError, match=r"000000\.bin: .* no point falls on"):
        read_scan(read_frame(scan=-SCAN))


def test_rows_of_another_length(read_frame):
    wide = np.c_[SCAN, SCAN[:, 3:] + 50, -SCAN[:, 3:]]
    np.testing.assert_array_equal(read_scan(read_frame(6, scan=wide)), SCAN)
    for columns in (0, 4):
        with pytest.raises(UserError, match="COLUMNS"):
            read_frame(columns, scan=wide)


@pytest.mark.parametrize(("degrees", "yaw"), [(15, -2.0045), (-90, 2.4461), (0.5, -2.2663)])
def test_yaw_follows_a_rotated_camera(read_frame, degrees, yaw):
    sin, cos = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    rotated = f"Tr_velo_to_cam: {sin} {-cos} 0 0 0 0 -1 0 {cos} {sin} 0 0"
    frame = read_frame(calibration=P2 + R0 + rotated)
    assert frame.labels.boxes[0, 6] == pytest.approx(yaw, abs=1e-4)
    back = KittiObjects.from_lidar_boxes(frame.labels.boxes, ["Car"], frame.calibration, (9, 9))
    assert back.rotation_y[0] == pytest.approx(0.6955)


@pytest.mark.parametrize(
    "text",
    [
        P2 + P2 + R0 + TR + TR,
        P2 + R0.replace("R0_rect:", "R_rect") + TR.replace("_to_cam:", "_cam"),
        P2 + f"R0_rect: {' '.join(map(str, np.eye(4).flat))}\n" + TR.replace("\n", " 0 0 0 1"),
    ],
    ids=["repeated", "tracking", "square"],
)
def test_calibration_variants(read_frame, text):
    np.testing.assert_equal(
        vars(read_frame(calibration=text).calibration), vars(read_frame().calibration)
    )


def test_matrices_that_would_be_misread(read_frame, tmp_path):
    with pytest.raises(UserError, match="z does not point up"):
        read_frame(calibration=P2 + R0 + "Tr_velo_to_cam: 1 0 0 0 0 1 0 0 0 0 1 0")
    (tmp_path / "a.txt").write_text(P2 + R0 + TR.replace("\n", " 0.3 0 0 1"))  # transposed
    with pytest.raises(UserError, match="line 3: beyond its 3 × 4"):
        Calibration.read(tmp_path / "a.txt")


def test_label_variants(read_frame):
    frame = read_frame(label=f"{CAR} 57 drive_a 0007\n{CAR.replace('Car', 'traffic cone')}")
    assert frame.labels.kitti.names.tolist() == ["Car", "traffic cone"]
    np.testing.assert_array_equal(frame.labels.boxes, read_frame().labels.boxes[[0, 0]])
    with pytest.raises(UserError, match="found 'nan'"):
        read_frame(label=CAR.replace("Car 0", "Car nan") + " 57")


def test_images_of_any_suffix_and_labels_of_no_frame(own_streets, caplog):
    images = sorted((own_streets / "training/image_2").iterdir())
    images[0].rename(images[0].with_suffix(".jpeg"))
    images[1].rename(images[1].with_suffix(".JPG"))
    images[2].unlink()
    assert len(load_dataset(f"kitti:{own_streets}").frames) == 9
    assert "000002.txt" in caplog.text


def test_the_download_needs_no_split_files(tmp_path, monkeypatch, caplog):
    from dw2d3d.structures.kitti_splits import STANDARD_SPLITS

    train, val = (path.read_text().split() for path in STANDARD_SPLITS.values())
    assert (len(train), len(val)) == (3712, 3769)
    assert sorted(train + val) == [f"{number:06d}" for number in range(7481)]

    def frames(split):
        return [int(x.name) for x in load_dataset(f"kitti_{split}", Sensors.LIDAR).frames]

    root = tmp_path / "kitti"
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    for number in range(5):
        write(root / "training", f"{number:06d}")
    write(root / "testing", "000009")
    (root / "data_object_calib/training").mkdir(parents=True)
    shutil.move(root / "training/calib", root / "data_object_calib/training")
    splits = [frames(split) for split in ("train", "val", "trainval", "test")]
    assert splits == [[0, 3], [1, 2, 4], [0, 1, 2, 3, 4], [9]]
    assert "only 3 of the 3769 frames" in caplog.text
    (root / "training/velodyne/000004.bin").unlink()
    with pytest.raises(UserError, match=r"000004\.bin is missing"):
        frames("val")
    (root / "ImageSets").mkdir()
    (root / "ImageSets/train.txt").write_text("000001")  # which the standard val holds
    with pytest.raises(UserError, match=r"val\.txt is missing"):
        frames("val")


def test_intensities_of_a_byte_give_the_same_detections(train_net, streets, own_streets):
    for file in (own_streets / "training/velodyne").iterdir():
        (np.fromfile(file, "f4").reshape(-1, 4) * np.float32([1, 1, 1, 255])).tofile(file)
    quick = ["MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", 0, "DATASETS.TEST", ""]
    runs = [
        train_net("pointpillars_dw", *quick, data=data, output=f"run{number}")
        for number, data in enumerate([streets, own_streets])
    ]
    assert [Predictor(run).cfg.INPUT.LIDAR.INTENSITY_MAX for run in runs] == [1, 255]
    for predictor in map(Predictor, runs):
        units, bytes_ = (
            predictor.pipeline.test_input(
                predictor.as_seen(load_dataset(f"kitti:{x}", Sensors.LIDAR).frames[0])
            )
            for x in (streets, own_streets)
        )
        np.testing.assert_allclose(bytes_["points"], units["points"], atol=1e-6)
        assert 0.2 < units["points"][:, 3].max() <= 1


@pytest.mark.parametrize(
    ("intensities", "top"),
    [
        ([0] * 9 + [200], 255),  # most surfaces return nothing
        ([0.2] * 9 + [30], 30),  # a scale of 0 to 1, but for glints
        ([1, 2, 3], 3),
        ([900, 65535], 66000),
    ],
)
def test_one_sensor_is_read_on_one_scale(own_streets, intensities, top):
    for number, file in enumerate(sorted(own_streets.glob("training/velodyne/*"))):
        scan = np.fromfile(file, "f4").reshape(-1, 4)
        scan[:, 3] = np.resize(intensities[:-1] if number % 2 else intensities, len(scan))
        scan.tofile(file)
    cfg = derived("pointpillars", f"kitti:{own_streets}")
    frames = load_dataset(f"kitti:{own_streets}", Sensors.LIDAR).frames
    for frame, given in zip(frames, map(LidarPipeline(cfg).test_input, frames)):
        highest = read_scan(frame)[:, 3].max()
        assert given["points"][:, 3].max() == pytest.approx(highest / top)
