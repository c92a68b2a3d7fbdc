import numpy as np
import pytest

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.structures import Sensors

NAMES = {"Car": "vehicle", "Pedestrian": "walker", "Cyclist": "bike rider"}


@pytest.fixture
def lidar_folder(streets, tmp_path):
    """Writes KITTI frames as `lidar:` data, each as `change(number, points, boxes)` has it."""

    def write(change=lambda _, *frame: frame, source=streets, names=NAMES):
        folder = tmp_path / "mine"
        for part in ("points", "labels", "ImageSets"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        frames = load_dataset(f"kitti:{source}", Sensors.LIDAR).frames
        for number, frame in enumerate(frames):
            kinds, boxes = frame.labels.names, frame.labels.boxes
            known = np.isin(kinds, list(names))
            points, boxes = change(number, read_scan(frame), boxes[known])
            np.save(folder / f"points/f{number}.npy", points)
            lines = [f"{' '.join(map(str, b))} {names[k]}\n" for b, k in zip(boxes, kinds[known])]
            (folder / f"labels/f{number}.txt").write_text("".join(lines))
        stems = [f"f{number}" for number in range(len(frames))]
        (folder / "ImageSets/train.txt").write_text("\n".join(stems[:-3]))
        (folder / "ImageSets/val.txt").write_text("\n".join(stems[-3:]))
        return folder

    return write
