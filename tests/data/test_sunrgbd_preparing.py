"""Preparing a download that is written here, with the structure of the official one."""

import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

from dw2d3d.data.formats.sunrgbd import preparing
from dw2d3d.data.formats.sunrgbd.preparing import prepare
from dw2d3d.data.io.scans import read_scan
from dw2d3d.errors import MissingData, UserError
from dw2d3d.structures import Sensors
from tests.data.test_sunrgbd import load

SCRIPT = Path(__file__).parents[2] / "datasets/prepare_sunrgbd.py"
PREFIX = "/n/fs/sun3d/data/"
TILT = np.array([[1, 0, 0], [0, 0.8, 0.6], [0, -0.6, 0.8]])
K = np.array([[10, 0, 2], [0, 20, 1], [0, 0, 1]], np.uint8)  # MATLAB stores whole numbers so
NAMES = [["bed", "lamp"], ["chair"], [], ["sofa", "desk", "table"]]
NAMES_2D = [["bed", "lamp", "wall"], ["chair"], [], ["sofa", "counter", "table"]]


def structs(items):
    """MATLAB's 1 × N struct array, or its empty matrix."""
    if not items:
        return np.zeros((0, 0))
    array = np.empty((1, len(items)), [(field, object) for field in items[0]])
    array[0] = [tuple(item.values()) for item in items]
    return array


def boxes_3d(names):
    box = {"coeffs": [0.5, -1, 0.25], "centroid": [1, 3, 0], "orientation": [0, -1, 0]}
    return structs([{"basis": np.eye(3), "classname": name, **box} for name in names])


def boxes_2d(names, left):
    box = {"gtBb2D": np.array([left, 1, 200, 100], np.uint8), "has3dbox": 1}
    return structs([{"classname": name, **box} for name in names])


@pytest.fixture
def download(tmp_path):
    root = tmp_path / "download"
    v1, v2, v2_2d, folders = [], [], [], []
    for number, (names, names_2d) in enumerate(zip(NAMES, NAMES_2D), 1):
        sequence = f"SUNRGBD/kv1/scene{number}"
        for kind in ("depth", "image"):
            (root / sequence / kind).mkdir(parents=True)
        millimetres = np.array([[0, 2000, 0], [0, 0, 1000 * number]], np.uint16)
        Image.fromarray(millimetres << 3).save(root / sequence / "depth/d.png")
        Image.new("RGB", (3, 2), "red").save(root / sequence / "image/i.jpg")
        frame = {"sequenceName": sequence, "Rtilt": TILT, "K": K}
        frame["depthpath"] = f"{PREFIX}{sequence}//depth/d.png"
        frame["rgbpath"] = f"{PREFIX}{sequence}/image/i.jpg"
        v2.append({**frame, "groundtruth3DBB": boxes_3d(names)})
        v1.append({**v2[-1], "groundtruth2DBB": boxes_2d(names_2d, 101)})
        v2_2d.append({"sequenceName": sequence, "groundtruth2DBB": boxes_2d(names_2d, 102)})
        folders.append(PREFIX + sequence + "/" * (number % 2))

    splits = {"alltest": np.array(folders[:1], object), "alltrain": np.array(folders[1:], object)}
    for name, content in {
        "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat": splits,
        "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat": {"SUNRGBDMeta": structs(v1)},
        "SUNRGBDMeta3DBB_v2.mat": {"SUNRGBDMeta": structs(v2)},
        "SUNRGBDMeta2DBB_v2.mat": {"SUNRGBDMeta2DBB": structs(v2_2d)},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        savemat(root / name, content)
    return root


@pytest.fixture
def output(tmp_path):
    return tmp_path / "sunrgbd/sunrgbd_trainval"


def names(output, split, version=None):
    frames = load(output, split, Sensors.DEPTH | Sensors.CAMERA, version).frames
    return [frame.labels.names.tolist() for frame in frames]


def test_the_script_writes_what_the_readers_read(download, output, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    monkeypatch.setattr("sys.argv", [str(SCRIPT), str(download)])
    with pytest.raises(SystemExit, match=r"3 train and 1 val frames, .* 5,285 and 5,050.*--subset"):
        runpy.run_path(str(SCRIPT), run_name="__main__")
    assert not output.exists()

    monkeypatch.setattr(preparing, "FULL_SIZE", {"train": 3, "val": 1})
    runpy.run_path(str(SCRIPT), run_name="__main__")
    assert "4 boxes, and leave out 2" in capsys.readouterr().out
    assert names(output, "train") == [["chair"], [], ["sofa"]]
    (frame,) = load(output, "val", Sensors.DEPTH).frames
    np.testing.assert_allclose(frame.labels.boxes, [[1, 3, 0, 2, 1, 0.5, -np.pi / 2]] * 2)
    untilted = [[0, 2, 0], [0.1, 1, -0.05]]
    np.testing.assert_allclose(read_scan(frame), untilted @ TILT.T, atol=1e-6)
    colours = loadmat(frame.scan)["instance"][:, 3:]
    np.testing.assert_allclose(colours, [[1, 0, 0]] * 2, atol=0.02)
    image = download / "SUNRGBD/kv1/scene1/image/i.jpg"
    assert Path(frame.image).read_bytes() == image.read_bytes()


def test_the_other_version_is_added_beside_the_first(download, output):
    prepare(download, output, subset=True)
    prepare(download, output, subset=True, version=1)
    assert names(output, None, 1) == NAMES
    for version, left in {1: 100.5, 2: 101.5}.items():
        (frame,) = load(output, "val", version=version).frames
        assert frame.labels.boxes[0].tolist() == [left, 0.5, left + 200, 100.5]


def test_a_stopped_run_goes_on_and_replaces_nothing(download, output, monkeypatch):
    def stopped(folder, number, *parts):
        write_frame(folder, number, *parts)
        if number == 3:
            (folder / "depth/000003.mat").write_bytes(b"half")
            shutil.copytree(folder, folder.with_name("as-a-kill-leaves-it"))
            raise OSError("disk full")

    write_frame = preparing.write_frame
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk full"):
        patch.setattr(preparing, "write_frame", stopped)
        prepare(download, output, subset=True)
    assert not (output / "train_data_idx.txt").exists()

    (output / "label/000001.txt").write_text("")  # a user's edit
    (output / "image/000001.jpg").unlink()
    untouched = (output / "depth/000002.mat").stat().st_mtime_ns
    prepare(download, output, subset=True, workers=2)
    frames = load(output, None, Sensors.DEPTH | Sensors.CAMERA).frames
    assert [len(read_scan(frame)) for frame in frames] == [2] * 4
    assert names(output, "val") == [[]]
    assert (output / "depth/000002.mat").stat().st_mtime_ns == untouched
    assert not list(output.rglob("as-a-kill-leaves-it"))
    assert "0 of them written now" in prepare(download, output, subset=True)


def test_a_subset_keeps_the_official_numbers_and_can_grow(download, output):
    scene = download / "SUNRGBD/kv1/scene2"
    away = scene.rename(download / "away")
    with pytest.raises(UserError, match=r"2 file\(s\) are missing, such as .*scene2/depth/d\.png"):
        prepare(download, output)
    prepare(download, output, subset=True)
    assert (output / "train_data_idx.txt").read_text() == "3\n4\n"

    away.rename(scene)
    with pytest.raises(UserError, match=r"train_data_idx\.txt lists other frames"):
        prepare(download, output, subset=True)
    (output / "train_data_idx.txt").unlink()
    prepare(download, output, subset=True)
    assert (output / "train_data_idx.txt").read_text() == "2\n3\n4\n"


def test_a_folder_with_other_files_is_refused(download, output):
    (output / "label").mkdir(parents=True)
    with pytest.raises(UserError, match="files that this script did not write"):
        prepare(download, output, subset=True)
    assert [path.name for path in output.rglob("*")] == ["label"]


def test_missing_and_broken_downloads_are_named(download, output):
    Image.new("L", (3, 2)).save(download / "SUNRGBD/kv1/scene2/depth/d.png")
    with pytest.raises(UserError, match=r"scene2/depth/d\.png is not a 16-bit depth image"):
        prepare(download, output, subset=True)
    Image.new("RGB", (4, 2)).save(download / "SUNRGBD/kv1/scene1/image/i.jpg")
    with pytest.raises(UserError, match="differ in size"):
        prepare(download, output.with_name("new"), subset=True)
    path = download / "SUNRGBDMeta2DBB_v2.mat"
    path.write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=r"2DBB_v2\.mat cannot be read as a MATLAB file"):
        prepare(download, output, subset=True)
    path.unlink()
    with pytest.raises(MissingData, match=r"(?s)2DBB_v2\.mat is missing.*SUNRGBDtoolbox\.zip"):
        prepare(download, output, subset=True)
