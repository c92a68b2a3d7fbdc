"""The fixed-shape NMS and RoIAlign of the 2D detectors, against Detectron2's."""

import pytest
import torch
from detectron2.layers import batched_nms
from detectron2.modeling.poolers import ROIPooler, assign_boxes_to_levels
from detectron2.structures import Boxes

from dw2d3d.ops.nms_2d import ranked_nms
from dw2d3d.ops.roi_align import pyramid_roi_align


@pytest.mark.parametrize("count", [3, 90])
def test_ranked_nms(count):
    torch.manual_seed(0)
    boxes = (torch.rand(3, 80, 2, 2) * 10).cumsum(2).flatten(2)
    valid = torch.rand(3, 80) < torch.tensor([[0], [0.5], [1]])
    groups, ranks = valid.nonzero().T
    kept = batched_nms(boxes[valid], -ranks.float(), groups, 0.3)
    assert 6 < len(kept) < len(ranks)
    for group, found in enumerate(ranked_nms(boxes, valid, 0.3, count).tolist()):
        assert found == (ranks[kept[groups[kept] == group]].tolist() + [-1] * count)[:count]


@pytest.mark.parametrize("ratio", [0, 2])
def test_pyramid_roi_align(ratio):
    torch.manual_seed(0)
    scales = [1 / 2, 1 / 4, 1 / 8, 1 / 16]
    maps = [torch.randn(2, 3, int(48 * s), int(64 * s), requires_grad=True) for s in scales]
    corners = (torch.rand(40, 2, 2) * 40).cumsum(1).flatten(1) - 4  # some stick out
    boxes = [Boxes(corners[:15]), Boxes(corners[15:])]
    levels = assign_boxes_to_levels(boxes, 1, 4, 12, 2)
    assert levels.unique().tolist() == [0, 1, 2]  # and the last level has no RoI
    rois = torch.cat([torch.arange(40)[:, None] >= 15, corners], 1)
    pooler = ROIPooler(3, scales, ratio, "ROIAlignV2", 12, 2)
    results = [
        [pooled, *torch.autograd.grad(pooled.sin().sum(), maps)]
        for pooled in (pyramid_roi_align(maps, scales, rois, levels, 3, ratio), pooler(maps, boxes))
    ]
    torch.testing.assert_close(*results)
