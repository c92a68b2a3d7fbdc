"""The conventions of both layouts and of the raw release, on real frames."""

import json

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import loadmat

from dw2d3d.data.formats.sunrgbd.camera import Camera, decode_depth
from dw2d3d.data.formats.sunrgbd.preparing import RawFrame
from dw2d3d.data.io.scans import read_scan
from dw2d3d.ops import box_corners, paired_iou_2d, points_in_boxes, to_box_frame
from dw2d3d.structures import Sensors
from tests.data.test_sunrgbd import load


@pytest.fixture(scope="module")
def root(real_data):
    return real_data / "sunrgbd"


def project(frame, points):
    pixels = (
        points @ frame.calibration.lidar_to_image[:, :3].T + frame.calibration.lidar_to_image[:, 3]
    )
    return pixels[..., :2] / pixels[..., 2:]


def inside(points, boxes):
    return points_in_boxes(torch.tensor(points).float(), torch.tensor(boxes).float()).numpy()


def count_inside(points, boxes):
    return inside(points, boxes).sum(1)


def test_points_land_on_the_centres_of_their_own_pixels(root):
    frames = load(root, None, Sensors.DEPTH | Sensors.CAMERA).frames
    assert len(frames) == 4
    for frame in frames:
        pixels = project(frame, read_scan(frame))
        assert np.abs(pixels % 1 - 0.5).max() < 0.02
        u, v = pixels.astype(int).T
        colours = loadmat(frame.scan)["instance"][:, 3:] * 255
        with Image.open(frame.image) as image:
            assert np.abs(np.array(image)[v, u] - colours).mean() < 0.5


def test_3d_boxes_project_onto_their_2d_boxes(root):
    ious = []
    scenes, images = load(root, None, Sensors.DEPTH), load(root, None)
    for scene, image in zip(scenes.frames, images.frames):
        corners = project(scene, box_corners(torch.tensor(scene.labels.boxes)).numpy())
        corners = corners.clip(0, image.size[::-1])
        hulls = torch.tensor(np.hstack([corners.min(1), corners.max(1)]))
        ious += paired_iou_2d(hulls, torch.tensor(image.labels.boxes))
    assert len(ious) == 17
    assert np.mean(ious) > 0.65


def alignment(points, box):
    """How closely the points gather in planes that are parallel to the box's sides."""
    slices = (to_box_frame(torch.tensor(points), torch.tensor(box))[:, :2] / 0.04).floor()
    return sum(axis.unique(return_counts=True)[1].square().sum().item() for axis in slices.T)


@pytest.mark.parametrize("layout", ["sunrgbd_trainval", "sunrgbd_pc_bbox_votes_50k_v1_*"])
def test_points_fit_the_boxes_best_with_our_size_order_and_heading(root, layout):
    swapped, mirrored = [], []
    for folder in root.glob(layout):
        for frame in load(folder, None, Sensors.DEPTH, version=1).frames:
            points, boxes = read_scan(frame)[::5], frame.labels.boxes.copy()
            boxes[:, 2] += 0.1  # off the floor, which fills any box
            count = count_inside(points, boxes)
            swapped += list(count_inside(points, boxes[:, [0, 1, 2, 4, 3, 5, 6]]) / count)
            # A count cannot tell the heading's sign: a box rotated wrongly takes in the wall.
            wider = boxes + np.array([0, 0, 0, 0.3, 0.3, 0, 0])
            for box, near in zip(boxes, inside(points, wider)):
                mirror = box * [1, 1, 1, 1, 1, 1, -1]
                mirrored.append(alignment(points[near], mirror) / alignment(points[near], box))
    assert len(swapped) > 15
    assert np.mean(swapped) < 0.95
    assert np.mean(mirrored) < 0.85


@pytest.mark.parametrize("layout", ["sunrgbd_trainval", "sunrgbd_pc_bbox_votes_50k_v1_val"])
def test_beds_are_long_and_face_away_from_their_headboards(root, layout):
    for frame in load(root / layout, None, Sensors.DEPTH).frames:
        (bed,) = frame.labels.boxes[frame.labels.names == "bed"]
        points = read_scan(frame)
        upper = bed + np.array([0, 0, bed[5] * 0.4, 0, 0, -bed[5] * 0.8, 0])
        top = points[inside(points, upper[None])[0]]
        assert bed[3] > bed[4]
        assert (top.mean(0) - bed[:3])[:2] @ [np.cos(bed[6]), np.sin(bed[6])] < -bed[3] / 4


def test_unprojecting_gives_what_matlab_exported(root):
    folder = root / "sunrgbd_trainval"
    frame = load(folder, "train", Sensors.DEPTH).frames[0]
    points, depth = read_scan(frame), np.zeros(frame.size)
    u, v = project(frame, points).astype(int).T
    depth[v, u] = (points @ frame.calibration.lidar_to_image[2, :3]).round(3)
    unprojected = Camera.read(folder / "calib/000001.txt").unproject(depth)
    np.testing.assert_allclose(unprojected[v, u], points, atol=2e-4)


def test_a_raw_depth_image_decodes_into_its_labelled_boxes(root):
    scene = root / "SUNRGBD/kv1/b3dodata/img_0063"
    # The scene's own files have y down and z forward.
    upright = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    tilt = upright @ np.loadtxt(scene / "extrinsics/20140915210114.txt")[:, :3] @ upright.T
    camera = Camera(tilt, np.loadtxt(scene / "intrinsics.txt"))
    depth_file, image_file = scene / "depth/img_0063_abs.png", scene / "image/img_0063.jpg"
    points = RawFrame(1, "val", depth_file, image_file, camera, None, 0).points()[:, :3]

    boxes = []
    annotation = json.loads((scene / "annotation3Dfinal/index.json").read_text())
    for (polygon,) in (item["polygon"] for item in annotation["objects"] if item):
        corners = np.array([polygon["X"], polygon["Z"]]).T
        along, across = corners[1] - corners[0], corners[2] - corners[1]
        top, bottom = -polygon["Ymin"], -polygon["Ymax"]
        sizes = np.hypot(*along), np.hypot(*across), top - bottom
        boxes.append([*corners.mean(0), (top + bottom) / 2, *sizes, np.arctan2(*along[::-1])])
    counts = count_inside(points, boxes)
    assert len(counts) == 7
    assert counts.min() > 1000
    assert counts.sum() > 1.3 * count_inside(points @ tilt, boxes).sum()  # as if left tilted
    assert counts.sum() > 3 * count_inside(points * 1.1, boxes).sum()


def test_depth_is_rotated_by_three_bits_and_capped():
    stored = np.array([0, 1234 << 3, 1, (100 << 3) | 1])
    assert decode_depth(stored).tolist() == [0, 1.234, 8, 8]
