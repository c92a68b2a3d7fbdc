"""Our 2D detectors against Detectron2's own, and against a loop over samples."""

from functools import partial

import pytest
import torch
from detectron2.modeling import build_backbone, build_model
from detectron2.modeling.meta_arch.fcos import FCOS, FCOSHead
from detectron2.structures import BitMasks, Boxes, Instances, pairwise_iou
from detectron2.utils.events import EventStorage
from fvcore.nn import giou_loss, sigmoid_focal_loss
from torch.nn import functional as F

from dw2d3d.config import load_config
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector

CLASSES = ("a", "b", "c")
CASCADE = "MODEL.ROI_HEADS.NAME CascadeROIHeads MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG True"
DETECTORS = {
    "fcos": ("fcos", ""),
    "retinanet": ("retinanet", ""),
    "retinanet-giou": ("retinanet", "MODEL.RETINANET.BBOX_REG_LOSS_TYPE giou"),
    "faster": ("faster_rcnn", ""),
    "faster-ciou": (
        "faster_rcnn",
        "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE ciou MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_WEIGHT 2",
    ),
    "cascade": ("faster_rcnn", CASCADE),
    "mask": ("faster_rcnn", "MODEL.MASK_ON True MODEL.ROI_MASK_HEAD.CONV_DIM 8"),
    "c4": (
        "faster_rcnn",
        "MODEL.ROI_HEADS.NAME Res5ROIHeads MODEL.FPN.OUT_CHANNELS 64 "
        "MODEL.RESNETS.WIDTH_PER_GROUP 2",
    ),
}


def config(detector, overrides=""):
    name, own = DETECTORS[detector]
    words = f"MODEL.DEVICE cpu DATASETS.CLASSES {','.join(CLASSES)} {own} {overrides}".split()
    cfg = load_config(name, words, demo=True)
    for head in (cfg.MODEL.ROI_HEADS, cfg.MODEL.RETINANET, cfg.MODEL.FCOS):
        head.NUM_CLASSES = len(CLASSES)
    return cfg


def stock_model(cfg):
    if cfg.MODEL.META_ARCHITECTURE != "FCOS":
        return build_model(cfg)
    backbone = build_backbone(cfg)
    head = FCOSHead(
        input_shape=list(backbone.output_shape().values()),
        conv_dims=[32, 32],
        num_classes=3,
        norm=lambda channels: torch.nn.GroupNorm(min(32, channels), channels),
    )
    pixels = {"pixel_mean": cfg.MODEL.PIXEL_MEAN, "pixel_std": cfg.MODEL.PIXEL_STD}
    return FCOS(backbone=backbone, head=head, num_classes=3, **pixels)


def twins(cfg):
    """Ours and the stock model, with weights under which some samples are detected."""
    torch.manual_seed(0)
    ours, stock = build_detector(cfg), stock_model(cfg)
    with torch.no_grad():
        for name, parameter in ours.named_parameters():
            if name.endswith("cls_score.bias"):
                parameter.normal_()
                parameter[0] += 2
            if name == "head.bbox_pred.bias" and cfg.MODEL.META_ARCHITECTURE == "FCOS":
                parameter.fill_(2)
    stock.load_state_dict(ours.state_dict())  # strictly: the names are Detectron2's
    return ours, stock.to(memory_format=torch.channels_last)


def batch(counts=(4, 3)):
    torch.manual_seed(1)
    images = []
    for count in counts:
        corner = torch.rand(count, 2) * 60
        boxes = Boxes(torch.cat([corner, corner + 20 + torch.rand(count, 2) * 40], 1))
        target = Instances((128, 128), gt_boxes=boxes, gt_classes=torch.arange(count) % 3)
        target.gt_masks = BitMasks(torch.rand(count, 128, 128) > 0.5)
        images.append({"image": torch.rand(3, 128, 128) * 255, "instances": target})
    return images


def step(model, images):
    model.zero_grad()
    torch.manual_seed(2)
    with EventStorage() as storage:
        losses = model(images)
    sum(losses.values()).backward()
    gradients = {k: p.grad.clone() for k, p in model.named_parameters() if p.grad is not None}
    return losses, gradients, {name: value for name, (value, _) in storage.latest().items()}


def assert_same_steps(ours, theirs):
    for counts in [(4, 3), (1, 6)]:  # the second step checks the running normaliser
        losses, gradients, logged = step(ours, batch(counts))
        expected_losses, expected_gradients, _ = step(theirs, batch(counts))
        torch.testing.assert_close(losses, expected_losses, rtol=1e-5, atol=1e-7)
        assert gradients.keys() == expected_gradients.keys()
        for name, expected in expected_gradients.items():
            assert (gradients[name] - expected).norm() <= 1e-4 * expected.norm() + 1e-6, name
    return logged


@pytest.mark.parametrize("dw", ["", "MODEL.DW.ENABLED True MODEL.DW.BETA 0"])
@pytest.mark.parametrize("detector", DETECTORS)
def test_equals_detectron2_with_dw_off_or_beta_zero(detector, dw):
    logged = assert_same_steps(*twins(config(detector, f"{dw} MODEL.DW.IOU_THRESHOLD 0.3")))
    assert {v for k, v in logged.items() if k.endswith("dw/mean_weight")} <= {0, 1}


def slow_weights(samples, thresholds, beta):
    """From (probabilities, label, decoded box, ground-truth box) for each positive."""
    weights = []
    for probs, label, box, truth in samples:
        probs, t = probs.tolist(), thresholds[label]
        lead = probs[label] - max(probs[:label] + probs[label + 1 :])
        iou = pairwise_iou(Boxes(box.detach()), Boxes(truth)).item()
        weights.append((1 - lead * (iou - t) / (1 - t)) ** beta if lead > 0 and iou >= t else 1)
    return [weight * len(weights) / sum(weights) for weight in weights]


def slow_dense_losses(model, thresholds, anchors, logits, labels, deltas, boxes, *centerness):
    losses = type(model).losses(model, anchors, logits, labels, deltas, boxes, *centerness)
    anchors, logits, deltas = Boxes.cat(anchors).tensor, torch.cat(logits, 1), torch.cat(deltas, 1)
    class_sum, samples, terms = 0, [], []
    for image, image_labels in enumerate(labels):
        image_boxes = getattr(boxes[image], "tensor", boxes[image])
        for i, label in enumerate(image_labels.tolist()):
            if label < 0:
                continue
            wanted = (torch.arange(3) == label).float()
            focal = sigmoid_focal_loss(logits[image, i], wanted, 0.25, 2, "sum")
            if label == 3:
                class_sum += focal
                continue
            delta, anchor, truth = deltas[image, i, None], anchors[i, None], image_boxes[i, None]
            box = model.box2box_transform.apply_deltas(delta, anchor)
            l1 = (delta - model.box2box_transform.get_deltas(anchor, truth)).abs()
            terms.append((focal, (giou_loss(box, truth) if centerness else l1).sum()))
            samples.append((logits[image, i].sigmoid(), label, box, truth))
    weights = slow_weights(samples, thresholds, beta=2)
    class_name, box_name = list(losses)[:2]
    class_sum += sum(weight * focal for weight, (focal, _) in zip(weights, terms))
    losses[class_name] = class_sum / model.loss_normalizer
    losses[box_name] = sum(w * box for w, (_, box) in zip(weights, terms)) / model.loss_normalizer
    return losses


def slow_roi_losses(predictor, thresholds, predictions, proposals):
    rois = Instances.cat(proposals)
    class_sum, samples, terms = 0, [], []
    for i, label in enumerate(rois.gt_classes.tolist()):
        logits, deltas = predictions[0][i], predictions[1][i].view(-1, 4)
        entropy = -F.log_softmax(logits, 0)[label]
        if label == 3:
            class_sum += entropy
            continue
        delta = deltas[label % len(deltas), None]
        roi, truth = rois.proposal_boxes.tensor[i, None], rois.gt_boxes.tensor[i, None]
        box = predictor.box2box_transform.apply_deltas(delta, roi)
        l1 = (delta - predictor.box2box_transform.get_deltas(roi, truth)).abs().sum()
        terms.append((entropy, l1))
        samples.append((logits.softmax(0), label, box, truth))
    weights = slow_weights(samples, thresholds, beta=2)
    class_sum += sum(weight * entropy for weight, (entropy, _) in zip(weights, terms))
    box_sum = sum(weight * l1 for weight, (_, l1) in zip(weights, terms))
    return {"loss_cls": class_sum / len(rois), "loss_box_reg": box_sum / len(rois)}


@pytest.mark.parametrize("detector", ["fcos", "retinanet", "faster", "cascade", "mask", "c4"])
def test_dw_equals_a_loop_over_samples(detector):
    thresholds = [0.2, 0.55, 0.3]
    dw = "MODEL.DW.ENABLED True MODEL.DW.BETA 2 MODEL.DW.IOU_THRESHOLD {'a':0.2,'b':0.55,'c':0.3}"
    ours, slow = twins(config(detector, dw))
    if detector == "cascade":
        for predictor, iou in zip(slow.roi_heads.box_predictor, (0.5, 0.6, 0.7)):
            predictor.losses = partial(
                slow_roi_losses, predictor, [max(t, iou) for t in thresholds]
            )
    elif hasattr(slow, "roi_heads"):
        predictor = slow.roi_heads.box_predictor
        predictor.losses = partial(slow_roi_losses, predictor, thresholds)
    else:
        slow.losses = partial(slow_dense_losses, slow, thresholds)
    assert_same_steps(ours, slow)
    with pytest.raises(AssertionError):  # the weights are far enough from 1 to matter
        assert_same_steps(*twins(config(detector, dw)))


@pytest.mark.parametrize("counts", [(0, 3), (0, 0)])
@pytest.mark.parametrize("detector", ["fcos", "retinanet", "faster", "cascade", "faster-ciou"])
def test_images_with_no_object_give_finite_losses(detector, counts):
    model, _ = twins(config(detector, "MODEL.DW.ENABLED True"))
    losses, gradients, logged = step(model, batch(counts))
    assert all(value.isfinite().all() for value in [*losses.values(), *gradients.values()])
    assert sum(losses.values()) > 0
    assert torch.tensor(list(logged.values())).isfinite().all()


@pytest.mark.parametrize("detector", ["fcos", "retinanet", "faster"])
def test_positives_know_their_object(detector):
    model, _ = twins(config(detector))
    seen = []
    head = model.roi_heads.box_predictor if detector == "faster" else model
    head.weighting.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    images = batch((3,)) * 2  # the same three boxes in two images are six objects
    step(model, images)
    (positives,) = seen
    pairs = set(zip(positives.objects.tolist(), positives.labels.tolist()))
    assert len(pairs) == len(positives.objects.unique()) == 6


def test_appended_ground_truth_stays_out_of_the_statistics():
    predictor = twins(config("faster"))[0].roi_heads.box_predictor
    truth = Boxes(torch.tensor([[0.0, 0, 10, 10]] * 2))
    rois = Boxes(torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 6]]))
    labels = torch.tensor([0, 0])
    proposals = Instances((20, 20), proposal_boxes=rois, gt_boxes=truth, gt_classes=labels)
    with EventStorage() as storage:
        predictor.losses((torch.zeros(2, 4), torch.zeros(2, 12)), [proposals])
    assert storage.latest()["dw/mean_iou"][0] == pytest.approx(0.6)


def test_dw_on_a_model_that_cannot_take_it_is_refused():
    cfg = config("faster", "MODEL.DW.ENABLED True")
    cfg.MODEL.META_ARCHITECTURE = "ProposalNetwork"
    with pytest.raises(UserError, match="no head that takes DW"):
        build_detector(cfg)


def test_retinanet_takes_group_norm():
    head = build_detector(config("retinanet", "MODEL.RETINANET.NORM GN")).head
    assert isinstance(head.cls_subnet[1], torch.nn.GroupNorm)


@pytest.mark.parametrize("seed", range(4))
def test_every_side_of_a_new_fcos_box_can_learn(seed):
    torch.manual_seed(seed)
    model, outputs = build_detector(config("fcos")), []
    model.head.bbox_pred.register_forward_hook(lambda _, inputs, output: outputs.append(output))
    step(model, batch())
    assert all((distances > 0).all() for distances in outputs)  # or the ReLU stops the gradient
