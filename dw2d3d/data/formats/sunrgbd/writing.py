"""Writing the `sunrgbd_trainval` layout."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from dw2d3d.data.formats.sunrgbd.camera import Camera
from dw2d3d.data.formats.sunrgbd.labels import Objects


def write_frame(
    folder: Path,
    number: int,
    *,
    points: np.ndarray,
    image: bytes,
    tilt: np.ndarray,
    intrinsics: np.ndarray,
    names: Sequence[str],
    boxes: np.ndarray,
    boxes_2d: np.ndarray,
    labels: str = "label",
    compress: bool = True,
) -> None:
    """Write a frame's cloud, image, calibration and labels.

    Args:
        points: (N, 6): upright x, y, z, and RGB from 0 to 1.
        image: a JPEG file's content.
        tilt: (3, 3) Rtilt.
        intrinsics: (3, 3) K, for 1-based pixels.
        boxes: (M, 7).
        boxes_2d: (M, 4): x1, y1, x2, y2, where pixel i covers [i, i + 1).
        labels: the folder of the label file.
        compress: halves the cloud's file, and takes most of the time.
    """
    from scipy.io import savemat  # slow to import

    for kind in ("depth", "image", "calib", labels):
        (folder / kind).mkdir(parents=True, exist_ok=True)
    name, cloud = f"{number:06d}", {"instance": points.astype(np.float32)}
    savemat(folder / "depth" / f"{name}.mat", cloud, do_compression=compress)
    (folder / "image" / f"{name}.jpg").write_bytes(image)
    Camera(tilt, intrinsics).write(folder / "calib" / f"{name}.txt")
    objects = Objects(
        np.array(names, str), np.reshape(boxes, (-1, 7)), np.reshape(boxes_2d, (-1, 4))
    )
    objects.write(folder / labels / f"{name}.txt")


def write_splits(folder: Path, train: Iterable[int], val: Iterable[int]) -> None:
    for split, numbers in {"train": train, "val": val}.items():
        (folder / f"{split}_data_idx.txt").write_text("".join(f"{number}\n" for number in numbers))
