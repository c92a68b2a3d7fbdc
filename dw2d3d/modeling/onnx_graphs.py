"""Each detector as one graph, from a frame to its detections and then its head's outputs.

The networks are the model's own. What follows them is restated in fixed shapes, where the model
picks rows by their values.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.layers import cat
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import nms

from dw2d3d.core import DetectedScore
from dw2d3d.data.transforms.intensity import ABOVE_UNIT, BYTE, BYTE_SHARE, UNIT, IntensityScale
from dw2d3d.data.transforms.origin import CENTRE_QUANTILES, about, origin_of
from dw2d3d.errors import UserError
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.voting import voted_boxes
from dw2d3d.ops import paired_iou_bev
from dw2d3d.ops.boxes import is_proper

_NMS_ROUNDS = 32  # the longest chain of boxes, each suppressing the next, that is sure to settle


class PillarsGraph(nn.Module):
    input_name, free_axes = "points", ("count",)
    box_format = "x, y, z of the centre, l, w, h, yaw counter-clockwise from +x"

    def __init__(self, cfg: CfgNode, model: Any) -> None:
        super().__init__()
        self.cfg, self.model = cfg, model
        self.lidar, self.scale = cfg.INPUT.LIDAR, IntensityScale.of(cfg)
        self.is_on_map = self.lidar.ALIGN_SCANS or any(self.lidar.ORIGIN)
        self.dtype = "float64" if self.is_on_map else "float32"

    def forward(self, points: Tensor) -> tuple[Tensor, ...]:
        """Detect objects in (P, 4) points, given as their file has them."""
        # Rows that are out of every range, so that no tensor is empty.
        points = F.pad(points, (0, 0, 0, 2), value=torch.nan)
        finite = (points.abs() < torch.inf).all(1)
        origin = self._origin(points[:, :3], finite)
        intensities = self._scaled(points[:, 3:].float(), finite)
        points = cat([(points[:, :3] - origin).float(), intensities], 1)
        model, head = self.model, self.model.head
        pillars = model.voxelizer(points[None], finite[None])
        predictions = head(model.network(model.encoder(pillars)))
        boxes, logits, score = head.decode_best(predictions[0], head.candidates)
        probs = logits.sigmoid()
        passes = is_proper(boxes)[:, None] & (probs > head.score_threshold)
        waiting = head.detected_score.rescore(probs, score).where(passes, -1)
        ranked = waiting.where(waiting > head.score_threshold, -1)
        rows, labels, scores = _rotated_nms(boxes, ranked, head.nms_threshold, head.max_detections)
        classes = torch.arange(waiting.numel()) // len(boxes)
        voters = Detections(boxes.repeat(waiting.shape[1], 1), waiting.T.flatten(), classes)
        boxes = _voted(head.detected_score, boxes[rows], labels, voters).to(origin.dtype)
        return cat([boxes[:, :3] + origin, boxes[:, 3:]], 1), scores, labels, predictions

    def _origin(self, xyz: Tensor, finite: Tensor) -> Tensor:
        """Compute the (3,) origin in the graph, as `origin_of` does for the training scans."""
        origin = xyz.new_tensor(self.lidar.ORIGIN)
        if not self.lidar.ALIGN_SCANS:
            return origin
        ordered = xyz.where(finite[:, None], xyz.new_tensor(1e30)).sort(dim=0, stable=True).values
        ranks = ((finite.sum() - 1).clamp(min=0) * xyz.new_tensor(CENTRE_QUANTILES)).long()
        usual = xyz.new_tensor(list(map(float, self.lidar.SCAN_CENTRE)))
        return origin + (ordered.gather(0, ranks[None])[0] - usual) * (finite.sum() > 0)

    def _scaled(self, intensities: Tensor, finite: Tensor) -> Tensor:
        """Scale the (P, 1) intensities in the graph, as `IntensityScale` does."""
        factor = intensities.new_tensor(1 / self.scale.top if self.scale.top else 0)
        if self.scale.adapts:
            own = intensities[:, 0]
            bright, lit = (((own > ABOVE_UNIT) & finite).sum(), ((own != 0) & finite).sum())
            factor = intensities.new_tensor(1 / UNIT).where(bright <= BYTE_SHARE * lit, 1 / BYTE)
        return intensities * factor

    def preprocessing(self) -> dict[str, Any]:
        return {
            "input": f"points: (count, 4) {self.dtype} x, y, z in metres and the raw intensity",
            "dtype": self.dtype,
            "intensity_max": self.scale.top,
            "point_range": list(self.cfg.MODEL.POINT_RANGE),
            "shuffle": self.lidar.ALL_ROUND,
        }

    def samples(self, random: np.random.Generator) -> list[np.ndarray]:
        """Make a scan to trace with, then three to check with: spread out, crowded and empty."""
        low, high = np.reshape(self.cfg.MODEL.POINT_RANGE, (2, 3))
        spread = random.uniform([*(low - 1), 0], [*(high + 1), self.scale.top], (60_000, 4))
        middle = spread.mean(0)
        crowded = middle + (spread[:3000] - middle) * (0.01, 0.01, 1, 1)
        return [x.astype(self.dtype) for x in (spread[:1000], spread, crowded, spread[:0])]

    def model_input(self, points: np.ndarray) -> dict[str, Any]:
        origin = origin_of(points, self.cfg) if self.lidar.ALIGN_SCANS else self.lidar.ORIGIN
        local = self.scale.apply(about(points, np.array(origin)))
        return {"points": torch.tensor(local), "origin": origin}


class FcosGraph(nn.Module):
    input_name, free_axes = "image", ("height", "width")
    box_format = "left, top, right, bottom, in pixels of the input"

    def __init__(self, cfg: CfgNode, model: Any) -> None:
        super().__init__()
        self.cfg, self.model = cfg, model
        if cfg.INPUT.FORMAT not in ("RGB", "BGR"):
            raise UserError(f"INPUT.FORMAT must be RGB or BGR to export, not {cfg.INPUT.FORMAT}")
        self.channels = ["RGB".index(colour) for colour in cfg.INPUT.FORMAT]

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Detect objects in an (H, W, 3) uint8 RGB image that is already resized."""
        model, (height, width, _) = self.model, image.shape
        pixels = image.float().permute(2, 0, 1)[self.channels]
        pixels = (pixels - model.pixel_mean) / model.pixel_std
        step = model.backbone.size_divisibility
        right, below = ((side + step - 1) // step * step - side for side in (width, height))
        maps = model.backbone(F.pad(pixels, (0, right, 0, below))[None])
        outputs = model.head([maps[name] for name in model.head_in_features])
        levels = zip(*outputs, model.anchor_generator.strides)
        boxes, scores, labels = map(cat, zip(*(self._candidates(*level) for level in levels)))

        rows = (scores > model.test_score_thresh).nonzero()[:, 0]
        apart = boxes + labels[:, None] * (boxes.max() - boxes.min() + 1)  # each class by itself
        rows = rows[nms(apart[rows], scores[rows], model.test_nms_thresh)]
        rows = rows[: model.max_detections_per_image]
        voters = Detections(boxes, scores.where(scores > model.test_score_thresh, -1), labels)
        boxes, scores, labels = voters.at(rows)
        boxes = _voted(model.detected_score, boxes, labels, voters)
        size = torch.stack([torch.scalar_tensor(side) for side in (width, height) * 2])
        boxes = boxes.clamp(min=0).minimum(size)
        rows = (boxes[:, 2:] > boxes[:, :2]).all(1).nonzero()[:, 0]
        return boxes[rows], scores[rows], labels[rows], *(x for kind in outputs for x in kind)

    def _candidates(
        self, logits: Tensor, deltas: Tensor, centreness: Tensor, stride: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One level's (1, ·, H, W) outputs → its best K boxes, their scores and their labels."""
        count, (_, classes, _, columns) = self.model.test_topk_candidates, logits.shape
        scores = (logits.sigmoid() * centreness.sigmoid()).sqrt()
        if self.model.detected_score.outputs:
            scores = self.model.detected_score.rescore(logits.sigmoid(), centreness)
        scores, index = F.pad(scores[0].permute(1, 2, 0).flatten(), (0, count), value=-1).topk(
            count
        )
        index = torch.where(scores < 0, 0, index)
        cell = index // classes
        centres = torch.stack([cell % columns, cell // columns], 1)
        centres = (centres + self.model.anchor_generator.offset) * stride
        reach = deltas[0].flatten(1).T[cell].relu() * stride
        return cat([centres - reach[:, :2], centres + reach[:, 2:]], 1), scores, index % classes

    def preprocessing(self) -> dict[str, Any]:
        return {
            "input": "image: (height, width, 3) uint8 RGB, upright, resized by Pillow's BILINEAR",
            "shortest_side": self.cfg.INPUT.MIN_SIZE_TEST,
            "longest_side_at_most": self.cfg.INPUT.MAX_SIZE_TEST,
        }

    def samples(self, random: np.random.Generator) -> list[np.ndarray]:
        """Make an image to trace with, then three to check with: wide, tall and blank."""
        sizes = [(300, 420, 3), (128, 352, 3), (201, 77, 3)]
        noise = [random.integers(256, size=size, dtype=np.uint8) for size in sizes]
        return [*noise, np.zeros((31, 45, 3), np.uint8)]

    def model_input(self, image: np.ndarray) -> dict[str, Any]:
        return {"image": torch.tensor(image[..., self.channels]).permute(2, 0, 1)}


def _voted(score: DetectedScore, boxes: Tensor, labels: Tensor, voters: Detections) -> Tensor:
    """The kept boxes after any box voting, in which a candidate of score −1 has no say."""
    if not score.votes:
        return boxes
    # A row is added and then dropped, so that no tensor is empty.
    boxes, labels = cat([boxes, voters.boxes[:1]]), F.pad(labels, (0, 1))
    voters = voters._replace(scores=voters.scores.clamp(min=0))
    return voted_boxes(score, boxes, labels, voters, lambda a, b: paired_iou_bev(a[:, None], b))[
        :-1
    ]


def _rotated_nms(boxes: Tensor, scores: Tensor, threshold: float, count: int) -> tuple[Tensor, ...]:
    """NMS by class, of which ONNX has none for rotated boxes.

    Args:
        boxes: (K, 7).
        scores: (K, C), and −1 where there is no candidate.

    Returns:
        The rows, labels and scores of the best `count` that are kept, best first.
    """
    # Rows 0 and 1 always take part, and each pairs with itself, so that no tensor is empty.
    rows = ((scores.amax(1) >= 0) | (torch.arange(len(boxes)) < 2)).nonzero()[:, 0]
    torch._check(rows.shape[0] > 1)
    x, y, _, length, width = boxes[rows][:, :5].unbind(1)
    reach = length.hypot(width) / 2
    apart = (x[:, None] - x).hypot(y[:, None] - y) > reach[:, None] + reach
    first, second = (rows[side] for side in (~apart).nonzero().unbind(1))
    torch._check(first.shape[0] > 1)
    clash = (paired_iou_bev(boxes[first], boxes[second]) > threshold)[:, None]
    ahead = scores[first] - scores[second]
    beats = (clash & ((ahead > 0) | ((ahead == 0) & (first < second)[:, None]))).float()
    # Greedy NMS is the fixed point of this. Each round settles a link in every chain of clashes.
    kept = waiting = scores >= 0
    losers, none = second[:, None].expand_as(beats), torch.zeros_like(scores)
    for _ in range(_NMS_ROUNDS):
        blows = beats * kept.float().index_select(0, first)
        kept = waiting & (none.scatter_add(0, losers, blows) == none)
    best, index = scores.where(kept, -1).flatten().topk(min(count, scores.numel()))
    found = (best >= 0).nonzero()[:, 0]
    return index[found] // scores.shape[1], index[found] % scores.shape[1], best[found]
