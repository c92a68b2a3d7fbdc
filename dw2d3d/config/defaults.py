"""The keys that we add to Detectron2's. docs/configuration.md describes them."""

from __future__ import annotations

import math

import torch
from detectron2.config import CfgNode, get_cfg

import dw2d3d.modeling.build  # noqa: F401  (registers the names that configs use)
from dw2d3d.config.unapplied import expect_weighting

# Each takes one value like this for all classes, or a mapping of them by class name.
PER_CLASS_KEYS = {
    "MODEL.DW.IOU_THRESHOLD": 0.5,
    "MODEL.ANCHOR_HEAD.SIZE": (3.9, 1.6, 1.56),
    "MODEL.ANCHOR_HEAD.Z": -1.0,
    "MODEL.ANCHOR_HEAD.NEGATIVE_IOU": 0.45,
    "MODEL.ANCHOR_HEAD.POSITIVE_IOU": 0.6,
    "MODEL.VOTE_HEAD.MEAN_SIZE": (1.0, 1.0, 1.0),
    "INPUT.LIDAR.PASTE_COUNT": 0,
    "INPUT.LIDAR.PASTE_MIN_POINTS": 5,
}

# A recipe has these for KITTI. On other data they follow from that data, unless the user set them.
DERIVED_KEYS = (
    "DATASETS.CLASSES",
    "MODEL.POINT_RANGE",
    "MODEL.PILLARS.SIZE",
    "MODEL.PILLARS.MAX_PILLARS_TRAIN",
    "MODEL.VOXELS.SIZE",
    "MODEL.VOXELS.MAX_VOXELS_TRAIN",
    "MODEL.ANCHOR_HEAD.TOPK_CANDIDATES_TEST",
    "MODEL.ANCHOR_HEAD.NMS_THRESH_TEST",
    "MODEL.PARTA2.PRE_NMS_TOPK_TEST",
    "MODEL.PARTA2.POST_NMS_TOPK_TEST",
    "MODEL.RETINANET.TOPK_CANDIDATES_TEST",
    "MODEL.RPN.PRE_NMS_TOPK_TEST",
    "MODEL.RPN.POST_NMS_TOPK_TEST",
    "TEST.DETECTIONS_PER_IMAGE",
    "INPUT.LIDAR.ORIGIN",
    "INPUT.LIDAR.SCAN_CENTRE",
    "INPUT.LIDAR.ALIGN_SCANS",
    "INPUT.LIDAR.INTENSITY_MAX",
    "INPUT.LIDAR.OBJECT_SHIFT_STD",
    "INPUT.LIDAR.FLIP_PROBABILITY",
    "INPUT.LIDAR.MAX_TURN",
    "INPUT.LIDAR.MAX_SCALING",
    *(key for key in PER_CLASS_KEYS if "VOTE_HEAD" not in key),
)

# Stored configs and studies name these. They mean nothing now.
RETIRED_KEYS = (
    "SOLVER.COMPILE_NETWORKS",
    "MODEL.PILLARS.MAX_PILLARS_TEST",
    "MODEL.VOXELS.MAX_VOXELS_TEST",
)


def default_config() -> CfgNode:
    cfg = get_cfg()
    add_dw_config(cfg)
    return cfg


def add_dw_config(cfg: CfgNode) -> None:
    """Add our keys to a Detectron2 config, and register our detectors."""
    model = cfg.MODEL
    model.DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

    model.DW = CfgNode()
    model.DW.ENABLED = False
    model.DW.WEIGHTING = "dw"
    model.DW.ALPHA = 1.0
    model.DW.BETA = 1.0
    model.DW.NORMALIZE = True
    model.DW.IOU_BACKEND = "exact"
    model.DW.PARTA2_ROIS = False

    model.FCOS = CfgNode()
    model.FCOS.NUM_CLASSES = 80
    model.FCOS.IN_FEATURES = ("p3", "p4", "p5", "p6", "p7")
    model.FCOS.NUM_CONVS = 4
    model.FCOS.NORM = "GN"
    model.FCOS.SCORE_THRESH_TEST = 0.2
    model.FCOS.NMS_THRESH_TEST = 0.6

    model.POINT_RANGE = (0.0, -39.68, -3.0, 69.12, 39.68, 1.0)
    model.FIRST_STAGE = ""
    model.MMDET3D_QUIRKS = False

    model.PILLARS = CfgNode()
    model.PILLARS.SIZE = 0.16
    model.PILLARS.WIDTH = 64
    model.PILLARS.MAX_POINTS = 32
    model.PILLARS.MAX_PILLARS_TRAIN = 16000

    model.VOXELS = CfgNode()
    model.VOXELS.SIZE = (0.05, 0.05, 0.1)
    model.VOXELS.MAX_POINTS = 5
    model.VOXELS.MAX_VOXELS_TRAIN = 16000
    model.VOXELS.WIDTHS = (16, 32, 64, 64)
    model.VOXELS.DEPTH = 2
    model.VOXELS.OUT_WIDTH = 128

    model.PARTA2 = CfgNode()
    model.PARTA2.PRE_NMS_TOPK_TRAIN = 9000
    model.PARTA2.POST_NMS_TOPK_TRAIN = 512
    model.PARTA2.PRE_NMS_TOPK_TEST = 1024
    model.PARTA2.POST_NMS_TOPK_TEST = 100
    model.PARTA2.ROIS_PER_FRAME_TRAIN = 128
    model.PARTA2.POOL_SIZE = 14
    model.PARTA2.WIDTH = 64
    model.PARTA2.FC_WIDTH = 512

    model.MVXNET = CfgNode()
    model.MVXNET.WIDTH = 64

    model.IMVOXELNET = CfgNode()
    model.IMVOXELNET.CELL_SIZE = 0.32
    model.IMVOXELNET.WIDTHS = (128, 256, 256)

    model.BEV = CfgNode()
    model.BEV.WIDTHS = (64, 128, 256)
    model.BEV.DEPTHS = (4, 6, 6)
    model.BEV.STRIDES = (2, 2, 2)
    model.BEV.UP_WIDTH = 128

    model.ANCHOR_HEAD = CfgNode()
    model.ANCHOR_HEAD.PLACEMENT = "centres"
    model.ANCHOR_HEAD.MATCH_ANY_CLASS = False
    model.ANCHOR_HEAD.TOPK_CANDIDATES_TEST = 100
    model.ANCHOR_HEAD.SCORE_THRESH_TEST = 0.1
    model.ANCHOR_HEAD.NMS_THRESH_TEST = 0.01

    model.POINTNET = CfgNode()
    model.POINTNET.POINTS = 20000
    model.POINTNET.CENTRES = (2048, 1024, 512, 256)
    model.POINTNET.RADII = (0.2, 0.4, 0.8, 1.2)
    model.POINTNET.NEIGHBOURS = (64, 32, 16, 16)
    model.POINTNET.WIDTHS = [[64, 64, 128], [128, 128, 256], [128, 128, 256], [128, 128, 256]]
    model.POINTNET.UP_WIDTHS = [[256, 256], [256, 256]]

    model.VOTE_HEAD = CfgNode()
    model.VOTE_HEAD.WIDTH = 128
    model.VOTE_HEAD.PROPOSALS = 256
    model.VOTE_HEAD.SCORE_THRESH_TEST = 0.05
    model.VOTE_HEAD.NMS_THRESH_TEST = 0.25

    cfg.INPUT.LIDAR = CfgNode()
    cfg.INPUT.LIDAR.COLUMNS = 0
    cfg.INPUT.LIDAR.ALL_ROUND = False
    cfg.INPUT.LIDAR.ORIGIN = (0.0, 0.0, 0.0)
    cfg.INPUT.LIDAR.SCAN_CENTRE = ()
    cfg.INPUT.LIDAR.ALIGN_SCANS = False
    cfg.INPUT.LIDAR.INTENSITY_MAX = 1.0
    cfg.INPUT.LIDAR.PASTE_ON_PLANE = False
    cfg.INPUT.LIDAR.OBJECT_SHIFT_STD = (0.0, 0.0, 0.0)
    cfg.INPUT.LIDAR.OBJECT_MAX_TURN = 0.0
    cfg.INPUT.LIDAR.FLIP_PROBABILITY = 0.5
    cfg.INPUT.LIDAR.MAX_TURN = math.pi / 4
    cfg.INPUT.LIDAR.MAX_SCALING = 0.05
    cfg.INPUT.LIDAR.SHIFT_STD = 0.0
    cfg.INPUT.MAX_SIZE_TRAIN_FROM = 0

    cfg.DATASETS.CLASSES = ()
    cfg.DATASETS.KEEP = ()
    cfg.DATASETS.DERIVED = False
    cfg.DATASETS.ALLOW_OVERLAP = False  # of the training and test frames

    cfg.TEST.IOU_THRESHOLDS = (0.25, 0.5, 0.7)

    cfg.SOLVER.OPTIMIZER = "SGD"
    cfg.SOLVER.BETAS = (0.9, 0.999)
    cfg.SOLVER.BASE_LR_END = 0.0  # as in Detectron2 after 0.6
    cfg.SOLVER.BACKBONE_LR_FACTOR = 1.0
    cfg.SOLVER.ACCUMULATE = 1
    cfg.SOLVER.MAX_IMS_PER_BATCH = 0  # what more GPUs may grow the batch to; 0 for no limit
    cfg.SOLVER.COMPILE = True
    for key in RETIRED_KEYS:
        if not cfg.key_is_deprecated(key):
            cfg.register_deprecated_key(key)

    for key, value in PER_CLASS_KEYS.items():
        root, group, name = key.split(".")
        cfg[root][group][name] = value
    expect_weighting()
