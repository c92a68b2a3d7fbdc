"""The MMDetection3D example against the stock head, and against a loop over anchors."""

import copy
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

pytest.importorskip("mmdet3d")

from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmdet3d.utils import register_all_modules
from mmengine import Config
from mmengine.optim import OptimWrapper
from mmengine.structures import InstanceData
from torchvision.ops import sigmoid_focal_loss

EXAMPLES = Path(__file__).parents[2] / "examples"
SIDE = 10.24  # metres, or 64 pillars
THRESHOLDS = [0.5, 0.5, 0.7]
# x, y, z of the bottom, l, w, h, yaw
BOXES = [
    [2.0, 2.1, -0.7, 0.8, 0.6, 1.8, 0.2],
    [7.1, 1.9, -0.5, 1.7, 0.6, 1.6, -1.4],
    [5.2, 7.3, -1.7, 4.1, 1.7, 1.5, 2.9],
]


@pytest.fixture
def config(monkeypatch):
    """The example's model, on a small range."""
    monkeypatch.syspath_prepend(EXAMPLES)
    register_all_modules()
    model = Config.fromfile(EXAMPLES / "mmdet3d_pointpillars.py").model
    extent = [0, 0, -3, SIDE, SIDE, 1]
    model.data_preprocessor.voxel_layer.point_cloud_range = extent
    model.voxel_encoder.point_cloud_range = extent
    model.middle_encoder.output_shape = [64, 64]
    model.bbox_head.anchor_generator.ranges = [
        [0, 0, z, SIDE, SIDE, z] for z in (-0.6, -0.6, -1.78)
    ]
    return model


@pytest.fixture(params=["kitti", "two levels with velocities"])
def heads(request, config):
    """Builds ours for a β, and the stock head."""
    head = {**config.bbox_head, "train_cfg": config.train_cfg}
    if request.param != "kitti":  # as for nuScenes
        head["anchor_generator"].update(scales=[1, 1], custom_values=[0, 0], reshape_out=True)
        head["bbox_coder"].code_size = 9
        head["train_cfg"].assigner = config.train_cfg.assigner[0]

    def build(beta):
        stock = {key: value for key, value in head.items() if key != "dw"}
        ours = MODELS.build({**head, "dw": {**head["dw"], "beta": beta}})
        return ours, MODELS.build({**stock, "type": "Anchor3DHead"})

    return build


def ground_truth(counts, width=7):
    boxes = F.pad(torch.tensor(BOXES), (0, width - 7))
    return [
        InstanceData(
            bboxes_3d=LiDARInstance3DBoxes(boxes[:count], box_dim=width),
            labels_3d=torch.arange(count),
        )
        for count in counts
    ]


def scene(head, counts=(3, 0, 2)):
    """The stock anchors and targets, and noisy predictions near them, as (B, R, ...) tensors."""
    torch.manual_seed(0)
    sizes = [(32, 32), (16, 16)][: head.prior_generator.num_levels]
    metas, width = [{}] * len(counts), head.box_code_size
    anchor_list = head.get_anchors(sizes, metas, "cpu")
    anchors = torch.cat([level.reshape(-1, width) for level in anchor_list[0]])
    *targets, count, _ = head.anchor_target_3d(
        anchor_list, ground_truth(counts, width), metas, num_classes=3, sampling=False
    )
    labels, counted, wanted, _, directions, _ = (torch.cat(levels, 1) for levels in targets)
    logits = 4 * F.one_hot(labels, 4)[..., :3] - 2 + 2 * torch.randn(*labels.shape, 3)
    deltas = wanted + 0.07 * torch.randn_like(wanted)
    deltas[..., 6] += torch.pi * torch.randint(2, labels.shape)  # which the sine does not see
    predictions = [x.requires_grad_() for x in (logits, deltas, torch.randn(*labels.shape, 2))]

    def run(head):
        maps = []
        for rows in predictions:
            levels = rows.split([h * w * head.num_anchors for h, w in sizes], 1)
            maps.append([x.reshape(len(x), *s, -1).movedim(-1, 1) for x, s in zip(levels, sizes)])
        losses = head.loss_by_feat(*maps, ground_truth(counts, width), metas)
        return with_gradients({name: sum(levels) for name, levels in losses.items()}, predictions)

    return run, predictions, (anchors, labels, counted, wanted, directions, count)


def with_gradients(losses, predictions):
    return losses, torch.autograd.grad(sum(losses.values()), predictions)


def test_beta_zero_gives_the_stock_losses_and_gradients(heads):
    ours, stock = heads(beta=0)
    run, _, _ = scene(stock)
    torch.testing.assert_close(run(ours), run(stock), rtol=0, atol=0)


def test_dw_equals_a_loop_over_anchors(heads, slow_weights):
    ours, stock = heads(beta=2)
    run, predictions, (anchors, labels, counted, wanted, directions, count) = scene(stock)
    logits, deltas, direction_logits = predictions
    samples, terms = [], []
    for frame, i in (labels < 3).nonzero().tolist():
        label = labels[frame, i].item()  # each object has a class of its own
        box = stock.bbox_coder.decode(anchors[i, None], deltas[frame, i, None].detach())
        iou = LiDARInstance3DBoxes.overlaps(
            LiDARInstance3DBoxes(box[:, :7]), LiDARInstance3DBoxes([BOXES[label]])
        )
        samples.append((logits[frame, i].sigmoid().tolist(), label, iou.item(), THRESHOLDS[label]))
        error = deltas[frame, i] - wanted[frame, i]
        error = torch.cat([error[:6], error[6:7].sin(), error[7:]])
        class_term = sigmoid_focal_loss(logits[frame, i], torch.eye(3)[label]).sum()
        box_term = 2 * F.smooth_l1_loss(error, 0 * error, beta=1 / 9, reduction="sum")
        direction_term = 0.2 * F.cross_entropy(direction_logits[frame, i], directions[frame, i])
        terms.append(torch.stack([class_term, box_term, direction_term]))
    sums = sum(weight * term for weight, term in zip(slow_weights(samples), terms))
    negatives = logits[(labels == 3) & (counted > 0)]
    background = sigmoid_focal_loss(negatives, torch.zeros_like(negatives)).sum()
    expected = {"loss_cls": sums[0] + background, "loss_bbox": sums[1], "loss_dir": sums[2]}
    expected = {name: total / count for name, total in expected.items()}
    torch.testing.assert_close(
        run(ours), with_gradients(expected, predictions), rtol=1e-4, atol=1e-5
    )


@pytest.mark.parametrize("counts", [(3, 2), (0, 0)])
def test_pointpillars_takes_a_training_step(config, counts):
    torch.manual_seed(0)
    model = MODELS.build(config)
    assert type(model.bbox_head).__name__ == "DWAnchor3DHead"
    before = copy.deepcopy(model.bbox_head.conv_cls.weight)
    points = torch.rand(2, 2000, 4) * torch.tensor([SIDE, SIDE, -2, 1])
    frames = [Det3DDataSample(gt_instances_3d=truth) for truth in ground_truth(counts)]
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), 1e-4))
    logged = model.train_step(
        {"inputs": {"points": list(points)}, "data_samples": frames}, optimizer
    )
    assert logged["loss"] > 0
    assert (logged["loss_bbox"] > 0) == any(counts)
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert not model.bbox_head.conv_cls.weight.equal(before)
