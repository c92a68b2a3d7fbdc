import struct

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.pipelines import LidarPipeline
from dw2d3d.data.pipelines.lidar import store_scans
from dw2d3d.data.transforms.intensity import IntensityScale
from dw2d3d.errors import UserError
from dw2d3d.structures import Frame, Sensors, limits

POINTS = np.array([[1.5, -2.25, 0.5, 10], [3, 4.75, -1.5, 200]], "<f4")
PCD = (
    "# .PCD v0.7\nVERSION 0.7\nFIELDS ring x y z Intensity\nSIZE 2 4 4 4 4\nTYPE U F F F F\n"
    "COUNT 1 1 1 1 1\nWIDTH 2\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS 2\nDATA {}\n"
)
PLY = (
    "ply\nformat {} 1.0\nelement vertex 2\nproperty ushort ring\nproperty float x\n"
    "property float y\nproperty float z\nproperty float scalar_Intensity\nend_header\n"
)
ROWS = "".join(f"7 {' '.join(map(str, row))}\n" for row in POINTS.tolist())
LABEL = "1 2 3 4 5 6 0.5 fork lift\n"


def packed(order):
    return b"".join(struct.pack(f"{order}H4f", 7, *row) for row in POINTS)


def untidy(text):
    return text.replace(" ", " \t").replace("\n", " \r\n\r\n").encode("utf-8-sig")


@pytest.fixture
def folder(tmp_path):
    for part in ("points", "labels"):
        (tmp_path / part).mkdir()
    (tmp_path / "labels/a.txt").write_text(LABEL)
    return tmp_path


def load(folder, columns=0):
    return load_dataset(f"lidar:{folder}", Sensors.LIDAR, columns)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.pcd", (PCD.format("ascii") + ROWS).encode()),
        ("a.PCD", untidy(PCD.format("ascii") + ROWS)),
        ("a.pcd", PCD.format("binary").encode() + packed("<")),
        ("a.ply", (PLY.format("ascii") + ROWS).encode()),
        ("a.ply", untidy(PLY.format("ascii") + ROWS)),
        ("a.ply", PLY.format("binary_little_endian").encode() + packed("<")),
        ("a.ply", PLY.format("binary_big_endian").encode() + packed(">")),
    ],
    ids=range(7),
)
def test_fields_are_found_by_name_and_a_cut_file_is_refused(folder, name, content):
    (folder / "points" / name).write_bytes(content)
    (frame,) = load(folder).frames
    np.testing.assert_array_equal(read_scan(frame), POINTS)
    (folder / "points" / name).write_bytes(content[:-18])
    with pytest.raises(UserError, match=name):
        read_scan(frame)


@pytest.mark.parametrize("columns", [3, 4, 6])
def test_arrays_give_four_finite_columns(folder, columns):
    table = np.c_[POINTS, POINTS][:, :columns].astype(float)
    np.save(folder / "points/a.npy", np.r_[table, table * np.nan])
    expected = POINTS * (1, 1, 1, columns > 3)
    np.testing.assert_array_equal(read_scan(load(folder).frames[0]), expected)


@pytest.mark.parametrize("array", [np.zeros((4, 900)), np.zeros(8), np.array([[{}] * 3])])
def test_other_arrays_are_refused(folder, array):
    np.save(folder / "points/a.npy", array)
    with pytest.raises(UserError, match=r"a\.npy"):
        load(folder)


@pytest.mark.parametrize("columns", [3, 4, 5])
def test_a_bin_whose_size_fits_many_counts_is_read_by_its_values_and_says_so(
    folder, streets, columns, caplog
):
    scan = np.fromfile(streets / "training/velodyne/000000.bin", "<f4").reshape(-1, 4)[:2400]
    extras = np.random.default_rng(0).random((2400, 4)) * (64, 1, 0.1, 9)
    np.c_[scan, extras][:, :columns].astype("<f4").tofile(folder / "points/a.bin")
    np.testing.assert_array_equal(read_scan(load(folder).frames[0])[:, :3], scan[:, :3])
    assert f"Reading {columns}," in caplog.text


def test_a_bin_that_nothing_settles_is_refused_until_the_count_is_given(folder):
    np.random.default_rng(0).random(1200, "f4").tofile(folder / "points/a.bin")
    with pytest.raises(UserError, match=r"fit 3 or 4 or 5 .* Set INPUT.LIDAR.COLUMNS"):
        load(folder)
    assert len(read_scan(load(folder, 5).frames[0])) == 240
    with pytest.raises(UserError, match="not rows of 7"):
        load(folder, 7)


def test_the_one_bin_that_was_cut_short_is_named(folder):
    for name, numbers in {"a": 21, "b": 4 * 17, "c": 4 * 19}.items():
        np.zeros(numbers, "f4").tofile(folder / f"points/{name}.bin")
    with pytest.raises(UserError, match=r"a\.bin: 84 bytes are not rows of 4"):
        load(folder)


def test_a_bin_of_doubles_is_refused(folder):
    np.random.default_rng(0).normal(0, (30, 9, 1, 0.1), (997, 4)).tofile(folder / "points/a.bin")
    with pytest.raises(UserError, match=r"float32|COLUMNS"):
        load(folder)


def test_a_scan_is_scaled_as_the_config_says(folder):
    np.save(folder / "points/a.npy", POINTS)
    cfg = load_config("second", ["INPUT.LIDAR.INTENSITY_MAX", "200"])
    np.testing.assert_allclose(
        LidarPipeline(cfg).test_input(load(folder).frames[0])["points"],
        POINTS / (1, 1, 1, 200),
        1e-6,
    )


def test_labels_as_people_save_them(folder):
    np.save(folder / "points/a.npy", POINTS)
    text = f"# format: [x y z dx dy dz heading_angle category_name]\n{LABEL}0 0 0 1 1 1 0 7"
    (folder / "labels/a.txt").write_bytes(untidy(text))
    dataset = load(folder)
    assert dataset.classes == ["7", "fork lift"]
    assert dataset.frames[0].labels.boxes[0].tolist() == [1, 2, 3, 4, 5, 6, 0.5]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 2 3 4 5 6 0 a 0.9", "line 2: expected 8 fields"),
        ("1,2,3,4,5,6,0,a", "line 2: expected 8 fields"),
        ("a 1 2 3 4 5 6 0", "line 2: expected a finite number, found 'a'"),
        ("1 2 3 4 0 6 0 a", "line 2: l, w and h must be above 0"),
        ("Car 0 0 0 1 1 9 9 1 1 1 0 0 9 0", "read by kitti:FOLDER"),
        ("1 2 3 4 5 6 0 Fork Lift", "spells 'fork lift'"),
        (LABEL * 2000, "2,001 boxes are more than the limit"),
    ],
    ids=range(7),
)
def test_broken_labels_are_named(folder, line, message):
    np.save(folder / "points/a.npy", POINTS)
    (folder / "labels/a.txt").write_text(LABEL + line)
    with pytest.raises(UserError, match=rf"a\.txt.*{message}"):
        load(folder)


def test_a_missing_label_or_a_second_scan_is_not_passed_over(folder):
    for name in "ab":
        np.save(folder / f"points/{name}.npy", POINTS)
    with pytest.raises(UserError, match=r"b\.txt is missing"):
        load(folder)
    (folder / "labels/a.txt").unlink()
    assert not load(folder).labelled
    (folder / "points/a.ply").touch()
    with pytest.raises(UserError, match="are the same frame"):
        load(folder)


@pytest.mark.parametrize("name", ["a.bin", "a.npy", "a.pcd", "a.ply"])
def test_a_scan_over_the_limit_is_refused_unread(folder, name):
    path, count = folder / "points" / name, limits.POINTS.most + 1
    if name == "a.npy":
        np.lib.format.open_memmap(path, "w+", "f4", (count, 4))  # a sparse file
    elif name == "a.bin":
        with path.open("wb") as file:
            file.truncate(16 * count)
    else:
        path.write_text(
            (PCD if name == "a.pcd" else PLY).format("ascii").replace(" 2\n", f" {count}\n")
        )
    with pytest.raises(UserError, match="10,000,001 points are more than the limit"):
        load(folder, 4)


def test_the_limits_hold_for_kitti_and_sun_rgbd(own_streets, rooms, tmp_path, monkeypatch):
    savemat(tmp_path / "a.mat", {"instance": np.zeros((9, 6))})
    np.savez(tmp_path / "a.npz", pc=np.zeros((9, 3), "f4"))
    with monkeypatch.context() as patch:
        patch.setattr(limits, "POINTS", limits.Limit(8, "points"))
        for name in ("a.mat", "a.npz"):
            with pytest.raises(UserError, match="9 points are more"):
                read_scan(Frame("a", scan=tmp_path / name, indoor=True))
    for limit in ("BOXES_3D", "PIXELS", "TEXT_BYTES"):
        for name in (f"kitti:{own_streets}", f"sunrgbd:{rooms}"):
            with monkeypatch.context() as patch, pytest.raises(UserError, match=r"limit of 1$"):
                patch.setattr(limits, limit, limits.Limit(1, ""))
                load_dataset(name)
    Image.new("1", (20_000, 10_000)).save(own_streets / "training/image_2/000000.png")
    with pytest.raises(UserError, match=r"000000\.png.*limit"):
        load_dataset(f"kitti:{own_streets}")


def test_the_cache_follows_the_data_and_writes_nothing_beside_it(folder):
    def stored(z, columns=4, intensity_max=1.0):
        (folder / "labels/a.txt").write_text(f"3 4.75 {z} 1 1 0.5 0 a")
        store = store_scans(load(folder, columns).frames, IntensityScale(intensity_max))
        return store[0].tolist(), len(store[1])

    points = np.array([[3, 4.75, -1, 8]] * 3, "<f4")
    points.tofile(folder / "points/a.bin")
    files = set(folder.rglob("*"))
    assert stored(-1) == (points.tolist(), 3)
    assert stored(-2)[1] == 0  # Python's hash of −1 and of −2 is the same
    assert len(stored(-2, columns=3)[0]) == 4
    assert stored(-2)[0][0][3] == 8 and stored(-2, intensity_max=16)[0][0][3] == 0.5
    (points * 2).tofile(folder / "points/a.bin")
    assert stored(-2, intensity_max=16)[0][0] == [6, 9.5, -2, 1]
    assert set(folder.rglob("*")) == files
