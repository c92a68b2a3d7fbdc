"""The readers of both layouts, on frames written here."""

import io
import math
import shutil

import numpy as np
import pytest
from PIL import Image

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import Request
from dw2d3d.data.formats.sunrgbd import CLASSES, read_sunrgbd
from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.formats.sunrgbd.labels import Objects
from dw2d3d.data.formats.sunrgbd.trainval_layout import write_frame, write_splits
from dw2d3d.data.io.scans import read_scan
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Frame, Sensors

DEPTH, BOTH = Sensors.DEPTH, Sensors.DEPTH | Sensors.CAMERA
BED = [1, 4, -0.5, 2.2, 1.6, 1, math.pi / 2]
LINE = "bed 11 6 20 10 1 4 -0.5 0.8 1.1 0.5 0 1"
POINTS = np.arange(18).reshape(3, 6) / 20


@pytest.fixture
def folder(tmp_path):
    image = io.BytesIO()
    Image.new("RGB", (40, 30)).save(image, "JPEG")
    folder = tmp_path / "sunrgbd_trainval"
    for number in (1, 2, 3):
        write_frame(
            folder,
            number,
            points=np.vstack([POINTS, np.full(6, np.nan)]),
            image=image.getvalue(),
            camera=Camera(
                tilt=np.array([[1, 0, 0], [0, 0.8, 0.6], [0, -0.6, 0.8]]),
                intrinsics=np.array([[50, 0, 21], [0, 50, 16], [0, 0, 1]]),
            ),
            objects=Objects(
                names=["bed", "lamp"],
                boxes=np.array([BED, BED]),
                boxes_2d=np.array([[10.5, 5.5, 30.5, 15.5], [3, 3, 3, 9]]),
            ),
        )
    write_splits(folder, [2, 1], [3])
    return folder


def votenet_folder(root, name, number, rows=((1, 4, -0.5, 1.1, 0.8, 0.5, -math.pi / 2, 0),)):
    folder = root / name
    folder.mkdir(exist_ok=True)
    np.savez(folder / f"{number:06d}_pc.npz", pc=POINTS)
    np.save(folder / f"{number:06d}_bbox.npy", np.array(rows))
    return folder


def load(root, split, sensors=Sensors.IMAGE, version=None):
    name = f"{'sunrgbd_v1' if version == 1 else 'sunrgbd'}:{root}"
    return load_dataset(f"{name}:{split}" if split else name, sensors)


def numbers(root, split, version=None):
    return [int(x.name) for x in load(root, split, DEPTH, version).frames]


def test_a_written_frame_reads_back(folder):
    dataset = load(folder, "val", BOTH)
    (frame,) = dataset.frames
    assert (frame.name, frame.size) == ("000003", (30, 40))
    assert frame.labels.names.tolist() == ["bed", "lamp"]
    assert (dataset.classes, list(dataset.class_ids)) == (CLASSES, [*CLASSES, "lamp"])
    np.testing.assert_allclose(frame.labels.boxes, [BED, BED], atol=1e-6)
    np.testing.assert_array_equal(read_scan(frame), POINTS[:, :3].astype("f4"), strict=True)
    # Along the camera's axis, and 0.2 to its right.
    np.testing.assert_allclose(
        frame.calibration.lidar_to_image @ [0.2, 0.8, -0.6, 1], [30.5, 15.5, 1]
    )
    written = (folder / "label/000003.txt").read_text().split()[1:13]
    assert list(map(float, written)) == list(map(float, LINE.split()[1:]))


def test_image_frames_have_the_2d_boxes_with_an_area(folder):
    shutil.rmtree(folder / "depth")
    dataset = load(folder.parent, None)
    assert (len(dataset.frames), dataset.classes) == (3, CLASSES)
    (bed,) = dataset.frames[0].labels.as_annotations()
    assert (bed["category"], bed["bbox"]) == ("bed", [10.5, 5.5, 30.5, 15.5])


def test_splits_and_versions(folder):
    votenet_folder(folder.parent, "x_v2_train", 9)
    (folder / "depth/._000001.mat").touch()
    assert (numbers(folder.parent, "train"), numbers(folder, None)) == ([2, 1], [1, 2, 3])
    with pytest.raises(MissingData, match="label_v1 is missing, which would hold the v1 labels"):
        numbers(folder, "val", 1)

    (folder / "label_v1").mkdir()
    (folder / "label_v1/000003.txt").touch()

    def boxes(version):
        return read_sunrgbd(Request(folder, "val", DEPTH), version).frames[0].labels.boxes.shape

    assert [boxes(None), boxes(2), boxes(1)] == [(2, 7), (2, 7), (0, 7)]
    shutil.rmtree(folder / "label")
    assert boxes(None) == (0, 7)


def test_images_are_needed_only_by_detectors_that_read_them(folder, tmp_path):
    shutil.rmtree(folder / "image")
    shutil.rmtree(folder / "calib")
    (frame,) = load(folder, "val", DEPTH).frames
    assert frame.has_scan and not frame.has_image and frame.calibration is None
    for root in (folder, votenet_folder(tmp_path, "x_val", 1)):
        with pytest.raises(MissingData, match="needs the camera's images"):
            load(root, "val", BOTH)
        with pytest.raises(MissingData, match="needs the camera's images"):
            load(root, "val")


@pytest.mark.parametrize("name", ["depth/000003.mat", "label/000003.txt", "val_data_idx.txt"])
def test_missing_files_show_the_layout(folder, name):
    (folder / name).unlink()
    with pytest.raises(MissingData, match=f"(?s){name} is missing.*prepare_sunrgbd"):
        numbers(folder, "val")


def test_files_as_editors_save_them_and_odd_labels(folder):
    (before,) = load(folder, "val", BOTH).frames
    lines = [LINE.replace("bed", "Night Stand").replace("0.8", "-8e-1"), LINE.replace("1.1", "0")]
    (folder / "label/000003.txt").write_text("\n".join(lines))
    (folder / "val_data_idx.txt").write_text("000003\n")
    for path in folder.rglob("*.txt"):
        text = path.read_text().replace(" ", " \t").replace("\n", " \r\n\r\n")
        path.write_bytes(text.encode("utf-8-sig"))
    (frame,) = load(folder, "val", BOTH).frames
    assert frame.labels.names.tolist() == ["night_stand", "bed"]
    np.testing.assert_allclose(frame.labels.boxes, [BED, [*BED[:3], 0, *BED[4:]]])
    np.testing.assert_array_equal(
        frame.calibration.lidar_to_image, before.calibration.lidar_to_image
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "label/000003.txt",
            f"\n{LINE[:-2]}",
            ", line 2: expected a class and 12 numbers, found 12",
        ),
        ("label/000003.txt", f"{LINE} 0.9", ", line 1: expected a class and 12 numbers, found 14"),
        ("label/000003.txt", LINE.replace("1.1", "NaN"), ", line 1: expected a finite number"),
        ("calib/000003.txt", "1 0 0 0 1 0 0 0 1", ": expected two lines"),
        ("calib/000003.txt", "1 0 0 0 1 0 0 0 1\n1 2", ", line 2: expected 9 numbers, found 2"),
        ("calib/000003.txt", "1 0 0 0 1 0 0 0 1\n5 0 2 0 5 1 0 0 1", ", line 2: expected K column"),
        (
            "calib/000003.txt",
            "5 0 0 0 5 0 2 1 1\n1 0 0 0 1 0 0 0 1",
            ", line 1: Rtilt is not a rot",
        ),
        ("val_data_idx.txt", "3\n1,2", ", line 2: expected one frame number"),
        ("val_data_idx.txt", "3\n3", ", line 2: 3 is already on line 1"),
        ("image/000003.jpg", "", " cannot be read as an image"),
    ],
)
def test_broken_files_are_named(folder, name, text, message):
    (folder / name).write_text(text)
    with pytest.raises(UserError, match=name + message):
        numbers(folder, "val")


def test_clouds_are_read_only_on_request(folder):
    path = folder / "depth/000003.mat"
    path.write_bytes(path.read_bytes()[:150])
    (frame,) = load(folder, "val", DEPTH).frames
    with pytest.raises(UserError, match=r"000003\.mat cannot be read as a point cloud"):
        read_scan(frame)


def test_votenets_layout_gives_the_same_box(tmp_path):
    votenet_folder(tmp_path, "x_val", 8, rows=[])
    folder = votenet_folder(tmp_path, "x_val", 7)
    frame, empty = load(folder, "val", DEPTH).frames
    assert (frame.name, frame.labels.names.tolist()) == ("000007", ["bed"])
    np.testing.assert_allclose(frame.labels.boxes, [BED])
    np.testing.assert_allclose(read_scan(frame), POINTS[:, :3])
    assert (empty.labels.boxes.shape, empty.labels.names.shape) == ((0, 7), (0,))


def test_votenets_folders_are_chosen_by_version_and_split(tmp_path):
    train = votenet_folder(tmp_path, "x_50k_v1_train", 2)
    votenet_folder(tmp_path, "x_50k_v1_val", 1)
    assert (numbers(tmp_path, "train"), numbers(tmp_path, None)) == ([2], [1, 2])
    with pytest.raises(UserError, match=r"no folder named as \*_v1_val"):
        numbers(train, "val")

    votenet_folder(tmp_path, "mine_val", 5)
    with pytest.raises(UserError, match="not all name their label version"):
        numbers(tmp_path, "val")

    votenet_folder(tmp_path, "x_50k_v2_train", 3)
    assert (numbers(tmp_path, "train"), numbers(tmp_path, "train", 1)) == ([3], [2])
    with pytest.raises(UserError, match=r"no folder named as \*_v2_val"):
        numbers(tmp_path, "val")

    votenet_folder(tmp_path, "x_20k_v2_train", 3)
    with pytest.raises(UserError, match="more than one could be train"):
        numbers(tmp_path, "train")
    with pytest.raises(UserError, match="frame 000003 is both"):
        numbers(tmp_path, None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([[1] * 7], r"shape \(N, 8\), found \(1, 7\)"),
        ([[1] * 8, [1] * 7 + [-1]], "row 2: the class is not one of 0 to 9"),
        ([[math.nan] + [1] * 7], "row 1: a number is not finite"),
        (np.ones((1, 8), object), "allow_pickle=False"),
    ],
)
def test_broken_box_arrays_are_named(tmp_path, rows, message):
    with pytest.raises(UserError, match=rf"000001_bbox\.npy.*{message}"):
        numbers(votenet_folder(tmp_path, "x_val", 1, rows), None)


@pytest.mark.parametrize(
    ("points", "message"), [(POINTS.astype(object), "allow_pickle=False"), (POINTS[0], "shape")]
)
def test_broken_point_arrays_are_named(tmp_path, points, message):
    np.savez(tmp_path / "000001_pc.npz", pc=points)
    with pytest.raises(UserError, match=rf"000001_pc\.npz.*{message}"):
        read_scan(Frame("a", scan=tmp_path / "000001_pc.npz", indoor=True))
