"""Errors for SUN RGB-D's files that are missing or broken."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dw2d3d.errors import MissingData, UserError

LAYOUT = """sunrgbd_trainval/              as datasets/prepare_sunrgbd.py writes it
  {train,val}_data_idx.txt     frame numbers, one to a line
  label/000001.txt             the v2 labels; label_v1/ has the v1 labels
  depth/000001.mat             for 3D detectors
  image/000001.jpg             for those that read the camera, and for 2D detectors
  calib/000001.txt             for 3D detectors, if there are images
or VoteNet's form, which has no images:
sunrgbd_pc_bbox_votes_50k_{v1,v2}_{train,val}/
  000001_pc.npz
  000001_bbox.npy"""


def existing(path: Path, need: str = "", layout: str = LAYOUT) -> Path:
    if not path.exists():
        raise MissingData(path, layout, need)
    return path


@contextmanager
def blaming(path: Path, content: str) -> Iterator[None]:
    """On a broken file, SciPy, NumPy and Pillow raise errors of many kinds that do not name it."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UserError(f"{path} cannot be read as {content} ({cause})") from error
