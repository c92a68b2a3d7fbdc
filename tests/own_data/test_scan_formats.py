"""Scans as sensors and tools write them, and files that belong to no frame."""

import shutil

import numpy as np
import pytest

from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.errors import UserError
from dw2d3d.structures import Sensors

POINTS = np.array([[1.5, -2.25, 0.5, 10], [3, 4.75, -1.5, 200]], "<f4")
ON_MAP = POINTS + np.array([500_000.123, 5_400_000.456, 310.789, 0])
NAMES = ["x", "y", "z", "intensity"]


@pytest.fixture
def folder(tmp_path):
    for part in ("points", "labels"):
        (tmp_path / part).mkdir()
    (tmp_path / "labels/a.txt").write_text("1 2 3 4 5 6 0.5 Car")
    return tmp_path


def load(name):
    return load_dataset(f"lidar:{name}", Sensors.LIDAR, 4).frames


def as_text(points):
    return "".join(" ".join(map(str, row)) + "\n" for row in points.tolist())


@pytest.mark.parametrize(
    ("header", "body"),
    [
        (
            "FIELDS x y z _ intensity _\nSIZE 4 4 4 1 4 1\nTYPE F F F U F U\nCOUNT 1 1 1 0 1 16\n"
            "WIDTH 2\nHEIGHT 1\nPOINTS 2\nDATA binary\n",
            np.c_[POINTS, 0 * POINTS].tobytes(),
        ),
        (
            "VERSION .5\nFIELDS x y z intensity\nWIDTH 1\nHEIGHT 2\nDATA binary\r\n",
            POINTS.tobytes(),
        ),
        ("COLUMNS x y z intensity\nPOINTS 2\nDATA ascii\n", as_text(POINTS).encode()),
    ],
    ids=["padding", "old", "oldest"],
)
def test_pcd_headers(folder, header, body):
    (folder / "points/a.pcd").write_bytes(header.encode() + body)
    np.testing.assert_array_equal(read_scan(load(folder)[0]), POINTS)


def test_a_pcd_with_too_many_fields_is_refused(folder):
    header = "FIELDS x y z intensity\nCOUNT 1 1 1 99999\nPOINTS 2\nDATA binary\n"
    (folder / "points/a.pcd").write_bytes(header.encode() + POINTS.tobytes())
    with pytest.raises(UserError, match="the limit of 10,000"):
        read_scan(load(folder)[0])


def test_a_compressed_pcd(folder):
    from pypcd4 import Encoding, PointCloud

    points = POINTS.repeat(50, 0)
    PointCloud.from_xyzi_points(points).save(folder / "points/a.pcd", Encoding.BINARY_COMPRESSED)
    np.testing.assert_array_equal(read_scan(load(folder)[0]), points)


@pytest.mark.parametrize("suffix", [".npy", ".pcd", ".ply", ".las", ".laz"])
def test_map_coordinates_keep_their_millimetres(folder, suffix):
    path = folder / f"points/a{suffix}"
    if suffix == ".npy":
        np.save(path, np.rec.fromarrays(ON_MAP.T[::-1], names=NAMES[::-1]))
    elif suffix == ".pcd":
        header = "FIELDS x y z intensity\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA ascii\n"
        path.write_text(header + as_text(ON_MAP))
    elif suffix == ".ply":
        fields = "".join(f"property float {name}\n" for name in NAMES)
        header = f"ply\nformat ascii 1.0\nelement vertex 2\n{fields}end_header\n"
        path.write_text(header + as_text(ON_MAP))
    else:
        cloud = pytest.importorskip("laspy").create()
        cloud.change_scaling(scales=[0.001] * 3, offsets=[500_000, 5_400_000, 0])
        cloud.x, cloud.y, cloud.z, cloud.intensity = *ON_MAP.T[:3], POINTS[:, 3].astype("u2")
        cloud.write(path)
    np.testing.assert_allclose(read_scan(load(folder)[0]), ON_MAP, rtol=0, atol=1e-6)


def test_a_scan_with_two_suffixes_finds_its_label(folder):
    POINTS.tofile(folder / "points/a.pcd.bin")
    (folder / "ImageSets").mkdir()
    for listed in ("a", "a.pcd", "a.pcd.bin"):
        (folder / "ImageSets/val.txt").write_text(listed)
        assert load(f"{folder}:val")[0].labels.names.tolist() == ["Car"]


def test_files_of_no_frame_are_named(folder, caplog):
    POINTS.tofile(folder / "points/b.bin")
    with pytest.raises(UserError, match=r"b\.bin would have b\.txt, but there is .*a\.txt"):
        load(folder)
    (folder / "labels/b.txt").touch()
    (folder / "points/c.e57").touch()
    (folder / "points/more").mkdir()
    assert len(load(folder)) == 1
    assert all(name in caplog.text for name in ("a.txt", "c.e57", "more"))


def test_labels_in_a_folder_of_another_name_are_named(folder, caplog):
    POINTS.tofile(folder / "points/a.bin")
    (folder / "labels").rename(folder / "label")
    assert not load_dataset(f"lidar:{folder}", Sensors.LIDAR, 4).labelled
    assert f"holds no labels: {folder / 'label'}" in caplog.text


@pytest.mark.parametrize("kind", ["lidar", "kitti", "sunrgbd"])
def test_a_frame_that_no_split_lists_is_named(
    kind, lidar_folder, own_streets, rooms, tmp_path, caplog
):
    root = {"lidar": lidar_folder(), "kitti": own_streets}.get(kind)
    root = root or shutil.copytree(rooms, tmp_path / "rooms")
    sensors = Sensors.DEPTH if kind == "sunrgbd" else Sensors.LIDAR
    last = load_dataset(f"{kind}:{root}:val", sensors).frames[-1].scan
    assert "not read" not in caplog.text
    for split in root.rglob("*val*.txt"):
        split.write_text("\n".join(split.read_text().split()[:-1]))
    load_dataset(f"{kind}:{root}:train", sensors)
    assert f"being in no split: {last}\n" in caplog.text


def test_boxes_with_no_cloud_are_named_in_votenets_layout(tmp_path, caplog):
    np.savez(tmp_path / "a_pc.npz", pc=POINTS[:, :3])
    for name in "ab":
        np.save(tmp_path / f"{name}_bbox.npy", np.zeros((0, 8)))
    assert len(load_dataset(f"sunrgbd:{tmp_path}", Sensors.DEPTH).frames) == 1
    assert "b_bbox.npy" in caplog.text and "a_bbox.npy" not in caplog.text
