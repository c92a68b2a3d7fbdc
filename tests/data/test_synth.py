import subprocess
import sys
from itertools import combinations
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image
from shapely import Polygon

from dw2d3d.cli import main
from dw2d3d.data.synth import write_streets
from dw2d3d.data.synth.rays import cast
from dw2d3d.data.synth.solids import (
    BALL,
    BOX,
    POST,
    SCENERY,
    WHEEL,
    Material,
    Part,
    Scene,
    assemble,
)
from dw2d3d.data.synth.streets.dataset import label
from dw2d3d.data.synth.streets.sensors import Camera, Lidar
from dw2d3d.data.synth.streets.street import random_street
from dw2d3d.errors import UserError
from dw2d3d.ops import box_corners, points_in_boxes
from dw2d3d.structures import Calibration, KittiObjects

SMALL = {"reach": 32, "image_width": 640, "azimuth_step": 0.4}
SEED, FRAMES = 3, 30


def plain(shape, colour=(0.5, 0.5, 0.5)):
    return [Part(shape, (0, 1), (0, 1), (0, 1), Material(colour, 0.5))]


def inside(points, boxes, margin):
    grown = boxes + np.array([0, 0, 0, 2, 2, 2, 0]) * margin
    return points_in_boxes(torch.tensor(points).double(), torch.tensor(grown)).numpy()


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.glob("training/*/*")}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streets")
    write_streets(folder, train=FRAMES - 5, val=5, seed=SEED, **SMALL)
    return folder


@pytest.fixture(scope="module")
def frames(folder):
    """Each frame's labelled objects, their LiDAR boxes, its calibration and its points."""
    frames = []
    for name in (folder / "ImageSets/trainval.txt").read_text().split():
        objects = KittiObjects.read(folder / f"training/label_2/{name}.txt")
        objects = objects[objects.names != "DontCare"]
        calibration = Calibration.read(folder / f"training/calib/{name}.txt")
        points = np.fromfile(folder / f"training/velodyne/{name}.bin", np.float32).reshape(-1, 4)
        frames.append((objects, objects.lidar_boxes(calibration), calibration, points))
    return frames


@pytest.mark.parametrize("shape", [BOX, POST, WHEEL, BALL])
@pytest.mark.parametrize("centre", [(4, 0.5, -0.8), (1, 1.6, -0.5)], ids=["ahead", "alongside"])
def test_rays_stop_where_marching_along_them_does(shape, centre):
    rays, size, yaw = Lidar(2).rays, np.array([3.0, 1.2, 1.0]), 0.4
    hits = cast(rays, assemble([plain(shape)], np.array([[*centre, *size, yaw]]), np.array([0])))
    directions = np.stack(np.broadcast_arrays(1, rays.left, rays.up), -1)
    rotation = np.array([[np.cos(yaw), -np.sin(yaw), 0], [np.sin(yaw), np.cos(yaw), 0], [0, 0, 1]])

    def gauge(points):  # 1 on the surface, and less within
        local = (points - centre) @ rotation / (size / 2)
        return np.maximum(np.abs(local).max(-1), np.linalg.norm(local * shape, axis=-1))

    met = hits.solids == 0
    assert met.sum() > 50
    assert (hits.silhouettes[0] == met).all()
    for depth in np.arange(0.02, 6, 0.02):
        assert (hits.depths[gauge(directions * depth) < 1] <= depth).all()
    points = directions[met] * hits.depths[met, None]
    np.testing.assert_allclose(gauge(points), 1)
    slopes = np.stack([gauge(points + h) - gauge(points - h) for h in 1e-7 * np.eye(3)])
    np.testing.assert_allclose(
        hits.normals[:, met], slopes / np.linalg.norm(slopes, axis=0), atol=1e-4
    )


def test_points_land_on_the_pixels_of_their_object():
    boxes = np.array([[12, 3, -1, 4, 2, 1.5, 0.5], [15, -4, -1, 2, 2, 1.5, 0]])
    solids = assemble([plain(BOX, (1, 0, 0)), plain(BALL, (0, 1, 0))], boxes, np.arange(2))
    camera, lidar, rng = Camera(1242), Lidar(0.2), np.random.default_rng(0)
    image = np.array(camera.shade(cast(camera.rays, solids), solids, rng))
    points, solid = lidar.measure(cast(lidar.rays, solids), solids, rng)
    u, v, depth = camera.calibration.project(points[:, :3]).T
    colours = image[(v / depth).astype(int), (u / depth).astype(int)]
    for band in range(2):
        on_it = ((colours > 0) == np.eye(3)[band]).all(1)
        assert on_it[solid == band].mean() > 0.97


def test_points_on_an_object_lie_in_its_written_box_and_no_others_do(frames):
    lidar, checked = Lidar(0.4), 0
    for index, (_, boxes, _, _) in enumerate(frames):
        street = random_street(Random(f"{SEED} {index:06d}"), SMALL["reach"])
        hits = cast(lidar.rays, street.solids)
        points, solid = lidar.measure(hits, street.solids, np.random.default_rng(0))
        for box, within in zip(boxes, inside(points, boxes, 0.08)):
            owner = np.linalg.norm(street.boxes[:, :3] - box[:3], axis=1).argmin()
            above_ground = points[:, 2] > -1.68
            on_it = street.solids.owners[solid] == owner
            assert (within == on_it)[above_ground].all()
            checked += on_it.sum()
    assert checked > 10_000


def test_written_points_project_into_the_2d_box_of_their_object(frames):
    for objects, boxes, calibration, points in frames:
        assert (inside(points, boxes, 0.08).sum(1) >= 3).all()
        points = points[(points[:, 2] > -1.68) & calibration.in_view(points[:, :3], (193, 640))]
        pixels = calibration.project(points[:, :3])
        pixels = pixels[:, :2] / pixels[:, 2:]
        for box, within in zip(objects.boxes_2d, inside(points, boxes, 0)):
            assert ((pixels[within] > box[:2] - 3) & (pixels[within] < box[2:] + 3)).all()


def label_board(y, wall_from=None):
    """Label a board 2 m square, 10 m from the camera. A wall hides it leftwards of `wall_from`."""
    boxes = np.array([[10.27, y, -0.08, 0.001, 2, 2, 0], [5.27, 50, 0, 0.001, 4, 4, 0]])
    if wall_from is not None:
        boxes[1, 1] = wall_from / 2 + 2
    solids = assemble([plain(BOX)] * 2, boxes, np.array([0, SCENERY]))
    camera = Camera(1242)
    return label(
        Scene(solids, ["Car"], boxes[:1]), camera, cast(camera.rays, solids), np.zeros(9, int)
    )


def test_the_2d_box_is_the_whole_outline_of_a_hidden_object():
    expected = [610 - 72.1, 173 - 72.1, 610 + 72.1, 173 + 72.1]
    np.testing.assert_allclose(label_board(0, wall_from=0).boxes_2d, [expected], atol=0.5)


@pytest.mark.parametrize("hidden, level", [(0.05, 0), (0.15, 1), (0.45, 1), (0.55, 2), (0.9, -1)])
def test_occlusion_follows_the_hidden_share(hidden, level):
    objects = label_board(0, wall_from=1 - 2 * hidden)
    assert objects.occlusion.tolist() == [level]
    assert objects.names.tolist() == ["DontCare" if level < 0 else "Car"]


def test_truncation_is_the_share_outside_the_image():
    edge = 10 * 610 / 721
    objects = label_board(edge - 0.4)
    assert objects.truncation == pytest.approx([0.3], abs=0.01)
    assert objects.alpha == pytest.approx([np.arctan2(edge - 0.4, 10) - np.pi / 2])
    assert label_board(edge + 0.8).names.tolist() == ["DontCare"]
    assert len(label_board(edge + 1.1)) == 0


def test_objects_stand_apart_on_the_road_and_within_reach(frames):
    for _, boxes, _, _ in frames:
        np.testing.assert_allclose(boxes[:, 2] - boxes[:, 5] / 2, -1.73, atol=1e-3)
        assert (np.abs(boxes[:, :2]) <= (32, 16)).all()
        footprints = map(Polygon, box_corners(torch.tensor(boxes))[:, :4, :2].numpy())
        assert all(a.distance(b) > 0.25 for a, b in combinations(footprints, 2))


@pytest.mark.parametrize(
    "name, fewest, most", [("Car", 4, 7), ("Pedestrian", 1.5, 3.5), ("Cyclist", 1, 3)]
)
def test_each_class_is_common_and_occurs_at_every_difficulty(frames, name, fewest, most):
    levels = []
    for objects, *_ in frames:
        objects = objects[objects.names == name]
        height = objects.boxes_2d[:, 3] - objects.boxes_2d[:, 1]
        levels += sum(
            (height > pixels) & (objects.occlusion <= hidden) & (objects.truncation <= cut)
            for pixels, hidden, cut in [(40, 0, 0.15), (25, 1, 0.3), (25, 2, 0.5)]
        ).tolist()
    assert set(levels) == {0, 1, 2, 3}
    assert fewest <= len(levels) / FRAMES <= most


def test_the_layout_is_kittis(folder):
    assert (folder / "ImageSets/train.txt").read_text().split() == [f"{i:06}" for i in range(25)]
    assert (folder / "ImageSets/val.txt").read_text().split() == [f"{i:06}" for i in range(25, 30)]
    assert len(contents(folder)) == 4 * FRAMES
    with Image.open(folder / "training/image_2/000029.png") as image:
        assert (image.size, image.mode) == ((640, 193), "RGB")


def test_a_frame_depends_on_the_seed_and_its_number_alone(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    for seed in (SEED, SEED + 1):
        write_streets(tmp_path / str(seed), train=1, val=2, seed=seed, **SMALL)
    first = contents(folder)
    assert len(contents(tmp_path / str(SEED)).items() & first.items()) == 12
    shared = contents(tmp_path / str(SEED + 1)).items() & first.items()
    assert {path.parent.name for path, _ in shared} == {"calib"}


@pytest.mark.parametrize("target", [".", "mine.txt"])
def test_nothing_is_overwritten(tmp_path, target):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(UserError, match="not an empty folder"):
        write_streets(tmp_path / target, train=1, val=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize(
    "name, value",
    {
        "train": 0,
        "val": -1,
        "seed": -1,
        "reach": np.nan,
        "image_width": 9,
        "azimuth_step": 0,
    }.items(),
)
def test_arguments_out_of_range_are_refused_before_anything_is_written(tmp_path, name, value):
    with pytest.raises(UserError, match=f"{name.replace('_', ' ')} must be from"):
        write_streets(tmp_path / "new", **{"train": 1, "val": 1, name: value})
    assert not (tmp_path / "new").exists()


def test_the_command_says_how_to_train(tmp_path, capsys):
    main(["synth", str(tmp_path), "--train", "2", "--val", "1", "--image-width", "128"])
    hint = f"DATASETS.TRAIN kitti:{tmp_path}:train DATASETS.TEST kitti:{tmp_path}:val\n"
    assert capsys.readouterr().out.endswith(hint)
    with Image.open(tmp_path / "training/image_2/000002.png") as image:
        assert image.size == (128, 39)


def test_the_command_loads_without_torch_or_numba():
    code = "import sys, dw2d3d.cli.synth; print({'torch', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
