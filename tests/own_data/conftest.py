import numpy as np
import pytest

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import named_boxes
from dw2d3d.data.formats.kitti import read_scan

NAMES = {"Car": "vehicle", "Pedestrian": "walker", "Cyclist": "bike rider"}


@pytest.fixture
def lidar_folder(streets, tmp_path):
    """Writes KITTI frames in the `lidar:` form, each as `change(number, points, boxes)` has it."""

    def write(change=lambda _, *frame: frame, source=streets, names=NAMES):
        folder = tmp_path / "mine"
        for part in ("points", "labels", "ImageSets"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        records = load_dataset(f"kitti:{source}", ["lidar"]).records
        for number, record in enumerate(records):
            kinds, boxes = named_boxes(record)
            known = np.isin(kinds, list(names))
            points, boxes = change(number, read_scan(record), boxes[known])
            np.save(folder / f"points/f{number}.npy", points)
            lines = [f"{' '.join(map(str, b))} {names[k]}\n" for b, k in zip(boxes, kinds[known])]
            (folder / f"labels/f{number}.txt").write_text("".join(lines))
        frames = [f"f{number}" for number in range(len(records))]
        (folder / "ImageSets/train.txt").write_text("\n".join(frames[:-3]))
        (folder / "ImageSets/val.txt").write_text("\n".join(frames[-3:]))
        return folder

    return write
