from __future__ import annotations

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from detectron2.structures import Instances
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from dw2d3d.modeling.lidar.anchor_head import AnchorHead
from dw2d3d.modeling.lidar.bev_network import BevNetwork
from dw2d3d.modeling.lidar.from_config import (
    build_anchor_head,
    build_bev_network,
    build_pillar_grid,
)
from dw2d3d.modeling.lidar.pillar_encoder import PillarEncoder
from dw2d3d.ops import voxelize
from dw2d3d.structures import Boxes3D, Scenes


@META_ARCH_REGISTRY.register()
class PointPillars(nn.Module):
    """Pillar encoder, bird's-eye network and anchor head (Lang et al., CVPR 2019).

    `losses` trains on padded batches, in fixed shapes; calling the model detects.
    """

    @configurable
    def __init__(
        self,
        *,
        encoder: PillarEncoder,
        network: BevNetwork,
        head: AnchorHead,
        max_points: int = 32,
        max_pillars_train: int = 16000,
        max_pillars_test: int = 40000,
        norm_momentum: float = 0.01,
    ) -> None:
        super().__init__()
        self.encoder, self.network, self.head = encoder, network, head
        self.max_points = max_points
        self.max_pillars_train, self.max_pillars_test = max_pillars_train, max_pillars_test
        for module in self.modules():
            if isinstance(module, (nn.BatchNorm1d, nn.BatchNorm2d)):
                module.momentum = norm_momentum

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        pillars, grid = cfg.MODEL.PILLARS, build_pillar_grid(cfg)
        network = build_bev_network(cfg, pillars.WIDTH)
        return {
            "encoder": PillarEncoder(grid, pillars.WIDTH),
            "network": network,
            "head": build_anchor_head(cfg, grid, network),
            "max_points": pillars.MAX_POINTS,
            "max_pillars_train": pillars.MAX_PILLARS_TRAIN,
            "max_pillars_test": pillars.MAX_PILLARS_TEST,
            # At the recipe's 0.01, a short run would end with statistics of its untrained self.
            "norm_momentum": min(max(0.01, 30 / cfg.SOLVER.MAX_ITER), 0.1),
        }

    def losses(self, scenes: Scenes) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Scalar losses, and scalar statistics to log."""
        predictions, dropped = self.predict(scenes.points, scenes.point_mask)
        lower, upper = self.encoder.grid.lower, self.encoder.grid.upper
        x, y = scenes.boxes[..., 0], scenes.boxes[..., 1]
        in_range = (x >= lower[0]) & (x < upper[0]) & (y >= lower[1]) & (y < upper[1])
        labels = torch.where(in_range, scenes.labels, -1)
        losses, statistics = self.head.losses(predictions, scenes.boxes, labels)
        return losses, {**statistics, "dropped/points": dropped}

    def predict(self, points: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """(B, P, 4) points, (B, P) mask → (B, anchors, C + 9), and the count of dropped points."""
        max_pillars = self.max_pillars_train if self.training else self.max_pillars_test
        pillars = voxelize(points, mask, self.encoder.grid, self.max_points, max_pillars)
        device = points.device.type
        dtype = (
            torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else points.dtype
        )
        return self.head(self.network(self.encoder(pillars, dtype))), pillars.dropped

    def forward(self, inputs: list[dict[str, Any]]) -> list[dict[str, Instances]]:
        """Detect objects in each input's (N, 4) "points".

        Each output's "instances" has `pred_boxes` (Boxes3D), `scores` and `pred_classes`.
        """
        # NaN is out of every range, so it pads. The extra cloud gives empty scans a row.
        clouds = [frame["points"] for frame in inputs] + [torch.zeros(1, 4)]
        points = pad_sequence(clouds, batch_first=True, padding_value=torch.nan)[:-1]
        points = points.to(self.head.conv.weight.device)
        outputs = []
        for predictions in self.predict(points, points.isfinite().all(2))[0]:
            boxes, scores, labels = self.head.detect(predictions)
            found = Instances((0, 0), pred_boxes=Boxes3D(boxes), scores=scores, pred_classes=labels)
            outputs.append({"instances": found})
        return outputs
