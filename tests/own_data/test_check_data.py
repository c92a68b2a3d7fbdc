import json

import numpy as np
import pytest
from PIL import Image

from dw2d3d.cli import main
from dw2d3d.tools.check_data import check


@pytest.fixture
def check_data(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "_PICTURED_FRAMES", 1)

    def run(name, *arguments):
        outputs = ["--json", tmp_path / "found.json", "--pictures", tmp_path / "pictures"]
        main(["check-data", name, *map(str, [*outputs, *arguments])])
        return json.loads((tmp_path / "found.json").read_text())

    return run


@pytest.mark.parametrize(
    ("name", "frames", "boxes"),
    [
        ("kitti:{}/kitti", 44, 300),
        ("sunrgbd:{}/sunrgbd", 4, 17),
        ("coco:{}/aquarium:val", 190, 1493),
        ("coco:{}/coco_exports/roboflow:test", 5, 43),
        ("coco:{}/coco_exports/cvat:default", 5, 13),
        ("voc:{}/bccd", 364, 4888),
    ],
)
def test_clean_real_data_raises_no_alarm(check_data, real_data, name, frames, boxes):
    found = check_data(name.format(real_data))
    assert (found["frames"], found["boxes"], found["problems"]) == (frames, boxes, {})
    assert np.array(Image.open(found["pictures"][0])).std() > 1


PLANTED = {
    None: lambda b: b,
    "bottom_for_centre": lambda b: np.c_[b[:, :2], b[:, 2] - b[:, 5] / 2, b[:, 3:]],
    "top_for_centre": lambda b: np.c_[b[:, :2], b[:, 2] + b[:, 5] / 2, b[:, 3:]],
    "degrees": lambda b: np.c_[b[:, :6], np.degrees(b[:, 6])],
    "clockwise": lambda b: np.c_[b[:, :6], -b[:, 6]],
    "swapped_l_w": lambda b: b[:, [0, 1, 2, 4, 3, 5, 6]],
    "swapped_l_h": lambda b: b[:, [0, 1, 2, 5, 4, 3, 6]],
    "swapped_w_h": lambda b: b[:, [0, 1, 2, 3, 5, 4, 6]],
    "mirrored": lambda b: b * (1, -1, 1, 1, 1, 1, -1),
    "empty_boxes": lambda b: b + np.eye(7)[2] * 9,
}


@pytest.mark.parametrize("kind", PLANTED)
def test_a_mix_up_planted_in_real_labels_is_named(check_data, lidar_folder, real_data, kind):
    folder = lidar_folder(lambda _, p, b: (p, PLANTED[kind](b)), real_data / "kitti")
    problems = check_data(f"lidar:{folder}")["problems"]
    assert set(problems) - {"empty_boxes"} == {kind} - {None, "empty_boxes"}
    assert kind in problems or not (kind or problems)


@pytest.mark.parametrize(
    ("kind", "overrides"),
    [
        ("out_of_range", "MODEL.POINT_RANGE -40,-40,-3,0,40,1"),
        ("anchors", "MODEL.ANCHOR_HEAD.SIZE.vehicle 0.5,0.5,1 MODEL.ANCHOR_HEAD.NEGATIVE_IOU 0.3"),
        ("intensity", "INPUT.LIDAR.INTENSITY_MAX 255"),
        ("no_objects", "DATASETS.CLASSES Car"),
    ],
)
def test_a_config_that_does_not_suit_the_data(check_data, lidar_folder, kind, overrides, capsys):
    found = check_data(f"lidar:{lidar_folder()}", "--config-file", "second_dw", *overrides.split())
    assert list(found["problems"]) == [kind] and "PROBLEM" in capsys.readouterr().out


def test_millimetres_and_map_coordinates(check_data, lidar_folder):
    folder = lidar_folder(lambda _, p, b: (p * 1000, b * (*[1000] * 6, 1)))
    assert list(check_data(f"lidar:{folder}")["problems"]) == ["units"]
    lidar_folder(lambda _, p, b: (p + np.eye(4)[0] * 5e5, b + np.eye(7)[0] * 5e5))
    found = check_data(f"lidar:{folder}")
    assert not found["problems"] and np.array(Image.open(found["pictures"][0])).std() > 10
    lidar_folder(lambda _, p, b: ((p + np.eye(4)[0] * 5e5).astype("f4"), b + np.eye(7)[0] * 5e5))
    assert list(check_data(f"lidar:{folder}")["problems"]) == ["far_origin"]


def test_kitti_labels_with_no_2d_boxes_would_not_be_scored(check_data, own_streets):
    for label in (own_streets / "training/label_2").iterdir():
        rows = map(str.split, label.read_text().splitlines())
        label.write_text("\n".join(" ".join(row[:4] + ["0"] * 4 + row[8:]) for row in rows))
    assert list(check_data(f"kitti:{own_streets}")["problems"]) == ["kitti_levels"]


PLANTED_2D = {
    "normalised": lambda x, y, w, h: [x / 512, y / 512, w / 512, h / 512],
    "corners_for_size": lambda x, y, w, h: [x, y, x + w, y + h],
    "centre_for_corner": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
    "swapped_x_y": lambda x, y, w, h: [y, x, h, w],
    "outside_image": lambda *box: [2 * value for value in box],
    "tiny_boxes": lambda x, y, w, h: [x, y, 1, 1],
    "anchors": lambda x, y, w, h: [x, y, 4, 4],
    "image_size": lambda *box: box,
}


@pytest.mark.parametrize("kind", PLANTED_2D)
def test_a_mix_up_planted_in_real_2d_labels_is_named(check_data, real_data, tmp_path, kind):
    coco = json.loads((real_data / "aquarium/val.json").read_text())
    (tmp_path / "val").symlink_to(real_data / "aquarium/val")
    for annotation in coco["annotations"]:
        annotation["bbox"] = PLANTED_2D[kind](*annotation["bbox"])
    coco["images"][3]["width"] += kind == "image_size"
    (tmp_path / "val.json").write_text(json.dumps(coco))
    config = "retinanet" if kind == "anchors" else "fcos"
    assert list(check_data(f"coco:{tmp_path}:val", "--config-file", config)["problems"]) == [kind]
