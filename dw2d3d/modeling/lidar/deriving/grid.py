"""Where the scans lie, the range that a detector takes of them, and the cells of that range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from detectron2.config import CfgNode

from dw2d3d.config.choices import Choices
from dw2d3d.config.values import get_key
from dw2d3d.data.transforms.origin import in_range, scan_centre
from dw2d3d.structures.batches import round_up

_RANGE = "MODEL.POINT_RANGE"
_NARROWEST_IN_KITTI = 0.6  # metres: what the recipes' cells are fine enough for
_FEWEST_CELLS, _MOST_CELLS = 1 / 16, 2  # seen from above, as shares of the recipe's
_GROUND_IN_RANGE = (0.5, 0.5, 0.3)  # shares of its sides; the height is that of KITTI's recipes
_HIGHEST_SENSOR = 4  # metres. Scaling a scene about a farther origin lifts it off its anchors


class Grid(NamedTuple):
    """How a detector cuts up its range."""

    size_key: str  # gives a cell's size
    cap_key: str  # limits the occupied cells of a training frame
    head_stride: int  # cells from one anchor, or cell of a heatmap, to the next
    stride: int  # the range must hold a multiple of this many cells

    def cell(self, cfg: CfgNode) -> np.ndarray:
        """A cell's size: (3,) for voxels, and otherwise (2,)."""
        size = get_key(cfg, self.size_key)
        return np.array(size if isinstance(size, Sequence) else [size] * 2)


def derive_origin(choices: Choices, scans: list[np.ndarray]) -> None:
    """Set the origin from a sample of scans. Scans in their sensor's coordinates need none."""
    if not (scans := [scan for scan in scans if len(scan)]):
        return
    centres = np.array([scan_centre(scan) for scan in scans])
    usual = np.median(centres, 0)
    distances = (np.linalg.norm(scan[:, :3] - c, axis=1) for scan, c in zip(scans, centres))
    reach = np.median([np.quantile(each, 0.95) for each in distances])
    spread = np.linalg.norm(centres - usual, axis=1).max()
    # Whichever way a sensor faces, the scenery changes how far off a scan's centre lies by up to
    # a sixth of its reach. A drive away from a map's origin changes it more.
    away = np.hypot(*centres[:, :2].T)
    drift = np.abs(away - np.median(away)).max()
    if max(np.hypot(*usual[:2]), spread, 3 * drift) > reach or abs(usual[2]) > _HIGHEST_SENSOR:
        aligns, bounds = True, np.array(choices.cfg.MODEL.POINT_RANGE)
        if not choices.is_open("MODEL.POINT_RANGE") and len(bounds) == 6:
            # The user's range is a place on the map, or else says only how much of a scan to take.
            sides = bounds[3:] - bounds[:3]
            place = bounds + sides[2] * np.array([0, 0, -1, 0, 0, 1])
            aligns = not in_range(centres, place).all()
            if not in_range(usual[None], place)[0]:
                usual = bounds[:3] + sides * _GROUND_IN_RANGE
        choices.settle("INPUT.LIDAR.ORIGIN", usual.round(2).tolist())
        choices.settle("INPUT.LIDAR.ALIGN_SCANS", aligns)
    choices.settle("INPUT.LIDAR.SCAN_CENTRE", usual.round(2).tolist())


def derive_grid(
    choices: Choices,
    grid: Grid,
    boxes: np.ndarray,
    class_sizes: np.ndarray,
    scans: list[np.ndarray],
) -> None:
    """Set the range and cell size, from (N, 7) boxes, (C, 3) usual sizes and a sample of scans."""
    cfg = choices.cfg
    if choices.is_open(_RANGE):
        bounds = _extent(boxes, class_sizes, scans)
    elif len(cfg.MODEL.POINT_RANGE) == 6 and (_sides(cfg) > 0).all():
        bounds = np.reshape(cfg.MODEL.POINT_RANGE, (2, 3))
    else:
        return  # building the model says what is wrong
    sides, shipped = bounds[1] - bounds[0], grid.cell(choices.recipe)
    cells = _sides(choices.recipe)[: len(shipped)] / shipped
    layers = np.round(cells[2:])  # (1,) for voxels, and otherwise (0,)
    like_recipe = math.sqrt(sides[:2].prod() / cells[:2].prod())
    for_objects = shipped[0] * min(class_sizes[:, :2].min() / _NARROWEST_IN_KITTI, 1)
    side = min(for_objects, like_recipe / math.sqrt(_FEWEST_CELLS))
    side = _rounded(max(side, like_recipe / math.sqrt(_MOST_CELLS)))
    heights = (sides[2] / layers).tolist()
    if choices.is_open(_RANGE):
        heights = list(map(_rounded, heights))
    else:
        side = _dividing(sides[:2] / grid.stride, side)
    choices.settle(grid.size_key, [side, side, *heights] if heights else side)

    cell = grid.cell(cfg)
    steps = np.r_[cell[:2] * grid.stride, cell[2] if heights else _rounded(sides[2] / 40)]
    counts = np.ceil(sides / steps - 1e-6)
    counts[2] = max(counts[2], *layers, 1)  # the sparse encoder needs them for its strides
    lower = np.round(bounds.mean(0) - counts * steps / 2, 2)
    choices.settle(_RANGE, np.r_[lower, lower + counts * steps].round(6).tolist())


def derive_cap(choices: Choices, grid: Grid, scans: list[np.ndarray], tolerance: float = 1) -> None:
    """Raise the cap on training voxels if the fullest scan needs over `tolerance` times as many."""
    cfg = choices.cfg
    most = max(_occupied_cells(scan, cfg.MODEL.POINT_RANGE, grid.cell(cfg)) for scan in scans)
    needed = round_up(1.2 * most, 1000)  # ground-truth sampling adds some
    if needed > tolerance * get_key(cfg, grid.cap_key):
        choices.settle(grid.cap_key, needed)


def derive_moves(choices: Choices) -> None:
    """Switch off the flips, rotations and scalings about the origin that would empty the range."""
    cfg, sides = choices.cfg, _sides(choices.cfg)
    middle = np.reshape(cfg.MODEL.POINT_RANGE, (2, 3)).mean(0) - cfg.INPUT.LIDAR.ORIGIN
    if abs(middle[1]) > sides[1] / 4:
        choices.settle("INPUT.LIDAR.FLIP_PROBABILITY", 0)
    if np.hypot(*middle[:2]) > sides[:2].max():
        choices.settle("INPUT.LIDAR.MAX_TURN", 0)
        choices.settle("INPUT.LIDAR.MAX_SCALING", 0)


def _sides(cfg: CfgNode) -> np.ndarray:
    return np.subtract(cfg.MODEL.POINT_RANGE[3:], cfg.MODEL.POINT_RANGE[:3])


def _extent(boxes: np.ndarray, class_sizes: np.ndarray, scans: list[np.ndarray]) -> np.ndarray:
    """(2, 3) corners round the objects, and from above round most points as well.

    Stray labels are left out, or one of them would coarsen every cell.
    """
    reach = np.c_[np.hypot(boxes[:, [3, 3]], boxes[:, [4, 4]]), boxes[:, 5]] / 2
    low, high = boxes[:, :3] - reach, boxes[:, :3] + reach
    usual = np.array(
        [np.quantile(low, 0.05, 0, method="higher"), np.quantile(high, 0.95, 0, method="lower")]
    )
    slack = np.array([[-1], [1]]) * np.abs(usual[1] - usual[0])
    near = in_range(boxes, (usual + slack).ravel())
    near = near if near.any() else ~near
    bounds = np.array([np.quantile(low[near], 0.001, 0), np.quantile(high[near], 0.999, 0)])
    if len(points := np.concatenate([scan[::10, :2] for scan in scans])):
        both = np.r_[bounds[:, :2], np.quantile(points, [0.05, 0.95], 0)]
        bounds[:, :2] = np.clip([both.min(0), both.max(0)], *(bounds + slack)[:, :2])
    margin = np.r_[0.04 * (bounds[1] - bounds[0])[:2], 0.15 * class_sizes[:, 2].max()]
    return bounds + np.array([-margin, margin])


def _rounded(length: float) -> float:
    """The length, rounded up to two significant digits."""
    digits = 1 - math.floor(math.log10(length))
    return round(math.ceil(length * 10**digits - 1e-6) / 10**digits, digits)


def _dividing(lengths: np.ndarray, wanted: float) -> float:
    """The length near `wanted` that goes into both evenly, or `wanted` if there is none."""
    unit = math.gcd(*(round(length * 1e6) for length in lengths)) / 1e6
    return round(unit / round(unit / wanted), 10) if unit > 0.7 * wanted else wanted


def _occupied_cells(scan: np.ndarray, point_range: Sequence[float], cell: np.ndarray) -> int:
    points = (scan[in_range(scan, point_range), :3] - point_range[:3])[:, : len(cell)]
    places = (points // cell).astype(np.int64)
    return len(np.unique(places @ (1 << 20) ** np.arange(len(cell))))
