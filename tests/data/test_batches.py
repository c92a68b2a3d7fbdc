"""What training sees: order, ground-truth sampling, augmentation and the cache."""

from collections import Counter
from itertools import combinations

import numpy as np
import pytest
import torch
from PIL import Image
from shapely import Polygon

from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.order import Shuffled
from dw2d3d.data.pipelines.images import ImageBatches
from dw2d3d.data.pipelines.lidar import SceneBatches, store_scans
from dw2d3d.data.transforms.augment import augment
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.ops import box_corners, points_in_boxes
from dw2d3d.structures import Frame, Labels, Sensors

STILL = "INPUT.LIDAR.FLIP_PROBABILITY 0 INPUT.LIDAR.MAX_TURN 0 INPUT.LIDAR.MAX_SCALING 0"


@pytest.fixture(scope="module")
def frames(streets):
    return load_dataset(f"kitti:{streets}:train", Sensors.LIDAR).frames


def scenes(frames, overrides="", positions=range(7)):
    batches = SceneBatches(load_config("pointpillars", overrides.split()), frames)
    return augment(batches[positions])[0]


def rows(points):
    return Counter(map(tuple, points.tolist()))


def test_every_epoch_is_a_new_permutation_and_can_be_entered_anywhere():
    shuffled = Shuffled(np.arange(10), seed=3)
    epochs = shuffled.take(0, 30).reshape(3, 10)
    assert (np.sort(epochs) == np.arange(10)).all() and len(set(map(tuple, epochs))) == 3
    assert shuffled.take(8, 15).tolist() == epochs.ravel()[8:23].tolist()
    assert Shuffled(np.arange(10), seed=4).take(0, 10).tolist() != epochs[0].tolist()


def test_an_epoch_shows_each_frame_once_and_whole(frames):
    plain = scenes(frames, f"{STILL} INPUT.LIDAR.PASTE_COUNT 0")
    seen = [rows(points[mask]) for points, mask in zip(plain.points, plain.point_mask)]
    for frame in frames:
        names, labels = frame.labels.names, plain.labels[seen.index(rows(read_scan(frame)))]
        assert [["Car", "Pedestrian", "Cyclist"][i] for i in labels[labels >= 0]] == names.tolist()


def test_pasted_objects_bring_their_own_points_and_meet_nothing(frames):
    originals = {}
    for frame in frames:
        scan, boxes = torch.from_numpy(read_scan(frame)), torch.tensor(frame.labels.boxes).float()
        for box, inside in zip(boxes, points_in_boxes(scan, boxes)):
            originals[tuple(box[:6].tolist())] = rows(scan[inside])
    pasted = scenes(frames, f"{STILL} INPUT.LIDAR.PASTE_COUNT 9")
    plain = scenes(frames, f"{STILL} INPUT.LIDAR.PASTE_COUNT 0")
    assert (pasted.labels >= 0).sum() > 1.5 * (plain.labels >= 0).sum()
    for points, mask, boxes, labels in zip(*pasted[:4]):
        points, boxes = points[mask], boxes[labels >= 0]
        assert labels[labels >= 0].bincount().max() <= 9
        footprints = [Polygon(corners[:4, :2]) for corners in box_corners(boxes).numpy()]
        assert not any(a.intersects(b) for a, b in combinations(footprints, 2))
        for box, inside in zip(boxes, points_in_boxes(points, boxes)):
            assert rows(points[inside]) == originals[tuple(box[:6].tolist())]


def test_nothing_is_pasted_on_an_object_of_another_class(frames):
    cars = scenes(frames, f"{STILL} INPUT.LIDAR.PASTE_COUNT 0 DATASETS.CLASSES Car")
    others = scenes(frames, f"{STILL} DATASETS.CLASSES Cyclist,Pedestrian")
    for row in range(7):
        boxes = [s.boxes[row][s.labels[row] >= 0] for s in (cars, others)]
        first, second = ([Polygon(c[:4, :2]) for c in box_corners(b).numpy()] for b in boxes)
        assert second and not any(a.intersects(b) for a in first for b in second)


def test_boxes_move_with_their_points_and_keep_their_front(frames):
    def front_counts(batch):
        boxes = batch.boxes.clone()
        boxes[..., 0] += boxes[..., 3] / 4 * boxes[..., 6].cos()
        boxes[..., 1] += boxes[..., 3] / 4 * boxes[..., 6].sin()
        boxes[..., 3] /= 2
        inside = points_in_boxes(batch.points, boxes) & batch.point_mask[:, None]
        return inside.sum(2)[batch.labels >= 0]

    still, moved = scenes(frames, STILL), scenes(frames)
    assert (still.boxes[:, 0, :2] - moved.boxes[:, 0, :2]).norm(dim=1).min() > 0.1
    assert front_counts(still).sum() > 1000
    assert (front_counts(still) - front_counts(moved)).abs().max() <= 1


def test_a_frame_depends_on_its_position_and_the_seed_alone(frames):
    whole, part = scenes(frames), scenes(frames, positions=range(3, 5))
    assert whole.boxes[3:5].equal(part.boxes) and whole.labels[3:5].equal(part.labels)
    assert not whole.boxes.equal(scenes(frames, "SEED 1").boxes)


def test_object_noise_depends_on_the_position_and_the_seed_alone(frames):
    noisy = f"{STILL} INPUT.LIDAR.OBJECT_SHIFT_STD 1,1,0.5"
    whole, part = scenes(frames, noisy), scenes(frames, noisy, range(3, 5))
    assert whole.boxes[3:5].equal(part.boxes)
    assert not whole.boxes[:, 0].equal(scenes(frames, STILL).boxes[:, 0])


def test_a_batch_grows_to_hold_all_that_was_drawn_for_pasting(frames):
    batches = SceneBatches(load_config("pointpillars"), frames)
    usual = augment(batches[range(3)])[0]
    batches.paste_capacity = 1
    grown = augment(batches[range(3)])[0]
    assert grown.points.shape != usual.points.shape and grown.labels.equal(usual.labels)
    assert rows(grown.points[grown.point_mask]) == rows(usual.points[usual.point_mask])


def test_the_cache_notices_changed_scans_and_labels(own_streets):
    def first_clouds():
        store = store_scans(
            load_dataset(f"kitti:{own_streets}:train", Sensors.LIDAR).frames, IntensityScale()
        )
        return store[0].copy(), store[1].copy()

    scan, _ = first_clouds()
    file = own_streets / "training/velodyne/000000.bin"
    (np.fromfile(file, np.float32).reshape(-1, 4) * np.float32([1, 1, 1, 0])).tofile(file)
    assert scan[:, 3].any() and not first_clouds()[0][:, 3].any()
    label = own_streets / "training/label_2/000000.txt"
    label.write_text("Car 0 0 0 1 1 90 90 4 40 40 0 3 20 0")
    assert len(first_clouds()[1]) > len(scan) / 2


def test_image_batches_are_all_wide_or_all_tall_and_fair(tmp_path):
    frames = []
    for number, (width, height) in enumerate([(40, 30)] * 8 + [(30, 40)] * 4):
        Image.new("RGB", (width, height)).save(file := tmp_path / f"{number}.png")
        labels = Labels(np.array(["a"]), np.array([[1.0, 1, 9, 9]]))
        frames.append(Frame(number, str(file), (height, width), labels=labels))
    cfg = load_config("fcos", ["DATASETS.CLASSES", "a", "SOLVER.IMS_PER_BATCH", "4"], demo=True)
    source = ImageBatches(cfg, frames, multiple=0)
    batches = [source[range(4 * step, 4 * step + 4)] for step in range(6)]
    assert all(len({image["width"] for image in batch}) == 1 for batch in batches)
    assert Counter(i["image_id"] for batch in batches for i in batch) == dict.fromkeys(range(12), 2)
    lefts = {round(i["instances"].gt_boxes.tensor[0, 0].item()) for b in batches for i in b}
    assert min(lefts) < 10 and max(lefts) > 80  # some are flipped
