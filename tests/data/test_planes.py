"""Road planes: reading them, and ground-truth sampling onto them."""

import numpy as np
import pytest
import torch

from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.formats.kitti import read_plane
from dw2d3d.data.pipelines.lidar import SceneBatches
from dw2d3d.errors import UserError
from dw2d3d.ops import points_in_boxes
from dw2d3d.structures import Sensors

ON_PLANE = "INPUT.LIDAR.PASTE_ON_PLANE"
PLANE = "# Plane\nWidth 4\nHeight 1\n0.02 -1 0.01 2.5\n"


def with_planes(folder, text):
    (folder / "training/planes").mkdir(exist_ok=True)
    for label in (folder / "training/label_2").iterdir():
        (folder / "training/planes" / label.name).write_bytes(text.encode())
    return load_dataset(f"kitti:{folder}:train", Sensors.LIDAR).frames


def test_pasted_objects_stand_on_the_plane_with_their_points(own_streets):
    frames = with_planes(own_streets, PLANE)
    lowered, plain = (
        SceneBatches(load_config("pointpillars", [ON_PLANE, on]), frames)[range(4)]
        for on in ("True", "False")
    )
    for draws, on_plane in ((lowered, True), (plain, False)):
        boxes = draws.drawn_boxes[draws.drawn_labels >= 0].numpy()
        x, y, z = frames[0].calibration.to_camera(boxes[:, :3] - boxes[:, 5:6] * (0, 0, 0.5)).T
        assert len(boxes) > 20 and (np.abs(0.02 * x - y + 0.01 * z + 2.5) < 1e-3).all() == on_plane
    frame, point = (lowered.owners >= 0).nonzero(as_tuple=True)
    points = lowered.points[:, -lowered.owners.shape[1] :][frame, point]
    boxes = lowered.drawn_boxes[frame, lowered.owners[frame, point]]
    grown = boxes + torch.tensor([0, 0, 0, 0, 0, 1e-4, 0])
    assert points_in_boxes(points[:, None], grown[:, None]).all()
    assert lowered.own_boxes.equal(plain.own_boxes)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff# Matrix\r\nWIDTH 4\r\nHEIGHT 1\r\n\r\n0.02\t-1\t0.01\t2.5\r\n\r\n",
        "-0.04 2 -0.02 -5",
    ],
)
def test_the_same_plane_can_be_saved_in_other_ways(own_streets, text):
    expected = read_plane(with_planes(own_streets, PLANE)[0])
    np.testing.assert_allclose(read_plane(with_planes(own_streets, text)[0]), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no plane"),
        (PLANE.replace(" 2.5", ""), "line 4: expected one plane"),
        (PLANE + "0 -1 0 1.6", "line 5: expected one plane"),
        (PLANE.replace("2.5", "2,5"), "line 4: expected a finite number"),
        ("0 0 1 1.7", "line 1: .* not upright"),
        ("0 0 0 0", "line 1: .* not upright"),
    ],
)
def test_a_broken_plane_is_named(own_streets, text, message):
    with pytest.raises(UserError, match=f"000000.txt.*{message}"):
        read_plane(with_planes(own_streets, text)[0])


def test_a_missing_plane_matters_only_when_pasting_on_it(own_streets):
    frames = with_planes(own_streets, PLANE)
    (own_streets / "training/planes/000002.txt").unlink()
    SceneBatches(load_config("second"), frames)
    with pytest.raises(UserError, match=r"000002\.txt is missing"):
        SceneBatches(load_config("pointpillars"), frames)
