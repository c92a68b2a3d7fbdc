"""The sequential loops behind `point_sampling`, for one cloud of (N, 3) float32 points each."""

from __future__ import annotations

import numpy as np
from numba import njit

_BLOCK = 512
_MOST_CELLS = 48  # along an axis


@njit(cache=True, nogil=True)
def farthest_points(points: np.ndarray, chosen: np.ndarray) -> None:
    """Fill (M,) `chosen`, from index 0. Of equally far points, the first wins."""
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    # Distances that are not negative order as their bits do, and integer loops vectorise.
    nearest = np.full(len(points), np.inf, np.float32).view(np.int32)
    last = 0
    for step in range(len(chosen)):
        chosen[step] = last
        at, best, best_start = (x[last], y[last], z[last]), -1, 0
        for start in range(0, len(points), _BLOCK):
            end = start + _BLOCK
            largest = _approach(x[start:end], y[start:end], z[start:end], at, nearest[start:end])
            if largest > best:
                best, best_start = largest, start
        last = best_start
        while nearest[last] != best:
            last += 1


@njit(cache=True, inline="always")
def _approach(
    x: np.ndarray, y: np.ndarray, z: np.ndarray, at: tuple[float, ...], nearest: np.ndarray
) -> int:
    """Lower `nearest` to the squared distances from `at`, and return its largest."""
    largest = np.int32(0)
    for i in range(len(x)):
        dx, dy, dz = x[i] - at[0], y[i] - at[1], z[i] - at[2]
        nearest[i] = min(nearest[i], np.float32(dx * dx + dy * dy + dz * dz).view(np.int32))
        largest = max(largest, nearest[i])
    return int(largest)


def ball_query(points: np.ndarray, centres: np.ndarray, found: np.ndarray, radius: float) -> None:
    """Fill (M, K) `found`.

    The centres are sorted into a grid. Each point in turn then joins the balls around it.
    """
    lower, extent = centres.min(0), np.ptp(centres, 0).max()
    side = max(radius, extent / _MOST_CELLS) * 1.001
    width = int(extent / side) + 5  # a rim for the points outside, and one for their neighbours

    def cells_of(cloud: np.ndarray) -> np.ndarray:
        x, y, z = (((cloud[:, i] - lower[i]) / side + 2).clip(1, width - 2) for i in range(3))
        return (x.astype(np.int64) * width + y.astype(np.int64)) * width + z.astype(np.int64)

    cells = cells_of(centres)
    order, starts = cells.argsort(), np.bincount(cells + 1, minlength=width**3 + 1).cumsum()
    balls, limit = np.zeros((len(found), found.shape[1] + 1), np.int32), np.float32(radius**2)
    _join(points, cells_of(points), centres[order], starts, width, limit, balls)
    found[order] = balls[:, :-1]


@njit(cache=True, nogil=True)
def _join(
    points: np.ndarray,
    cells: np.ndarray,
    centres: np.ndarray,
    starts: np.ndarray,
    width: int,
    limit: np.float32,
    balls: np.ndarray,
) -> None:
    """Fill (M, K + 1) `balls`, whose last column takes the overflow."""
    counts, most = np.zeros(len(centres), np.uint32), balls.shape[1] - 1
    for point in range(len(points)):
        for line in range(9):  # three cells along z are one run of centres
            middle = cells[point] + ((line // 3 - 1) * width + line % 3 - 1) * width
            for i in range(np.uint64(starts[middle - 1]), np.uint64(starts[middle + 2])):
                # Always writing, and counting only a hit, is quicker than a branch.
                balls[i, counts[i]] = point
                counts[i] += (_squared(points, point, centres, i) < limit) & (counts[i] < most)
    for i in range(len(centres)):
        balls[i, counts[i] :] = balls[i, 0] if counts[i] else 0


@njit(cache=True, nogil=True)
def three_nearest(points: np.ndarray, queries: np.ndarray, found: np.ndarray) -> None:
    """Fill (M, 3) `found`, nearest first."""
    for query in range(len(queries)):
        first = second = third = (np.float32(np.inf), 0)
        for point in range(len(points)):
            candidate = (_squared(points, point, queries, query), point)
            if candidate[0] < first[0]:
                first, second, third = candidate, first, second
            elif candidate[0] < second[0]:
                second, third = candidate, second
            elif candidate[0] < third[0]:
                third = candidate
        found[query, 0], found[query, 1], found[query, 2] = first[1], second[1], third[1]


@njit(cache=True, inline="always")
def _squared(a: np.ndarray, i: int, b: np.ndarray, j: int) -> np.float32:
    dx, dy, dz = a[i, 0] - b[j, 0], a[i, 1] - b[j, 1], a[i, 2] - b[j, 2]
    return dx * dx + dy * dy + dz * dz
