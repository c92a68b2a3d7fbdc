"""Finding the settings that our model would not follow, although the weights may fit it."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.checkpoint.mmdet3d.settings import ALIGNED, DEFAULTS, Settings
from dw2d3d.modeling.backbones.voxel_points import sparse_shape
from dw2d3d.modeling.detectors.base import BevDetector
from dw2d3d.modeling.heads.anchors import YAWS

_ANCHORS = "bbox_head.anchor_generator"
_CROP = "test_pipeline.PointsRangeFilter.point_cloud_range"
_TOLERANCE = 1e-3  # so that 1.57 and π/2 are one angle

# These only steer training, show in the weights' shapes, or are taken over whole.
_HARMLESS = re.compile(
    r"class_names|\w+_pipeline\.|(bbox_head\.)?train_cfg|bbox_head\.(test_cfg|loss_|assign)"
    r"|(.*\.)?(init_cfg|pretrained|norm_cfg\.(type|momentum|requires_grad))"
    r"|.*(_channels|\.bias|\.reshape_out|\.sizes)$|bbox_head\.diff_rad_by_sin"
    r"|backbone\.(depth|layer_nums|layer_strides|style|frozen_stages|norm_eval|with_cp|zero_init)"
    r"|neck\.num_outs|voxel_layer\.(max_|deterministic)"
    r"|data_preprocessor\.(type|voxel|mean|std|bgr_to_rgb|non_blocking)$"
    r"|test_cfg\.(nms_pre|nms_thr|score_thr|max_num|nms_across_levels|min_bbox_size)$"
)


def unfollowed(settings: Settings, cfg: CfgNode, model: BevDetector) -> list[str]:
    """A line for each setting that `model`, built from them, contradicts or knows nothing of."""
    ours = _AS_SETTINGS[cfg.MODEL.META_ARCHITECTURE](cfg, model)
    theirs = {name: value for name, value in DEFAULTS.items() if name in ours}
    # A norm that is given with no eps has PyTorch's.
    theirs |= {f"{k[:-4]}eps": 1e-5 for k in settings if k.endswith("norm_cfg.type")}
    faults = []
    for name, value in sorted((theirs | settings).items(), key=lambda item: item[0].count(".")):
        if name in ours and not _equal(value, ours[name]):
            faults.append(f"{name} is {value}, but must be {ours[name]}")
        elif name not in ours and not _HARMLESS.match(name):
            faults.append(f"{name} is {value}, but there is no such setting here")
    if not _covers(settings.get(_CROP, cfg.MODEL.POINT_RANGE), cfg.MODEL.POINT_RANGE):
        faults.append(f"{_CROP} is {settings[_CROP]}, but must cover {cfg.MODEL.POINT_RANGE}")
    lengths, widths, _ = model.head.anchors.sizes.T
    if (lengths <= widths).all() and (lengths < widths).any():
        faults.append(f"{_ANCHORS}.sizes are (w, l, h), as before 1.0, whose yaws also differ")
    return faults


def _equal(theirs: Any, ours: Any) -> bool:
    if isinstance(theirs, list) and isinstance(ours, (list, tuple)):
        if len(theirs) == 1 and isinstance(theirs[0], list):  # one range may serve every class
            theirs = theirs * len(ours)
        return len(theirs) == len(ours) and all(map(_equal, theirs, ours))
    if isinstance(theirs, (int, float)) and isinstance(ours, float):
        return abs(theirs - ours) <= _TOLERANCE * min(abs(ours), 1)
    return theirs == ours


def _covers(outer: Any, inner: Sequence[float]) -> bool:
    try:
        return all(outer[i] <= inner[i] and outer[i + 3] >= inner[i + 3] for i in range(3))
    except (LookupError, TypeError):
        return False


def _head(cfg: CfgNode, model: BevDetector) -> Settings:
    anchors, (x0, y0, _, x1, y1, _) = model.head.anchors, cfg.MODEL.POINT_RANGE
    bottoms = [round(z, 5) for z in (anchors.heights - anchors.sizes[:, 2] / 2).tolist()]
    aligned = cfg.MODEL.ANCHOR_HEAD.PLACEMENT == "centres"
    return {
        "bbox_head.type": "Anchor3DHead",
        "bbox_head.num_classes": anchors.num_classes,
        "bbox_head.use_direction_classifier": True,
        "bbox_head.dir_offset": -math.pi / 2,
        "bbox_head.dir_limit_offset": 0,
        "bbox_head.bbox_coder.type": "DeltaXYZWLHRBBoxCoder",
        "bbox_head.bbox_coder.code_size": 7,
        "bbox_head.loss_cls.use_sigmoid": True,
        f"{_ANCHORS}.type": ALIGNED if aligned else "Anchor3DRangeGenerator",
        f"{_ANCHORS}.ranges": [[x0, y0, z, x1, y1, z] for z in bottoms],
        f"{_ANCHORS}.rotations": list(YAWS),
        f"{_ANCHORS}.scales": [1],
        f"{_ANCHORS}.custom_values": [],
        f"{_ANCHORS}.align_corner": False,
        "test_cfg.use_rotate_nms": True,
    }


def _lidar(cfg: CfgNode, model: BevDetector) -> Settings:
    return {
        **_head(cfg, model),
        "type": "VoxelNet",
        "data_preprocessor.voxel_type": "hard",
        "voxel_layer.point_cloud_range": cfg.MODEL.POINT_RANGE,
        "voxel_layer.voxel_size": model.grid.voxel_size,
        "backbone.type": "SECOND",
        "backbone.conv_cfg.type": "Conv2d",
        "backbone.norm_cfg.eps": 1e-3,
        "neck.type": "SECONDFPN",
        "neck.upsample_strides": list(accumulate(cfg.MODEL.BEV.STRIDES[1:], mul, initial=1)),
        "neck.upsample_cfg.type": "deconv",
        "neck.use_conv_for_no_stride": False,
        "neck.norm_cfg.eps": 1e-3,
        "test_pipeline.LoadPointsFromFile.coord_type": "LIDAR",
        "test_pipeline.LoadPointsFromFile.norm_intensity": False,
    }


def _pointpillars(cfg: CfgNode, model: BevDetector) -> Settings:
    return {
        **_lidar(cfg, model),
        "voxel_encoder.type": "PillarFeatureNet",
        "voxel_encoder.point_cloud_range": cfg.MODEL.POINT_RANGE,
        "voxel_encoder.voxel_size": model.grid.voxel_size,
        "voxel_encoder.with_distance": False,
        "voxel_encoder.with_cluster_center": True,
        "voxel_encoder.with_voxel_center": True,
        "voxel_encoder.legacy": True,
        "voxel_encoder.mode": "max",
        "voxel_encoder.norm_cfg.eps": 1e-3,
        "middle_encoder.type": "PointPillarsScatter",
        "middle_encoder.output_shape": model.grid.shape[1::-1],
    }


def _second(cfg: CfgNode, model: BevDetector) -> Settings:
    same = [1] * cfg.MODEL.VOXELS.DEPTH
    middle = [[1, *same]] * (len(cfg.MODEL.VOXELS.WIDTHS) - 2)
    return {
        **_lidar(cfg, model),
        "voxel_encoder.type": "HardSimpleVFE",
        "voxel_encoder.num_features": 4,
        "middle_encoder.type": "SparseEncoder",
        "middle_encoder.sparse_shape": sparse_shape(model.grid),
        "middle_encoder.order": ["conv", "norm", "act"],
        "middle_encoder.block_type": "conv_module",
        "middle_encoder.encoder_paddings": [[1], *middle, [[0, 1, 1], *same]],
        "middle_encoder.norm_cfg.eps": 1e-3,
    }


def _imvoxelnet(cfg: CfgNode, model: BevDetector) -> Settings:
    return {
        **_head(cfg, model),
        "type": "ImVoxelNet",
        "coord_type": "LIDAR",
        "n_voxels": model.grid.shape,
        "prior_generator.type": ALIGNED,
        "prior_generator.ranges": [cfg.MODEL.POINT_RANGE],
        "prior_generator.rotations": [0],
        "data_preprocessor.pad_size_divisor": 32,
        "backbone.type": "ResNet",
        "backbone.num_stages": 4,
        "backbone.out_indices": [0, 1, 2, 3],
        "backbone.strides": [1, 2, 2, 2],
        "backbone.dilations": [1, 1, 1, 1],
        "backbone.norm_cfg.eps": 1e-5,
        "neck.type": "FPN",
        "neck_3d.type": "OutdoorImVoxelNeck",
        "test_pipeline.Resize.keep_ratio": True,
    }


_AS_SETTINGS = {"PointPillars": _pointpillars, "SECOND": _second, "ImVoxelNet": _imvoxelnet}
