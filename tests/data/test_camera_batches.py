"""That points and boxes still fall on their own pixels after every augmentation."""

import numpy as np
import pytest
import torch
from PIL import Image

from dw2d3d.config import load_config
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.transforms.fixed_point_resize import fixed_point_resize
from dw2d3d.modeling.build import spec_of
from dw2d3d.ops import box_corners

UNSCALED = ["INPUT.LIDAR.INTENSITY_MAX", "1"]  # for the codes of `painted_streets`


def pipeline_of(*arguments, **options):
    cfg = load_config(*arguments, **options)
    return spec_of(cfg).pipeline(cfg)


def pixels(cameras, points):
    projected = cameras.project(points)
    return projected[..., :2] / projected[..., 2:]


@pytest.fixture
def painted_streets(own_streets):
    """Each pixel's colour and each point's reflectance tell where it is in the original image."""
    v, u = np.mgrid[:193, :640] + 0.5
    colours = np.stack([u / 640 * 255, v, 0 * u], 2).round().astype(np.uint8)
    pipeline = pipeline_of("mvxnet")
    for frame in pipeline.load(f"kitti:{own_streets}").frames:
        Image.fromarray(colours).save(frame.image)
        points = read_scan(frame)
        u, v, depth = frame.calibration.project(points[:, :3]).T
        points[:, 3] = (u / depth / 640 * 255).round() * 256 + (v / depth).round()
        points.tofile(frame.scan)
    return f"kitti:{own_streets}:train"


def assert_points_see_their_own_colour(image, places, codes):
    u, v = places.long().T
    seen = image[:2, v.clamp(max=image.shape[1] - 1), u.clamp(max=image.shape[2] - 1)]
    assert len(codes) > 500 and (seen - torch.stack([codes // 256, codes % 256])).abs().max() <= 1


def test_training_points_fall_on_their_own_pixels(painted_streets):
    pipeline = pipeline_of("mvxnet", [*UNSCALED, "INPUT.LIDAR.SHIFT_STD", "2"])
    batch = pipeline.training_batches(pipeline.load(painted_streets).frames)[range(8)]
    scenes = pipeline.augment(batch)[0]
    cameras, moves = scenes.cameras, batch.moves
    assert set(moves[:, 0].tolist()) == {-1, 1} and moves[:, 1:].std(0).min() > 0.01
    assert len(cameras.sizes.unique(dim=0)) == 8
    assert cameras.images.shape[2] % 32 == cameras.images.shape[3] % 32 == 0
    places = pixels(cameras, scenes.points[..., :3])
    for frame, ((height, width), mask) in enumerate(zip(cameras.sizes, scenes.point_mask)):
        image = cameras.images[frame, :, :height, :width]
        assert_points_see_their_own_colour(
            image, places[frame, mask], scenes.points[frame, mask, 3]
        )


def test_the_fixed_point_resize_gives_what_opencv_4_11_does():
    image = (np.arange(12) ** 2 * 37 % 256).astype(np.uint8).reshape(3, 4, 1).repeat(3, 2)
    assert fixed_point_resize(image, 2, 3)[..., 1].tolist() == [[28, 95, 73], [86, 137, 99]]
    assert fixed_point_resize(image, 4, 5)[..., 1].tolist() == [
        [0, 26, 92, 127, 77],
        [50, 93, 100, 74, 42],
        [74, 138, 121, 71, 60],
        [64, 146, 148, 119, 125],
    ]


@pytest.mark.parametrize("quirks", ["False", "True"])
def test_test_points_fall_on_their_own_pixels(painted_streets, quirks):
    pipeline = pipeline_of("mvxnet", [*UNSCALED, "MODEL.MMDET3D_QUIRKS", quirks])
    given = pipeline.test_input(pipeline.load(painted_streets).frames[0])
    assert given["image"].shape == (3, 384, 1273)
    projected = given["points"][:, :3].double() @ given["projection"][:, :3].T
    projected += given["projection"][:, 3]
    places = projected[:, :2] / projected[:, 2:]
    assert_points_see_their_own_colour(given["image"], places, given["points"][:, 3])


@pytest.mark.parametrize("config", ["mvxnet", "imvoxelnet"])
def test_real_cars_fall_on_their_2d_labels(real_data, config):
    pipeline = pipeline_of(config, ["DATASETS.CLASSES", "Car"])
    frames = pipeline.load(f"kitti:{real_data}/kitti:val").frames
    batches, errors = pipeline.training_batches(frames), []
    for position, number in enumerate(batches.order.take(0, len(frames))):
        batch, frame = batches[range(position, position + 1)], frames[number]
        scenes = pipeline.augment(batch)[0]
        corners = box_corners(scenes.boxes[scenes.labels == 0]).view(1, -1, 3)
        places = pixels(scenes.cameras, corners).view(-1, 8, 2) / scenes.cameras.sizes.flip(1)
        if batch.moves[0, 0] < 0:
            places[..., 0] = 1 - places[..., 0]
        places *= torch.tensor(frame.size[::-1])
        cars = frame.labels.kitti[frame.labels.kitti.names == "Car"]
        hulls = torch.cat([places.amin(1), places.amax(1)], 1).numpy()
        errors += np.abs(hulls - cars.boxes_2d).max(1)[cars.truncation == 0].tolist()
    assert len(errors) > 40 and np.median(errors) < 1.5 and max(errors) < 6
