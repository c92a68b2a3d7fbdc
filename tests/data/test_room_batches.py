"""What the indoor detectors train on."""

import pickle

import pytest
import torch

from dw2d3d.data.formats.sunrgbd import CLASSES
from dw2d3d.data.io.scans import read_scan
from dw2d3d.ops import from_box_frame, points_in_boxes
from dw2d3d.ops.point_sampling import sample_points
from tests.data.test_camera_batches import pipeline_of

STILL = "INPUT.LIDAR.FLIP_PROBABILITY 0 INPUT.LIDAR.MAX_TURN 0 INPUT.LIDAR.MAX_SCALING 0"


def batch(rooms, overrides="", positions=range(6)):
    pipeline = pipeline_of("imvotenet", overrides.split(), demo=True)
    frames = pipeline.load(f"sunrgbd:{rooms}:train").frames
    return pipeline.training_batches(frames)[positions], frames


@pytest.mark.parametrize(("size", "distinct"), [(0, 1), (3, 3), (8, 8), (50, 8)])
def test_sampling_repeats_points_only_when_it_must(size, distinct):
    sampled = sample_points(torch.arange(3.0 * size).view(-1, 3), 8, seed=0)
    assert sampled.shape == (8, 3) and len(sampled.unique(dim=0)) == distinct


def test_an_epoch_shows_each_frames_own_points_and_objects(rooms):
    still, frames = batch(rooms, STILL)
    assert sorted(still.frames.tolist()) == list(range(6))
    for number, points, labels in zip(still.frames, still.points, still.labels):
        cloud = set(map(tuple, read_scan(frames[number]).tolist()))
        assert set(map(tuple, points.tolist())) < cloud
        assert [CLASSES[i] for i in labels[labels >= 0]] == frames[number].labels.names.tolist()


def test_boxes_and_pixels_move_with_their_points_and_y_stays_forward(rooms):
    def front_counts(moved):
        halves = moved.boxes.clone()
        halves[..., 3] /= 2
        halves[..., :3] = from_box_frame(halves[..., 3:6] * torch.tensor([0.5, 0, 0]), halves)
        return points_in_boxes(moved.points, halves).sum(2)[moved.labels >= 0]

    still, moved = batch(rooms, STILL)[0], batch(rooms)[0]
    mirrored = (
        moved.cameras.projections[..., :3].det() * still.cameras.projections[..., :3].det() < 0
    )
    assert 0 < mirrored.sum() < 6 and (moved.points[..., 1].mean(1) > 1).all()
    assert (still.points - moved.points).norm(dim=2).mean(1).min() > 0.1
    assert front_counts(still).sum() > 500
    assert (front_counts(still) - front_counts(moved)).abs().max() <= 1
    pixels = [x.cameras.project(x.points) for x in (still, moved)]
    torch.testing.assert_close(*pixels, rtol=1e-4, atol=1e-3)


def test_a_spawned_worker_is_not_sent_the_points(rooms):
    pipeline = pipeline_of("votenet", demo=True)
    batches = pipeline.training_batches(pipeline.load(f"sunrgbd:{rooms}:train").frames)
    sent = pickle.dumps(batches)
    assert len(sent) < batches.store[0].nbytes / 2
    assert pickle.loads(sent)[range(2)].points.equal(batches[range(2)].points)


def test_a_frame_depends_on_its_position_and_the_seed_alone(rooms):
    whole, part = batch(rooms)[0], batch(rooms, positions=range(3, 5))[0]
    assert whole.points[3:5].equal(part.points)
    assert not whole.points.equal(batch(rooms, "SEED 1")[0].points)
