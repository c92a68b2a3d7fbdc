"""KITTI's labels for a rendered street."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from dw2d3d.data.synth.pictures import outline
from dw2d3d.data.synth.rays import Hits
from dw2d3d.data.synth.solids import Scene
from dw2d3d.data.synth.streets.camera import Camera
from dw2d3d.structures import KittiObjects
from dw2d3d.structures.kitti_objects import DONT_CARE, image_hulls

_OCCLUSION_STEPS = (0.1, 0.5)  # the hidden shares at which levels 1 and 2 begin
_LEAST_SEEN = 0.2
_FEWEST_POINTS = 3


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
