from collections import Counter
from itertools import combinations
from random import Random

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat
from shapely import Polygon

from dw2d3d.cli import main
from dw2d3d.data.formats.sunrgbd import CLASSES
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.synth import write_rooms
from dw2d3d.data.synth.rooms.camera import DepthCamera
from dw2d3d.data.synth.rooms.dataset import label
from dw2d3d.data.synth.rooms.room import random_room
from dw2d3d.data.synth.solids import BOX, SCENERY, Material, Part, Scene, assemble
from dw2d3d.errors import UserError
from dw2d3d.ops import box_corners, points_in_boxes
from dw2d3d.structures import Sensors
from tests.data.test_sunrgbd import load

SEED, FRAMES, WIDTH, HEIGHT = 3, 40, 96, 70
LEVEL = np.eye(3)


def inside(points, boxes, margin=0.0):
    grown = boxes + np.array([0, 0, 0, 2, 2, 2, 0]) * margin
    return points_in_boxes(torch.tensor(points).double(), torch.tensor(grown)).numpy()


def pixels_of(frame):
    projected = read_scan(frame) @ frame.calibration.lidar_to_image[:, :3].T
    return projected[:, :2] / projected[:, 2:]


def contents(folder):
    """A MATLAB file's header holds the time, so it is left out."""
    files = folder.glob("*/*")
    return {p.relative_to(folder): p.read_bytes()[116 * (p.suffix == ".mat") :] for p in files}


def boards(*boxes, reflectance=0.5):
    """A scene whose only object is the first of the boxes."""
    model = [Part(BOX, (0, 1), (0, 1), (0, 1), Material((0.5, 0.5, 0.5), reflectance))]
    boxes, owners = np.array(boxes, float), np.array([0] + [SCENERY] * (len(boxes) - 1))
    return Scene(assemble([model] * len(boxes), boxes, owners), ["desk"], boxes[:1])


def parts_of(room):
    """Each object's name and size, and the low and high corners of its parts in its box's frame."""
    for row, (name, box) in enumerate(zip(room.names, room.boxes)):
        cos, sin, own = np.cos(box[6]), np.sin(box[6]), room.solids.owners == row
        rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        centres = (room.solids.centres[own] - box[:3]) @ rotation.T
        radii = np.abs(rotation @ room.solids.axes[own]).sum(2)
        yield name, box[3:6], centres - radii, centres + radii


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("rooms")
    write_rooms(folder, train=FRAMES - 5, val=5, seed=SEED, image_width=WIDTH)
    return folder


@pytest.fixture(scope="module")
def frames(folder):
    return load(folder, None, Sensors.DEPTH | Sensors.CAMERA).frames


@pytest.fixture(scope="module")
def rooms():
    """The rooms that the written frames show."""
    return [random_room(Random(f"{SEED} {number:06d}")) for number in range(1, FRAMES + 1)]


def test_points_project_onto_the_middles_of_their_own_pixels(frames):
    for frame in frames:
        pixels = pixels_of(frame)
        np.testing.assert_allclose(pixels % 1, 0.5, atol=1e-3)
        u, v = pixels.astype(int).T
        assert (np.diff(v * WIDTH + u) > 0).all()
        assert 0.6 < len(pixels) / (WIDTH * HEIGHT) < 1
        with Image.open(frame.image) as image:
            colours = np.array(image)[v, u] / 255
        np.testing.assert_allclose(loadmat(frame.scan)["instance"][:, 3:], colours, 1e-6)


def test_points_in_a_written_box_project_into_its_2d_box(folder, frames):
    for frame, picture in zip(frames, load(folder, None).frames):
        points, pixels, boxes = read_scan(frame), pixels_of(frame), frame.labels.boxes
        above_floor = points[:, 2] > boxes[0, 2] - boxes[0, 5] / 2 + 0.05
        assert len(picture.labels.boxes) == len(boxes)
        for box, within in zip(picture.labels.boxes, inside(points, boxes) & above_floor):
            framed = ((pixels > box[:2]) & (pixels < box[2:])).all(1)
            assert within.sum() >= 10
            assert framed[within].mean() > 0.8  # the rest is noise from what is next to it


def test_points_on_an_object_lie_in_its_box(rooms):
    camera, rng, held = DepthCamera(WIDTH), np.random.default_rng(0), []
    for room in rooms:
        view = camera.look(room.solids, LEVEL)
        points, measured = camera.measure(view, room.solids, LEVEL, rng)
        on_it = room.solids.owners[view.solids[measured]] == np.arange(len(room.boxes))[:, None]
        assert inside(points, room.boxes, 0.15)[on_it].all()
        held += inside(points, room.boxes)[on_it].tolist()
    assert len(held) > 10_000
    assert np.mean(held) > 0.95


def test_boxes_are_tight_but_for_the_margin_at_their_sides_and_top(rooms):
    for room in rooms:
        for _, size, low, high in parts_of(room):
            np.testing.assert_allclose(low.min(0), -size / 2 + (0.015, 0.015, 0), atol=1e-9)
            np.testing.assert_allclose(high.max(0), size / 2 - 0.015, atol=1e-9)


@pytest.mark.parametrize("kind", ["bed", "sofa", "chair", "toilet"])
def test_the_highest_part_is_at_the_back(rooms, kind):
    found = [ends for room in rooms for name, _, *ends in parts_of(room) if name == kind]
    assert found
    assert all(high[high[:, 2].argmax(), 0] < 0 for _, high in found)


def test_objects_stand_apart_on_the_floor_of_a_closed_room(rooms, frames):
    camera = DepthCamera(WIDTH)
    for room, frame in zip(rooms, frames):
        floor = np.percentile(read_scan(frame)[:, 2], 1)
        np.testing.assert_allclose(room.boxes[:, 2] - room.boxes[:, 5] / 2, floor, atol=0.04)
        footprints = map(Polygon, box_corners(torch.tensor(room.boxes))[:, :4, :2].numpy())
        assert not any(a.intersects(b) for a, b in combinations(footprints, 2))
        view = camera.look(room.solids, LEVEL)
        assert (view.solids >= 0).all()


def test_all_classes_are_common_and_face_every_way(frames):
    counts = Counter(name for frame in frames for name in frame.labels.names)
    assert set(counts) == set(CLASSES)
    assert min(counts.values()) >= FRAMES / 10
    assert 3.5 < sum(counts.values()) / FRAMES < 8
    yaws = np.concatenate([frame.labels.boxes[:, 6] for frame in frames])
    assert np.histogram(yaws, 6, (-np.pi, np.pi))[0].all()


def measure_wall(depth, reflectance=0.5):
    camera, wall = (
        DepthCamera(160),
        boards((0, depth + 1, 0, 40, 2, 40, 0), reflectance=reflectance),
    )
    view = camera.look(wall.solids, LEVEL)
    return camera.measure(view, wall.solids, LEVEL, np.random.default_rng(0))


@pytest.mark.parametrize("depth, noise", [(1, 0.0032), (5, 0.032)])
def test_depth_noise_grows_with_distance(depth, noise):
    points, measured = measure_wall(depth)
    assert np.sqrt(np.mean((points[:, 1] - depth) ** 2)) == pytest.approx(noise, rel=0.05)
    assert 0.9 < measured.mean() < 1


@pytest.mark.parametrize("depth, reflectance", [(8.1, 0.5), (2, 0)], ids=["far", "window"])
def test_some_surfaces_give_no_points(depth, reflectance):
    assert len(measure_wall(depth, reflectance)[0]) == 0


def label_board(side=2.0, hidden=0.0):
    """Label a square board at 100 pixels to the metre, whose left is behind another."""
    edge = (hidden - 0.5) * side / 2
    room = boards((0, 5.295, 0, side, 1e-4, side, 0), (edge - 2, 5.295 / 2, 0, 4, 1e-4, 4, 0))
    view = DepthCamera(730).look(room.solids, LEVEL)
    return label(room, view, view.solids >= 0)


def test_the_2d_box_is_the_visible_part_and_the_3d_box_the_whole():
    names, boxes, boxes_2d = label_board(hidden=0.8)
    assert (names.tolist(), boxes[0, 3]) == (["desk"], 2)
    assert boxes_2d.tolist() == [[365 + 60, 265 - 100, 365 + 100, 265 + 100]]


@pytest.mark.parametrize("side, hidden, count", [(2, 0.9, 0), (0.3, 0, 0), (0.4, 0, 1)])
def test_objects_that_show_too_little_have_no_label(side, hidden, count):
    assert [len(column) for column in label_board(side, hidden)] == [count] * 3


def test_frames_are_numbered_from_one_with_training_first(folder):
    for split, numbers in {"train": range(1, 36), "val": range(36, 41)}.items():
        frames = load(folder, split, Sensors.DEPTH | Sensors.CAMERA).frames
        assert [int(frame.name) for frame in frames] == list(numbers)


def test_a_frame_depends_on_the_seed_and_its_number_alone(folder, tmp_path, monkeypatch):
    for seed, threads, same in [(SEED, 1, 12), (SEED, 3, 12), (SEED + 1, 1, 0)]:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        other = tmp_path / f"{seed}-{threads}"
        write_rooms(other, train=1, val=2, seed=seed, image_width=WIDTH)
        assert len(contents(other).items() & contents(folder).items()) == same


@pytest.mark.parametrize(
    "name, value",
    [("train", 0), ("val", 0), ("seed", -1), ("image_width", 63), ("image_width", 2049)],
)
def test_arguments_out_of_range_are_refused_before_anything_is_written(tmp_path, name, value):
    with pytest.raises(UserError, match=f"{name.replace('_', ' ')} must be from"):
        write_rooms(tmp_path / "new", **{"train": 1, "val": 1, name: value})
    assert not (tmp_path / "new").exists()


def test_nothing_is_overwritten(folder):
    with pytest.raises(UserError, match="not an empty folder"):
        write_rooms(folder, train=1, val=1)


def test_the_command_says_how_to_train(tmp_path, capsys):
    main(["synth", str(tmp_path), "--scene", "rooms", "--train", "1", "--val", "1"])
    hint = f"DATASETS.TRAIN sunrgbd:{tmp_path}:train DATASETS.TEST sunrgbd:{tmp_path}:val\n"
    assert capsys.readouterr().out.endswith(hint)
    with Image.open(tmp_path / "image/000002.jpg") as image:
        assert image.size == (730, 530)


def test_the_command_refuses_a_reach_for_rooms(tmp_path):
    with pytest.raises(SystemExit, match="--reach applies only to streets"):
        main(["synth", str(tmp_path), "--scene", "rooms", "--reach", "20"])
