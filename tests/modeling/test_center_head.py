"""Runs without Detectron2, so that MMDetection3D's environment can run it too."""

import math

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from dw2d3d.core import DetectedWeight, Weighting
from dw2d3d.modeling.heads.center_head import CenterHead
from dw2d3d.ops import VoxelGrid
from dw2d3d.ops.fixed_shapes import trace
from dw2d3d.structures import Calibration, KittiObjects

GRID = VoxelGrid((0, -25.6, -3), (51.2, 25.6, 1), (0.2, 0.2, 4))
CELL, SIDE, CLASSES = 0.4, 128, ["Car", "Pedestrian", "Cyclist"]


def head_with(weighting=None, **options):
    return CenterHead(4, 3, GRID, 2, weighting or Weighting(0.5), box_weight=0.25, **options)


def random_objects(seed):
    """Two frames, with padding, a bus, a box in the corner, and two of one class in one cell."""
    torch.manual_seed(seed)
    boxes = torch.rand(2, 6, 7) * torch.tensor([51, 51, 2, 4, 2, 2, 6])
    boxes += torch.tensor([0, -25.5, -2, 0.3, 0.3, 0.3, -3])
    boxes[0, 0, 3:5], boxes[0, 1, :2] = torch.tensor([14, 3]), torch.tensor([0.1, 25.5])
    boxes[1, :2, :2] = torch.tensor([[10.1, 0.1], [10.3, 0.2]])
    return boxes, torch.tensor([[0, 1, 2, 0, -1, -1], [1, 1, -1, 2, 0, 0]])


def slow_losses(predictions, boxes, labels):
    heatmaps, errors = torch.zeros(len(boxes), SIDE, SIDE, 3), []
    maps = predictions.view(len(boxes), SIDE, SIDE, -1)
    for frame, index in (labels >= 0).nonzero().tolist():
        x, y, z, length, width, height, yaw = boxes[frame, index].tolist()
        x, y, a, b = x / CELL, (y + 25.6) / CELL, length / CELL, width / CELL
        radius = max(2, int(math.sqrt(0.01 * (a + b) ** 2 + 0.36 * a * b) - 0.1 * (a + b)))
        for row in range(max(int(y) - radius, 0), min(int(y) + radius + 1, SIDE)):
            for column in range(max(int(x) - radius, 0), min(int(x) + radius + 1, SIDE)):
                squared = (row - int(y)) ** 2 + (column - int(x)) ** 2
                value = math.exp(-18 * squared / (2 * radius + 1) ** 2)
                heatmaps[frame, row, column, labels[frame, index]].clamp_(min=value)
        sizes = map(math.log, (length, width, height))
        wanted = torch.tensor([x % 1, y % 1, z, *sizes, math.sin(yaw), math.cos(yaw)])
        errors.append((maps[frame, int(y), int(x), 3:] - wanted).abs().sum())
    p, peaks = maps[..., :3].sigmoid(), heatmaps == 1
    focal = torch.where(peaks, (1 - p) ** 2 * p.log(), (1 - heatmaps) ** 4 * p**2 * (1 - p).log())
    return -focal.sum() / peaks.sum(), 0.25 * torch.stack(errors).mean()


def ours(head, predictions, boxes, labels):
    losses, _ = head.losses(predictions, boxes, labels)
    return losses["loss_heatmap"], losses["loss_box"] + losses["loss_yaw"]


def assert_same_with_gradients(found, expected, predictions):
    for own, other in zip(found, expected):
        torch.testing.assert_close(own, other, rtol=1e-4, atol=0)
        gradients = (torch.autograd.grad(x, predictions, retain_graph=True) for x in (own, other))
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("capacities", [None, (32, 256)], ids=["eager", "padded"])
@pytest.mark.parametrize("seed", range(2))
def test_losses_are_those_of_a_loop_over_the_objects(seed, capacities):
    boxes, labels = random_objects(seed)
    predictions = (torch.randn(2, SIDE**2, 11) - 2).requires_grad_()
    found, _ = trace(lambda: ours(head_with(), predictions, boxes, labels), capacities)
    assert_same_with_gradients(found, slow_losses(predictions, boxes, labels), predictions)


def test_a_batch_with_no_object_has_only_a_background_loss():
    predictions = torch.zeros(1, SIDE**2, 11)
    heatmap, box = ours(head_with(), predictions, torch.zeros(1, 0, 7), torch.zeros(1, 0).long())
    assert heatmap.item() == pytest.approx(3 * SIDE**2 * math.log(2) / 4) and box == 0


def perfect_outputs(head, boxes, labels):
    predictions = torch.full((SIDE**2, 3 + head.box_outputs), -5.0)
    cells, encoded = head.encode(boxes)
    predictions[cells, 3:], predictions[cells, labels] = encoded, 3 - 0.1 * torch.arange(len(cells))
    return predictions


def test_the_cells_round_a_centre_learn_the_same_box():
    head, box = head_with(box_cells=3), torch.tensor([[[10.1, 0.1, -1, 1, 1, 1, 0]]])
    predictions = torch.zeros(1, SIDE, SIDE, 11)
    for row in (63, 64, 65):
        for column in (24, 25, 26):
            right = [25.25 - column, 64.25 - row, -1, 0, 0, 0, 0, 1]
            predictions[0, row, column, 3:] = torch.tensor(right)
    predictions[0, 63, 26, 5] += 0.9
    _, loss = ours(head, predictions.flatten(1, 2), box, torch.tensor([[0]]))
    assert loss.item() == pytest.approx(0.25 * 0.9 / 9, abs=1e-5)


def test_the_axis_gives_the_yaw_and_a_poor_heading_only_its_end():
    head, boxes = head_with(yaw_axis=True), torch.ones(50, 7)
    boxes[:, 6] = torch.linspace(-3.1, 3.1, 50)
    cells, encoded = head.encode(boxes)
    poor = boxes[:, 6] + 1.2
    encoded[:, 6], encoded[:, 7] = 0.1 * poor.sin(), 0.1 * poor.cos()
    torch.testing.assert_close(head.decode(cells, encoded), boxes, rtol=0, atol=1e-4)


@pytest.mark.parametrize("yaw_axis", [False, True])
def test_its_own_targets_are_detected_as_the_boxes(yaw_axis):
    boxes, labels = (each[0, :4] for each in random_objects(0))
    head = head_with(yaw_axis=yaw_axis)
    found = head.detect(perfect_outputs(head, boxes, labels))
    torch.testing.assert_close(found.boxes, boxes, rtol=0, atol=1e-4)
    assert found.labels.tolist() == labels.tolist()


def test_dw_turns_down_the_objects_that_are_detected():
    boxes, labels = (each[:1, :4] for each in random_objects(0))
    head = head_with(DetectedWeight(0.5, normalize=False))
    predictions = perfect_outputs(head, boxes[0, :2], labels[0, :2])[None]
    _, statistics = head.losses(predictions, boxes, labels)
    assert statistics["dw/detected"] == 0.5
    assert statistics["dw/detected_weight"] < statistics["dw/mean_weight"] < 1


def test_targets_and_losses_are_mmdetection3ds_on_real_frames(real_data):
    pytest.importorskip("mmdet3d")
    from mmdet3d.models import CenterHead as Theirs
    from mmdet3d.structures import LiDARInstance3DBoxes
    from mmdet3d.utils import register_all_modules
    from mmengine import ConfigDict
    from mmengine.structures import InstanceData

    register_all_modules()
    bounds = [*GRID.lower, *GRID.upper]
    space = {"voxel_size": GRID.voxel_size, "out_size_factor": 2}
    recipe = {"dense_reg": 1, "gaussian_overlap": 0.1, "max_objs": 500, "min_radius": 2}
    recipe.update(space, grid_size=GRID.shape, point_cloud_range=bounds)
    theirs = Theirs(
        in_channels=4,
        tasks=[{"num_class": 3, "class_names": CLASSES}],
        common_heads={"reg": (2, 2)},
        separate_head={"type": "SeparateHead"},
        bbox_coder={"type": "CenterPointBBoxCoder", "pc_range": bounds, **space},
        loss_bbox={"type": "mmdet.L1Loss", "loss_weight": 0.25},
        train_cfg=ConfigDict(recipe, code_weights=[1.0] * 8 + [0.0] * 2),  # KITTI has no velocity
    )
    frames, instances = [], []
    for file in sorted((real_data / "kitti/training/label_2").iterdir()):
        objects = KittiObjects.read(file)
        boxes = objects.lidar_boxes(Calibration.read(file.parents[1] / "calib" / file.name))
        boxes = torch.tensor(boxes).float()
        labels = torch.tensor([CLASSES.index(x) if x in CLASSES else -1 for x in objects.names])
        used = (labels >= 0) & (boxes[:, 0] > 0) & (boxes[:, 0] < 51.2) & (boxes[:, 1].abs() < 25.6)
        frames.append((boxes[used], labels[used]))
        still = torch.nn.functional.pad(boxes[used], (0, 2))
        still = LiDARInstance3DBoxes(still, box_dim=9, origin=(0.5, 0.5, 0.5))
        instances.append(InstanceData(bboxes_3d=still, labels_3d=labels[used]))
    boxes, labels = (pad_sequence(each, True, -1) for each in zip(*frames))
    head, (frame, _), own = head_with(), (labels >= 0).nonzero().T, labels >= 0
    assert own.sum() > 200

    (heatmaps,), (encoded,), (cells,), (used,) = theirs.get_targets(instances)
    order = (frame * 3 + labels[own]).argsort(stable=True)  # theirs are sorted by class
    our_cells, our_encoded = head.encode(boxes[own])
    assert our_cells[order].tolist() == cells[used.bool()].tolist()
    torch.testing.assert_close(our_encoded[order], encoded[used.bool()][:, :8], rtol=0, atol=5e-5)
    drawn = head.heatmaps(len(boxes), frame * 3 + labels[own], our_cells, boxes[own], own[own])
    torch.testing.assert_close(drawn, heatmaps.flatten(2).transpose(1, 2), rtol=0, atol=1e-6)

    predictions = (torch.randn(len(boxes), SIDE**2, 13) - 2).requires_grad_()
    maps = predictions.transpose(1, 2).unflatten(2, (SIDE, SIDE)).split([3, 2, 1, 3, 2, 2], 1)
    outputs = dict(zip(["heatmap", "reg", "height", "dim", "rot", "vel"], map(torch.clone, maps)))
    expected = theirs.loss_by_feat([[outputs]], instances).values()
    assert_same_with_gradients(
        ours(head, predictions[..., :11], boxes, labels), expected, predictions
    )
