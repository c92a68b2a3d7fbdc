"""From the text of an MMDetection3D config to our keys. `limits` checks that they suffice."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from detectron2.config import CfgNode

from dw2d3d.config.checks import check_config
from dw2d3d.config.keys import PER_CLASS_KEYS
from dw2d3d.config.values import Source, flatten, set_key
from dw2d3d.errors import UserError

Settings = dict[str, Any]

ALIGNED = "AlignedAnchor3DRangeGenerator"
_SIZES, _RANGES = "bbox_head.anchor_generator.sizes", "bbox_head.anchor_generator.ranges"
_TRAIN_SCALES, _TEST_SCALE = "train_pipeline.Resize.scale", "test_pipeline.Resize.scale"
_ASSIGNERS, _STAGES = "train_cfg.assigner", "middle_encoder.encoder_channels"

# What a setting means when it is left out, where that is not what the zoo's recipes say.
DEFAULTS = {
    "bbox_head.assign_per_class": False,
    "test_cfg.nms_pre": -1,
    "test_cfg.score_thr": 0,
    "backbone.layer_strides": [2, 2, 2],
    "neck.upsample_strides": [1, 2, 4],
    "voxel_encoder.voxel_size": [0.2, 0.2, 4],
    "voxel_encoder.point_cloud_range": [0, -40, -3, 70.4, 40, 1],
    "data_preprocessor.mean": [0, 0, 0],
    "data_preprocessor.std": [1, 1, 1],
    "data_preprocessor.bgr_to_rgb": False,
    "data_preprocessor.pad_size_divisor": 1,
}


def _same(value: Any) -> Any:
    return value


def _first(values: Any) -> Any:
    return values[0] if isinstance(values, list) else values


def _sides(scales: Any, side: Callable[[Any], int]) -> list[int]:
    """The least and the most short or long side, of one (width, height) or of several."""
    sides = [side(scale) for scale in (scales if isinstance(scales[0], list) else [scales])]
    return [min(sides), max(sides)]


def _centre_heights(ranges: Any, sizes: Any) -> list[float]:
    bottoms = [bounds[2] for bounds in ranges] * len(sizes)  # one range may serve every size
    return [round(bottom + size[2] / 2, 6) for bottom, size in zip(bottoms, sizes)]


# Each row is our key, a function that makes its value, and the settings that the function reads.
_Rows = list[tuple[Any, ...]]
_HEAD: _Rows = [
    ("MODEL.ANCHOR_HEAD.SIZE", list, _SIZES),
    ("MODEL.ANCHOR_HEAD.Z", _centre_heights, _RANGES, _SIZES),
    (
        "MODEL.ANCHOR_HEAD.PLACEMENT",
        lambda kind: "centres" if kind == ALIGNED else "ends",
        "bbox_head.anchor_generator.type",
    ),
    ("MODEL.ANCHOR_HEAD.NEGATIVE_IOU", lambda each: [a["neg_iou_thr"] for a in each], _ASSIGNERS),
    ("MODEL.ANCHOR_HEAD.POSITIVE_IOU", lambda each: [a["pos_iou_thr"] for a in each], _ASSIGNERS),
    ("MODEL.ANCHOR_HEAD.NEGATIVE_IOU", _same, f"{_ASSIGNERS}.neg_iou_thr"),
    ("MODEL.ANCHOR_HEAD.POSITIVE_IOU", _same, f"{_ASSIGNERS}.pos_iou_thr"),
    (
        "MODEL.ANCHOR_HEAD.MATCH_ANY_CLASS",
        lambda own_class, _: not own_class,
        "bbox_head.assign_per_class",
        _ASSIGNERS,  # a list, as only models of several classes have
    ),
    ("MODEL.ANCHOR_HEAD.TOPK_CANDIDATES_TEST", lambda n: n if n > 0 else 10**9, "test_cfg.nms_pre"),
    ("MODEL.ANCHOR_HEAD.SCORE_THRESH_TEST", _same, "test_cfg.score_thr"),
    ("MODEL.ANCHOR_HEAD.NMS_THRESH_TEST", _same, "test_cfg.nms_thr"),
    ("TEST.DETECTIONS_PER_IMAGE", _same, "test_cfg.max_num"),
]
_LIDAR: _Rows = [
    *_HEAD,
    ("MODEL.POINT_RANGE", _same, "voxel_layer.point_cloud_range"),
    ("MODEL.BEV.WIDTHS", _same, "backbone.out_channels"),
    ("MODEL.BEV.DEPTHS", lambda counts: [n + 1 for n in counts], "backbone.layer_nums"),
    ("MODEL.BEV.STRIDES", _same, "backbone.layer_strides"),
    ("MODEL.BEV.UP_WIDTH", _first, "neck.out_channels"),
]
_TAKEN: dict[str, _Rows] = {
    "PointPillars": [
        *_LIDAR,
        ("MODEL.PILLARS.SIZE", _first, "voxel_layer.voxel_size"),
        ("MODEL.PILLARS.MAX_POINTS", _same, "voxel_layer.max_num_points"),
        ("MODEL.PILLARS.MAX_PILLARS_TRAIN", _first, "voxel_layer.max_voxels"),
        ("MODEL.PILLARS.WIDTH", _first, "voxel_encoder.feat_channels"),
    ],
    "SECOND": [
        *_LIDAR,
        ("MODEL.VOXELS.SIZE", _same, "voxel_layer.voxel_size"),
        ("MODEL.VOXELS.MAX_POINTS", _same, "voxel_layer.max_num_points"),
        ("MODEL.VOXELS.MAX_VOXELS_TRAIN", _first, "voxel_layer.max_voxels"),
        ("MODEL.VOXELS.WIDTHS", lambda stages: list(map(_first, stages)), _STAGES),
        ("MODEL.VOXELS.DEPTH", lambda stages: len(stages[-1]) - 1, _STAGES),
        ("MODEL.VOXELS.OUT_WIDTH", _same, "middle_encoder.output_channels"),
    ],
    "ImVoxelNet": [
        *_HEAD,
        ("MODEL.POINT_RANGE", _first, "prior_generator.ranges"),
        (
            "MODEL.IMVOXELNET.CELL_SIZE",
            lambda ranges, cells: round((ranges[0][3] - ranges[0][0]) / cells[0], 9),
            "prior_generator.ranges",
            "n_voxels",
        ),
        (
            "MODEL.IMVOXELNET.WIDTHS",
            lambda first, last: [2 * first, 4 * first, last],
            "neck_3d.in_channels",
            "neck_3d.out_channels",
        ),
        ("MODEL.RESNETS.DEPTH", _same, "backbone.depth"),
        ("MODEL.RESNETS.STRIDE_IN_1X1", lambda style: style == "caffe", "backbone.style"),
        ("MODEL.RESNETS.RES2_OUT_CHANNELS", _first, "neck.in_channels"),
        ("MODEL.FPN.OUT_CHANNELS", _same, "neck.out_channels"),
        ("MODEL.PIXEL_MEAN", _same, "data_preprocessor.mean"),
        ("MODEL.PIXEL_STD", _same, "data_preprocessor.std"),
        ("INPUT.FORMAT", lambda swap: "RGB" if swap else "BGR", "data_preprocessor.bgr_to_rgb"),
        ("INPUT.MIN_SIZE_TEST", min, _TEST_SCALE),
        ("INPUT.MAX_SIZE_TEST", max, _TEST_SCALE),
        ("INPUT.MIN_SIZE_TRAIN", lambda scales: _sides(scales, min), _TRAIN_SCALES),
        ("INPUT.MAX_SIZE_TRAIN_FROM", lambda scales: _sides(scales, max)[0], _TRAIN_SCALES),
        ("INPUT.MAX_SIZE_TRAIN", lambda scales: _sides(scales, max)[1], _TRAIN_SCALES),
    ],
}


def take_over(cfg: CfgNode, settings: Settings) -> None:
    """Put the settings into the zoo recipe `cfg`, whose classes are in the file's order."""
    settings, classes = {**DEFAULTS, **settings}, cfg.DATASETS.CLASSES
    for key, make, *names in _TAKEN[cfg.MODEL.META_ARCHITECTURE]:
        if not all(name in settings for name in names):
            continue
        try:
            value = make(*(settings[name] for name in names))
            if key in PER_CLASS_KEYS:
                entries = value if isinstance(value, list) else repeat(value)
                for name, entry in zip(classes, entries):
                    set_key(cfg, f"{key}.{name}", entry, Source.SAVED)
            else:
                set_key(cfg, key, value, Source.SAVED)
            check_config(cfg)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            found = " and ".join(f"{name} = {settings[name]}" for name in names)
            raise UserError(f"cannot make {key} from the file's {found}") from None


_WANTED = re.compile(r"model\.|(train|test)_pipeline\.|class_names$")
# Where releases differ, each setting gets one name.
_NAMES = [
    (r"^(?:data\.)?(train|test)(_dataloader)?(\.dataset)*\.pipeline", r"\1_pipeline"),
    (r"\.(MultiScaleFlipAug3D|RandomResize|Resize)\.(img_)?scale$", ".Resize.scale"),
    (r"^test_pipeline\.Normalize\.to_rgb", "model.data_preprocessor.bgr_to_rgb"),
    (r"^test_pipeline\.Normalize", "model.data_preprocessor"),
    (r"^test_pipeline\.Pad\.size_divisor", "model.data_preprocessor.pad_size_divisor"),
    (r"^model\.data_preprocessor\.voxel_layer", "model.voxel_layer"),
    (r"^model\.anchor_generator", "model.prior_generator"),
]


def read_settings(text: Any) -> Settings:
    """The model's settings by dotted name, class_names, and the pipelines' steps by their type.

    Examples are backbone.depth and test_pipeline.Resize.scale. Empty unless there is a model.
    The text is parsed, and never run.
    """
    try:
        tree = {
            statement.targets[0].id: _value(statement.value)
            for statement in ast.parse(text).body
            if isinstance(statement, ast.Assign) and isinstance(statement.targets[0], ast.Name)
        }
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return {}
    entries = list(flatten(tree))
    # A data loader's pipeline is the one that ran, so its steps come last.
    for name, value in sorted(entries, key=lambda entry: "." in entry[0]):
        if name.endswith("pipeline"):
            entries += flatten(dict(_steps(value)), f"{name}.")
    settings = {}
    for name, value in entries:
        for pattern, replacement in _NAMES:
            name = re.sub(pattern, replacement, name)
        if _WANTED.match(name):
            settings[name.removeprefix("model.")] = _short(value) if name[-5:] == ".type" else value
    return settings if "type" in settings else {}


def _value(node: ast.expr) -> Any:
    """Evaluate a literal or a `dict(…)`. Other code stays text, which no setting accepts."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict":
        tree = {word.arg: _value(word.value) for word in node.keywords}
        return _value(node.args[0]) if node.args else tree
    if isinstance(node, (ast.List, ast.Tuple)):
        return [_value(item) for item in node.elts]
    try:
        return ast.literal_eval(node)
    except ValueError:
        return ast.unparse(node)


def _steps(pipeline: Any) -> Iterator[tuple[str, Any]]:
    for step in pipeline if isinstance(pipeline, list) else []:
        if isinstance(step, dict):
            yield _short(step.pop("type", None)), step
            yield from _steps(step.get("transforms"))


def _short(kind: Any) -> str:
    """A type without its library or module."""
    return str(kind).rpartition(".")[2]
