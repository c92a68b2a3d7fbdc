"""Which objects of a rendered room are labelled."""

from __future__ import annotations

import numpy as np

from dw2d3d.data.synth.pictures import outline
from dw2d3d.data.synth.rays import Hits
from dw2d3d.data.synth.solids import Scene

_LEAST_SEEN = 0.15  # of the part of its outline that is in the image
_FEWEST_POINTS = 0.003  # per pixel of the image, so that labels hardly depend on its size


def label(
    room: Scene, view: Hits, measured: np.ndarray
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The objects that show enough, given the (H, W) mask of the pixels that have a depth.

    Returns:
        M names, (M, 7) boxes around the whole objects, and (M, 4) around their visible pixels.
    """
    owners, rows, boxes_2d = room.solids.owners.take(view.solids), [], []
    for row, silhouette in enumerate(view.silhouettes):
        visible = silhouette & (owners == row)
        fewest = max(_FEWEST_POINTS * measured.size, _LEAST_SEEN * np.count_nonzero(silhouette))
        if np.count_nonzero(visible & measured) >= fewest:
            rows.append(row)
            boxes_2d.append(outline(visible))
    return [room.names[row] for row in rows], room.boxes[rows], np.reshape(boxes_2d, (-1, 4))
