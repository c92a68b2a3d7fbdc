"""DW for the DETR of `transformers`, for `--import`. Its positives are the matched queries."""

import torch
from detectron2.config import CfgNode
from torch import Tensor, nn
from torchvision.ops import box_convert, generalized_box_iou_loss
from transformers import DetrForObjectDetection
from transformers.loss.loss_for_object_detection import HungarianMatcher

from dw2d3d import DetectorSpec, register_detector
from dw2d3d.config.keys import Keys
from dw2d3d.core import Positives, Term
from dw2d3d.data.pipelines import ImagePipeline
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.weighting import build_weighting
from dw2d3d.ops import paired_iou_2d
from dw2d3d.structures.images import ImageBatch, normalize_images


class DETR(nn.Module):
    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.classes, self.weighting = len(cfg.DATASETS.CLASSES), build_weighting(cfg)
        self.net = DetrForObjectDetection.from_pretrained(
            cfg.MODEL.DETR.NAME, num_labels=self.classes, ignore_mismatched_sizes=True
        )
        self.backbone = self.net.model.backbone  # for SOLVER.BACKBONE_LR_FACTOR
        self.pixels = torch.tensor([cfg.MODEL.PIXEL_MEAN, cfg.MODEL.PIXEL_STD])[..., None, None]
        own = self.settings = self.net.config
        self.matcher = HungarianMatcher(own.class_cost, own.bbox_cost, own.giou_cost)

    def forward(self, batch: ImageBatch) -> tuple[Tensor, Tensor]:
        """(B, Q, C + 1) logits, and (B, Q, 4) centres and sizes as shares of each image."""
        images = normalize_images(batch.images, batch.sizes, *self.pixels.to(batch.sizes.device))
        real = torch.zeros_like(images[:, 0])  # 1 where a pixel is no padding
        for own, (height, width) in zip(real, batch.sizes):
            own[:height, :width] = 1
        outputs = self.net(images, real)
        return outputs.logits.float(), outputs.pred_boxes.float()

    def losses(self, batch: ImageBatch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        logits, boxes = self(batch)
        shares = batch.truth.boxes / batch.sizes.flip(1).repeat(1, 2)[:, None]
        targets = [
            {"class_labels": x[x >= 0], "boxes": box_convert(own[x >= 0], "xyxy", "cxcywh")}
            for x, own in zip(batch.truth.labels, shares)
        ]
        pairs = self.matcher({"logits": logits, "pred_boxes": boxes}, targets)
        rows = [torch.stack([torch.full_like(q, i), q, o]) for i, (q, o) in enumerate(pairs)]
        image, query, owner = torch.cat(rows, 1).to(logits.device)
        labels, truth = batch.truth.labels[image, owner], shares[image, owner]
        corners = box_convert(boxes[image, query], "cxcywh", "xyxy")

        # The queries with no match learn "no object", the last class, and keep their weight.
        log_probs, unmatched = logits.log_softmax(2), torch.ones_like(logits[..., 0])
        unmatched[image, query] = 0
        unmatched, count = self.settings.eos_coefficient * unmatched, max(len(labels), 1)
        background = -(unmatched * log_probs[..., -1]).sum()
        l1 = (boxes[image, query] - box_convert(truth, "xyxy", "cxcywh")).abs().sum(1)
        giou = generalized_box_iou_loss(corners, truth)
        own = -log_probs[image, query, labels]
        terms = {
            "loss_ce": Term("class", own, len(labels) + unmatched.sum(), rest=background),
            "loss_bbox": Term("box", self.settings.bbox_loss_coefficient * l1, count),
            "loss_giou": Term("box", self.settings.giou_loss_coefficient * giou, count),
        }
        probs, ious = log_probs[image, query].exp(), paired_iou_2d(corners.detach(), truth)
        objects = torch.arange(len(labels), device=labels.device)
        return self.weighting(Positives(probs, labels, ious, objects, labels >= 0), terms)

    def detect(self, batch: ImageBatch) -> list[Detections]:
        logits, boxes = self(batch)
        corners = box_convert(boxes, "cxcywh", "xyxy") * batch.sizes.flip(1).repeat(1, 2)[:, None]
        return list(map(Detections, corners, *logits.softmax(2)[..., :-1].max(2)))


KEYS = Keys("MODEL.DETR", {"NAME": "facebook/detr-resnet-50"})  # on the hub, or a folder
register_detector(DetectorSpec(DETR, ImagePipeline, keys=[KEYS]))
