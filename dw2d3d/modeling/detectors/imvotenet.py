from __future__ import annotations

import torch
from detectron2.config import CfgNode
from detectron2.data.transforms import ResizeShortestEdge
from detectron2.modeling import GeneralizedRCNN
from torch import Tensor, nn
from torch.nn import functional as F

from dw2d3d.data.pipelines import DepthCameraPipeline
from dw2d3d.modeling.backbones.image_cues import image_cues
from dw2d3d.modeling.backbones.pointnet import PointLayers
from dw2d3d.modeling.detectors.votenet import KEYS, VoteNet, build_vote_head
from dw2d3d.modeling.losses import Scalars
from dw2d3d.modeling.spec import DetectorSpec, register_detector
from dw2d3d.ops.fixed_shapes import draw_like
from dw2d3d.ops.point_sampling import group
from dw2d3d.structures.scenes import Boxes2D, Scenes

_LEAST_SCORE, _MOST_BOXES = 0.1, 100
_FROZEN = ("backbone", "proposal_generator", "roi_heads")


class ImVoteNet(VoteNet, GeneralizedRCNN):
    """VoteNet with cues from a frozen Faster R-CNN's boxes (Qi et al., CVPR 2020).

    It is that R-CNN too, so that it loads the R-CNN's checkpoint, and its own is complete. `head`
    sees points and cues; the towers that see only one of them help in training alone.
    """

    def __init__(self, cfg: CfgNode) -> None:
        of_rcnn = cfg.clone()  # which is frozen as its first stage trained it
        of_rcnn.MODEL.DETECTED_SCORE["ENABLED"] = False
        super().__init__(cfg, **GeneralizedRCNN.from_config(of_rcnn))
        width, classes = self.pointnet.out_channels, len(self.head.mean_sizes)
        self.point_tower, self.image_tower = self.head, build_vote_head(cfg, width, width)
        self.head = build_vote_head(cfg, 2 * width, width)
        self.resize = ResizeShortestEdge(cfg.INPUT.MIN_SIZE_TEST, cfg.INPUT.MAX_SIZE_TEST)
        self.of_cues = PointLayers(5 + classes + 3, width, width, bias=True)
        self._found: dict[int, tuple[Tensor, Tensor]] = {}  # by training frame
        for name in _FROZEN:
            self.get_submodule(name).requires_grad_(False)

    def train(self, mode: bool = True) -> ImVoteNet:
        nn.Module.train(self, mode)
        for name in _FROZEN:
            self.get_submodule(name).eval()
        return self

    def prepare(self, scenes: Scenes) -> Scenes:
        """Add each image's 2D detections. A training frame is detected only once."""
        assert scenes.cameras is not None
        found = {} if scenes.frames is None else self._found
        frames = range(len(scenes.points)) if scenes.frames is None else scenes.frames.tolist()
        for frame, image, (height, width) in zip(frames, *scenes.cameras[:2]):
            if frame not in found:
                found[frame] = self._detect_2d(image[:, :height, :width])
        corners, scores = map(torch.stack, zip(*(found[frame] for frame in frames)))
        return scenes._replace(boxes_2d=Boxes2D(corners, scores))

    def seeds(self, scenes: Scenes) -> tuple[Tensor, Tensor]:
        assert scenes.cameras is not None and scenes.boxes_2d is not None
        (seeds, features), boxes = super().seeds(scenes), scenes.boxes_2d
        if self.training:
            noise, boxes = draw_like(seeds), _random_half(boxes)
        else:  # the same draw every time, so that scores repeat
            noise = torch.rand(seeds.shape[1:], generator=torch.Generator().manual_seed(0))
            noise = noise.to(seeds.device).expand_as(seeds)
        with torch.no_grad(), torch.autocast(seeds.device.type, enabled=False):
            mean = self.get_buffer("pixel_mean").flatten()
            seed, cues = image_cues(seeds, boxes, scenes.cameras, mean, noise)
        return group(seeds, seed), torch.cat([group(features, seed), self.of_cues(cues)], 2)

    def losses(self, scenes: Scenes) -> tuple[Scalars, Scalars]:
        """Each loss as a weighted sum over the towers, and the joint tower's statistics."""
        seeds, features = self.seeds(scenes)
        towers = (self.head, self.point_tower, self.image_tower)
        results = [
            tower.losses(seeds, own, scenes.boxes, scenes.labels)
            for tower, own in zip(towers, (features, *features.chunk(2, 2)))
        ]
        (joint, statistics), (points, _), (image, _) = results
        return {k: 0.4 * joint[k] + 0.3 * (points[k] + image[k]) for k in joint}, statistics

    @torch.no_grad()
    def _detect_2d(self, image: Tensor) -> tuple[Tensor, Tensor]:
        """Run the R-CNN on a (3, H, W) image, and return its padded corners and class scores."""
        original = image.permute(1, 2, 0).contiguous().cpu().numpy()
        resized = torch.tensor(self.resize.get_transform(original).apply_image(original))
        _, height, width = image.shape
        frame = {"image": resized.permute(2, 0, 1), "height": height, "width": width}
        training, self.training = self.training, False  # `inference` asserts that it is off
        found = GeneralizedRCNN.inference(self, [frame])[0]["instances"]
        self.training = training
        found = found[found.scores > _LEAST_SCORE][:_MOST_BOXES]
        scores = F.one_hot(found.pred_classes, len(self.head.mean_sizes)) * found.scores[:, None]
        padding = (0, 0, 0, _MOST_BOXES - len(found))
        return F.pad(found.pred_boxes.tensor, padding), F.pad(scores, padding)


def _random_half(boxes: Boxes2D) -> Boxes2D:
    real = boxes.scores.sum(2) > 0
    rank = (draw_like(boxes.corners[..., 0]) - real.float()).argsort(1).argsort(1)
    return Boxes2D(boxes.corners, boxes.scores * (2 * rank < real.sum(1, keepdim=True))[..., None])


SPEC = DetectorSpec(
    ImVoteNet, DepthCameraPipeline, KEYS, image_parts=_FROZEN, demo="imvotenet.yaml"
)
register_detector(SPEC)
