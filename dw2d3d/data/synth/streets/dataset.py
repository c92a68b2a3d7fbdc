"""Labelling generated streets, and writing them in KITTI's layout."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from random import Random

import numpy as np

from dw2d3d.data.synth.rays import Hits, cast, outline
from dw2d3d.data.synth.solids import Scene
from dw2d3d.data.synth.streets.sensors import Camera, Lidar
from dw2d3d.data.synth.streets.street import random_street
from dw2d3d.data.synth.writing import check_range, check_request, write_frames
from dw2d3d.structures import KittiObjects
from dw2d3d.structures.kitti_objects import DONT_CARE, image_hulls

_OCCLUSION_STEPS = (0.1, 0.5)  # the hidden shares at which levels 1 and 2 begin
_LEAST_SEEN = 0.2
_FEWEST_POINTS = 3


def write_streets(
    folder: Path,
    *,
    train: int,
    val: int,
    seed: int = 0,
    reach: float = 60.0,
    image_width: int = 1242,
    azimuth_step: float = 0.18,
) -> None:
    """Write a data set of streets. The seed and a frame's number decide what it shows.

    Args:
        folder: a new or empty folder. Its `ImageSets` appear once all frames are written.
        train: the number of training frames, which come first.
        val: the number of validation frames.
        reach: how far ahead objects may be, in metres. To either side it is half of that.
        image_width: in pixels. The height and the focal length keep KITTI's proportions.
        azimuth_step: the degrees between two firings of the LiDAR.
    """
    check_request(folder, train, val, seed)
    check_range("reach", reach, 15, 100)
    check_range("image width", image_width, 128, 4096)
    check_range("azimuth step", azimuth_step, 0.05, 2)

    frames = folder / "training"
    for kind in ("velodyne", "image_2", "calib", "label_2"):
        (frames / kind).mkdir(parents=True)
    camera, lidar = Camera(image_width), Lidar(azimuth_step)
    names = [f"{number:06d}" for number in range(train + val)]

    def write(number: int, random: Random, rng: np.random.Generator) -> None:
        street, name = random_street(random, reach), names[number]
        view = cast(camera.rays, street.solids)
        image = camera.shade(view, street.solids, rng)
        points, point_solids = lidar.measure(cast(lidar.rays, street.solids), street.solids, rng)
        image.save(frames / "image_2" / f"{name}.png", compress_level=1)
        points.tofile(frames / "velodyne" / f"{name}.bin")
        camera.calibration.write(frames / "calib" / f"{name}.txt")
        label(street, camera, view, point_solids).write(frames / "label_2" / f"{name}.txt")

    write_frames(write, range(train + val), seed)
    (folder / "ImageSets").mkdir()
    for split, members in {"train": names[:train], "val": names[train:], "trainval": names}.items():
        (folder / "ImageSets" / f"{split}.txt").write_text("\n".join(members) + "\n")


def label(street: Scene, camera: Camera, view: Hits, point_solids: np.ndarray) -> KittiObjects:
    """The objects in the camera's view, given the (P,) solids that the LiDAR's points are on."""
    rows = np.flatnonzero(view.silhouettes.any((1, 2)))
    boxes, names = street.boxes[rows], [street.names[row] for row in rows]
    objects = KittiObjects.from_lidar_boxes(boxes, names, camera.calibration, camera.image_size)

    owners = street.solids.owners
    boxes_2d, visible = np.zeros((len(rows), 4)), np.zeros(len(rows))
    for i, row in enumerate(rows):
        silhouette = view.silhouettes[row]
        boxes_2d[i] = outline(silhouette)
        visible[i] = np.mean(owners[view.solids[silhouette]] == row)
    inside = _area(objects.boxes_2d) / _area(image_hulls(boxes, camera.calibration))
    points = (owners[point_solids] == rows[:, None]).sum(1)
    unseen = (visible * inside < _LEAST_SEEN) | (points < _FEWEST_POINTS)

    height, width = camera.image_size
    objects = replace(
        objects,
        names=np.where(unseen, DONT_CARE, objects.names),
        truncation=np.where(unseen, -1, 1 - inside),
        occlusion=np.where(unseen, -1, np.digitize(1 - visible, _OCCLUSION_STEPS)),
        alpha=np.where(unseen, -10, objects.alpha),
        boxes_2d=boxes_2d.clip(0, (width - 1, height - 1) * 2),
        sizes=np.where(unseen[:, None], -1, objects.sizes),
        locations=np.where(unseen[:, None], -1000, objects.locations),
        rotation_y=np.where(unseen, -10, objects.rotation_y),
    )
    # Some readers count on DontCare coming last, as it does in KITTI.
    return objects[np.argsort(unseen, kind="stable")]


def _area(boxes_2d: np.ndarray) -> np.ndarray:
    return (boxes_2d[:, 2:] - boxes_2d[:, :2]).prod(1)
