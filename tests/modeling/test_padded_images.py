"""The 2D detectors' step on padded batches, against Detectron2's on lists of dicts."""

import pytest
import torch
from detectron2.modeling.poolers import ROIPooler
from detectron2.structures import Boxes, Instances

from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.image import matching
from dw2d3d.modeling.image.layers import use_quick_layers
from dw2d3d.modeling.image.matching import BACKGROUND, IGNORED
from dw2d3d.modeling.image.padded import padded_losses, takes_padded_batches
from dw2d3d.ops.fixed_shapes import trace
from dw2d3d.structures.images import GroundTruth2D, ImageBatch, pad_images
from tests.modeling.test_image_detectors import batch, config, step, twins

LOOSE = "MODEL.ROI_HEADS.IOU_THRESHOLDS 0.25"  # or an untrained RPN would propose no foreground
DW = "MODEL.DW.ENABLED True MODEL.DW.BETA 2 MODEL.DW.IOU_THRESHOLD 0.2"
# Fewer RoIs than there are candidates of either kind, so that the draws matter.
FEW_ROIS = "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE 16 MODEL.RPN.BATCH_SIZE_PER_IMAGE 8"
RPN_OPTIONS = (
    "MODEL.RPN.BOUNDARY_THRESH 0 MODEL.RPN.BBOX_REG_LOSS_TYPE giou MODEL.RPN.LOSS_WEIGHT 2 "
    "MODEL.PROPOSAL_GENERATOR.MIN_SIZE 24 MODEL.ROI_HEADS.PROPOSAL_APPEND_GT False"
)
DEFORMABLE = (
    "MODEL.BACKBONE.NAME build_resnet_fpn_backbone MODEL.RESNETS.DEFORM_MODULATED True "
    "MODEL.RESNETS.DEFORM_ON_PER_STAGE False,False,False,True"
)


@pytest.fixture
def same_draws(monkeypatch):
    """Detectron2's `randperm` and our random keys choose the same positives and background."""
    keys = torch.randperm(2**14, generator=torch.Generator().manual_seed(0)).float()

    def keys_by_rank(owners, **options):
        positives, background = (owners >= 0).cumsum(1), (owners == BACKGROUND).cumsum(1)
        return keys[positives.where(owners >= 0, background) - 1]

    monkeypatch.setattr(torch, "rand_like", keys_by_rank)
    monkeypatch.setattr(torch, "randperm", lambda n, device: keys[:n].argsort(descending=True))


def samples(counts):
    """Images of two sizes, neither of them a multiple of the backbone's stride."""
    images = batch(counts)
    for sample, (height, width) in zip(images, [(121, 90), (100, 125)]):
        sample["image"] = sample["image"][:, :height, :width].byte()
        target = sample["instances"]
        sample["instances"] = Instances((height, width), **target.get_fields())
        target.gt_boxes.clip((height, width))
    return images


def padded_step(model, images, boxes=1, capacities=None):
    """As `step`, with `boxes` rows of ground truth in each image or more."""
    pixels = pad_images([sample["image"] for sample in images], model.backbone.size_divisibility)
    truth = GroundTruth2D.stack([sample["instances"] for sample in images], boxes)
    model.zero_grad()
    (losses, statistics), demands = trace(
        lambda: padded_losses(model, ImageBatch(*pixels, truth)), capacities
    )
    assert all(demand.count <= most for demand, most in zip(demands, capacities or []))
    sum(losses.values()).backward()
    gradients = {k: p.grad.clone() for k, p in model.named_parameters() if p.grad is not None}
    return losses, gradients, {name: float(value) for name, value in statistics.items()}


def assert_same(found, expected):
    torch.testing.assert_close(found[0], expected[0], rtol=1e-5, atol=1e-7)
    assert found[1].keys() == expected[1].keys()
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= 1e-4 * gradient.norm() + 1e-6, name
    shared = found[2].keys() & expected[2].keys()
    assert shared
    for name in shared:
        assert found[2][name] == pytest.approx(expected[2][name], rel=1e-4, abs=1e-6), name


@pytest.mark.parametrize("capacities", [None, [1000]])
@pytest.mark.parametrize(
    ("detector", "overrides"),
    [
        ("fcos", ""),
        ("retinanet", ""),
        ("faster", ""),
        ("faster", FEW_ROIS),
        ("faster-ciou", RPN_OPTIONS),
    ],
    ids=["fcos", "retinanet", "faster", "few-rois", "rpn-options"],
)
def test_equals_detectron2(same_draws, detector, overrides, capacities):
    ours, stock = twins(config(detector, f"{LOOSE} {overrides}"))
    assert takes_padded_batches(ours)
    for counts in [(4, 3), (1, 6)]:  # the second step checks the running normaliser
        assert_same(padded_step(ours, samples(counts), 8, capacities), step(stock, samples(counts)))


@pytest.mark.parametrize("counts", [(4, 3), (0, 5), (0, 0)])
@pytest.mark.parametrize("detector", ["fcos", "retinanet", "faster"])
def test_padding_changes_nothing(same_draws, detector, counts):
    model = twins(config(detector, f"{LOOSE} {DW}"))[0]
    start = [buffer.clone() for buffer in model.buffers()]
    expected = step(model, samples(counts))
    end = [buffer.clone() for buffer in model.buffers()]
    assert not any(counts) or expected[2]["dw/max_weight"] > 1.001  # so DW acts
    for boxes, capacities in [(1, None), (8, [500]), (150, [3000])]:
        for buffer, value in zip(model.buffers(), start):
            buffer.copy_(value)
        assert_same(padded_step(model, samples(counts), boxes, capacities), expected)
        torch.testing.assert_close(list(model.buffers()), end)


@pytest.mark.parametrize("detector", ["fcos", "retinanet"])
def test_matching_more_boxes_than_fit_in_one_table(monkeypatch, detector):
    monkeypatch.setattr(matching, "_BOXES_AT_ONCE", 2)
    ours, stock = twins(config(detector))
    assert_same(padded_step(ours, samples((7, 3)), 8, [2000]), step(stock, samples((7, 3))))


def test_sampling_is_even_and_keeps_to_its_quota():
    torch.manual_seed(0)
    owners = torch.tensor([0, 1, 1, 2, IGNORED, *[BACKGROUND] * 6]).expand(3000, -1)
    index, drawn = matching.sample(owners, 5, 2)
    assert torch.equal(drawn, owners.gather(1, index))
    assert (drawn[:, :2] >= 0).all() and (drawn[:, 2:] == BACKGROUND).all()
    times = torch.zeros(owners.shape).scatter_add(1, index, torch.ones(index.shape))
    assert times.max() == 1
    assert times.mean(0).tolist() == pytest.approx([0.5] * 4 + [0] + [0.5] * 6, abs=0.04)


@pytest.mark.parametrize(
    ("detector", "overrides"),
    [
        ("mask", ""),
        ("cascade", ""),
        ("c4", ""),
        ("faster", "MODEL.ROI_BOX_HEAD.POOLER_TYPE ROIAlign"),
        ("faster", "MODEL.ROI_BOX_HEAD.NUM_CONV 1 MODEL.ROI_BOX_HEAD.NORM BN"),
        ("faster", DEFORMABLE),
    ],
)
def test_other_models_keep_their_list_of_dicts(detector, overrides):
    assert not takes_padded_batches(build_detector(config(detector, overrides)))


@pytest.mark.parametrize("detector", ["fcos", "retinanet"])
def test_a_subclass_keeps_its_own_matching(detector):
    ours, stock = twins(config(detector))

    class FirstObjectOnly:
        def label_anchors(self, anchors, targets):
            return super().label_anchors(anchors, [target[:1] for target in targets])

    for model in (ours, stock):
        model.__class__ = type("Own", (FirstObjectOnly, type(model)), {})
    assert not takes_padded_batches(ours)
    assert_same(step(ours, samples((4, 3))), step(stock, samples((4, 3))))


def test_bf16_does_not_round_the_corners_of_rois():
    pooler = ROIPooler(2, [1.0], 2, "ROIAlignV2")
    use_quick_layers(pooler)
    ramp = (torch.arange(1024.0) - 1000).expand(1, 1, 8, -1)  # exact in bf16 round x = 1000
    box = Boxes(torch.tensor([[1001.5, 2, 1005.5, 6]]))  # but bf16 has only 1000, 1004, 1008
    with torch.autocast("cpu", torch.bfloat16):
        pooled = pooler([ramp.bfloat16()], [box])
    assert pooled.dtype == torch.bfloat16 and pooled[0, 0].tolist() == [[2, 4], [2, 4]]
