import json
import shutil

import numpy as np
import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import load_coco_json
from PIL import Image

from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.pipelines import ImagePipeline
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Sensors


def test_kitti_frame_000000_has_its_published_box(real_data, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data))
    scans = load_dataset("kitti_trainval", Sensors.LIDAR)
    frame = next(r for r in scans.frames if r.name == "000000")
    expected = [8.7314, -1.8559, -1.5997 + 1.89 / 2, 1.20, 0.48, 1.89, -1.5808]
    np.testing.assert_allclose(frame.labels.boxes[0], expected, atol=1e-3)
    points = read_scan(frame)  # of a full sweep of 115,384
    assert 15_000 < len(points) < 25_000 and (np.abs(points[:, 1]) < points[:, 0]).all()
    images = load_dataset("kitti_2d_trainval")
    assert [x.name for x in images.frames] == [x.name for x in scans.frames]
    assert list(images.classes) == list(scans.classes) == ["Car", "Pedestrian", "Cyclist"]
    assert sum(frame.labels.count(["Car"]) for frame in images.frames) == 209


def test_kitti_needs_no_images_for_lidar_and_no_scans_for_images(own_streets, streets):
    shutil.rmtree(own_streets / "training/image_2")
    assert len(load_dataset(f"kitti:{own_streets}:val", Sensors.LIDAR).frames) == 3
    with pytest.raises(MissingData, match="image_2 is missing"):
        load_dataset(f"kitti:{own_streets}:val")
    shutil.copytree(streets / "training/image_2", own_streets / "training/image_2")
    shutil.rmtree(own_streets / "training/velodyne")
    assert len(load_dataset(f"kitti:{own_streets}").frames) == 10


def test_points_that_are_not_finite_are_dropped(own_streets):
    frame = load_dataset(f"kitti:{own_streets}", Sensors.LIDAR).frames[0]
    before = read_scan(frame)
    with (own_streets / "training/velodyne/000000.bin").open("ab") as file:
        np.array([[9, 0, 0, np.nan], [np.inf, 0, 0, 0]], np.float32).tofile(file)
    np.testing.assert_array_equal(read_scan(frame), before)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("velodyne/000001.bin", "x" * 20, "000001.bin: 20 bytes"),
        (
            "label_2/000001.txt",
            "\nCar 0 0 0 1 1 9 9 1 0 1 0 0 9 0",
            "000001.txt, line 2: h, w and l",
        ),
        ("calib/000001.txt", "", "000001.txt: no line for P2"),
    ],
)
def test_broken_kitti_files_are_named(own_streets, file, content, message):
    (own_streets / "training" / file).write_text(content)
    with pytest.raises(UserError, match=message):
        load_dataset(f"kitti:{own_streets}:train", Sensors.LIDAR)


def test_coco_is_read_as_detectron2_reads_it(real_data):
    file = real_data / "coco/annotations/instances_val2017.json"
    dataset = load_dataset(f"coco:{file}")
    ours = sorted(dataset.frames, key=lambda frame: frame.name)
    theirs = load_coco_json(str(file), str(real_data / "coco/val2017"), "coco_twin")
    assert list(dataset.classes) == MetadataCatalog.get("coco_twin").thing_classes

    assert len(ours) == len(theirs)
    for frame, given in zip(ours, theirs):
        assert (frame.image, frame.size) == (given["file_name"], (given["height"], given["width"]))
        assert [(a["bbox"], a["category"], a["iscrowd"]) for a in frame.labels.annotations] == [
            (a["bbox"], dataset.classes[a["category_id"]], a["iscrowd"])
            for a in given["annotations"]
        ]


@pytest.mark.parametrize(
    ("name", "images"),
    [("coco:val2017", 50), ("aquarium:val", 190), ("coco_exports/roboflow:test", 5)],
)
def test_coco_folders_are_found_by_split(real_data, name, images):
    assert len(load_dataset(f"coco:{real_data}/{name}").frames) == images


@pytest.fixture
def coco_file(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.png")

    def write(encoding="utf-8", **changes):
        coco = {
            "images": [{"id": 0, "file_name": "a.png", "height": 6, "width": 8}],
            "categories": [{"id": 7, "name": "café"}, {"id": 0, "name": "b"}],
            "annotations": [{"image_id": 0, "category_id": 7, "bbox": [1, 1, 2, 3], **changes}],
        }
        (tmp_path / "x.json").write_text(json.dumps(coco, ensure_ascii=False), encoding)
        return f"coco:{tmp_path}/x.json"

    return write


def test_a_coco_file_may_have_a_bom_and_ids_from_zero(coco_file):
    dataset = load_dataset(coco_file("utf-8-sig"))
    assert dataset.class_ids == {"b": 0, "café": 7}
    assert dataset.frames[0].labels.annotations[0]["area"] == 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"bbox": [1, 2, 3]}, "bbox must be"),
        ({"bbox": [1, 2, -3, 4]}, "bbox must be"),
        ({"category_id": 3}, "no category has id 3"),
        ({"image_id": 3}, "no image has id 3"),
    ],
)
def test_broken_coco_annotations_are_named(coco_file, changes, message):
    with pytest.raises(UserError, match=rf"x.json, annotations\[0\]: {message}"):
        load_dataset(coco_file(**changes))


def test_a_data_set_that_a_user_registered(tmp_path):
    Image.new("RGB", (8, 6)).save(tmp_path / "a.png")
    box = {"category_id": 1, "bbox": [0, 0, 1, 1], "bbox_mode": 0}
    given = {"file_name": str(tmp_path / "a.png"), "annotations": [box]}
    DatasetCatalog.register("own_set", lambda: [given])
    MetadataCatalog.get("own_set").thing_classes = ["x", "y"]
    pipeline = ImagePipeline(load_config("fcos", ["DATASETS.CLASSES", "y"], demo=True))
    batch = pipeline.training_batches(pipeline.load("own_set").frames)[range(1)]
    assert batch.truth.labels[batch.truth.labels >= 0].tolist() == [0]
    with pytest.raises(UserError, match="2D boxes, but this detector needs LiDAR scans"):
        load_dataset("own_set", Sensors.LIDAR)
    with pytest.raises(UserError, match="did you mean kitti_train"):
        load_dataset("kitti_trian", Sensors.LIDAR)


def test_sunrgbd_names_choose_the_split_the_labels_and_the_view(real_data, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(real_data))
    folder = real_data / "sunrgbd/sunrgbd_trainval"
    for prefix, labels in (("sunrgbd", "label"), ("sunrgbd_v1", "label_v1")):
        numbers = (folder / "val_data_idx.txt").read_text().split()
        lines = [(folder / labels / f"{int(n):06d}.txt").read_text().splitlines() for n in numbers]
        scenes = load_dataset(f"{prefix}_val", Sensors.DEPTH).frames
        centres = [[float(line.split()[5]) for line in own] for own in lines]
        assert [frame.labels.boxes[:, 0].tolist() for frame in scenes] == centres
        assert all(len(frame.labels.boxes) for frame in load_dataset(f"{prefix}_2d_val").frames)
