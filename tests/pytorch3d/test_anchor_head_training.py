"""The 3D layers train with DW through the real PyTorch3D, and without Detectron2."""

from unittest import mock

import pytest
import torch

from dw2d3d.core import DetectedWeight
from dw2d3d.modeling.backbones.bev_network import BevNetwork
from dw2d3d.modeling.backbones.pillar_encoder import PillarEncoder
from dw2d3d.modeling.heads.anchor_head import AnchorHead
from dw2d3d.modeling.heads.anchors import AnchorClass, AnchorGrid
from dw2d3d.ops import VoxelGrid, rotate, voxelize

pytorch3d_ops = pytest.importorskip("pytorch3d.ops", reason="PyTorch3D is not installed")

CARS = [[4.0, 4, -1, 4.2, 1.7, 1.5, 0.4], [11, 10, -0.8, 3.7, 1.6, 1.4, -2.0], [0] * 7]


def test_the_anchor_head_learns_with_dw_through_pytorch3d():
    torch.manual_seed(0)
    boxes, labels = torch.tensor([CARS]), torch.tensor([[0, 0, -1]])
    x, y, z = ((torch.rand(300, 2, 3) - 0.5) * boxes[0, :2, 3:6]).unbind(2)
    xyz = torch.stack([*rotate(x, y, boxes[0, :2, 6]), z], 2) + boxes[0, :2, :3]
    points = torch.nn.functional.pad(xyz.view(1, -1, 3), (0, 1))
    grid = VoxelGrid((0, 0, -3), (16, 16, 1), (0.25, 0.25, 4))
    pillars = voxelize(points, torch.ones(1, 600, dtype=torch.bool), grid, 32, 1000)
    car = AnchorClass((3.9, 1.6, 1.56), -1, 0.45, 0.6)
    anchors = AnchorGrid([car], (0.25, 0.25), (0.5, 0.5), (32, 32))
    head = AnchorHead(32, anchors, DetectedWeight(0.7), iou_backend="pytorch3d")
    network = BevNetwork(16, widths=[16, 16], depths=[2, 2], strides=[2, 2], up_width=16)
    model = torch.nn.Sequential(PillarEncoder(grid, 16), network, head)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    # At a constant learning rate Adam never settles, and rounding would decide the last step.
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 60)

    history = []
    with mock.patch.object(
        pytorch3d_ops, "box3d_overlap", wraps=pytorch3d_ops.box3d_overlap
    ) as spy:
        for _ in range(60):
            losses, statistics = head.losses(model(pillars), boxes, labels)
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()
            schedule.step()
            history.append({"loss": sum(losses.values()), **statistics})
    first, last = history[0], history[-1]
    assert spy.call_count == 2 * 60  # once for each car, and never for padding
    assert last["loss"] < 0.2 * first["loss"]
    assert first["dw/detected"] == 0 and last["dw/detected"] > 0.5
    assert last["dw/max_weight"] > 1.02 and last["dw/mean_weight"] == pytest.approx(1)
