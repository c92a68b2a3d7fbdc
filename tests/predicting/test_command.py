import json
import os
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from dw2d3d.cli import main
from dw2d3d.inference import outputs

JSON = ("--formats", "json")


@pytest.fixture
def points(streets):
    return np.fromfile(streets / "training/velodyne/000000.bin", "f4").reshape(-1, 4)


def listing(folder):
    return sorted(path.name for path in folder.iterdir())


def boxes(path):
    return json.loads(path.read_text())["boxes"]


def test_a_data_set_gives_every_format_and_kitti_text_is_scored(
    pillars, streets, predict, monkeypatch, capsys
):
    monkeypatch.setattr(outputs, "FRAMES_IN_A_PAGE", 2)
    folder, split = predict(pillars, f"kitti:{streets}:val"), streets / "ImageSets/val.txt"
    frames = split.read_text().split()
    own = [name + end for name in frames for end in (".json", ".txt", "_bev.png", "_image.png")]
    assert listing(folder) == sorted([*own, f"{frames[0]}.html", f"{frames[2]}.html"])
    options = ["--labels", streets / "training/label_2", "--results", folder, "--split", split]
    main(["evaluate", "kitti", *map(str, options)])
    assert "Frames: 3" in capsys.readouterr().out


def test_lone_files_with_their_options_equal_the_layouts_frame(
    pillars, own_streets, points, predict, tmp_path, capsys
):
    training, lone = own_streets / "training", tmp_path / "000000.npy"
    shutil.rmtree(training / "label_2")
    wide = np.r_[points, points * (1, -1, 1, 1) + (0, 9, 0, 0)].astype("f4")
    wide.tofile(training / "velodyne/000000.bin")
    np.save(lone, wide)
    expected = boxes(predict(pillars, own_streets, *JSON) / "000000.json")
    options = ["--calib", training / "calib/000000.txt", "--image", training / "image_2"]
    assert boxes(predict(pillars, lone, *options, *JSON, output="a") / "000000.json") == expected
    assert "used whole" not in capsys.readouterr().err
    assert boxes(predict(pillars, lone, *JSON, output="b") / "000000.json") != expected
    assert "used whole" in capsys.readouterr().err


def test_broken_files_are_named_and_alike_stems_kept_apart(
    pillars, points, predict, tmp_path, capsys
):
    day, night = tmp_path / "day", tmp_path / "night"
    day.mkdir(), night.mkdir()
    np.c_[points, np.arange(len(points), dtype="f4") % 32].tofile(day / "a.bin")
    (day / "cut.bin").write_bytes((day / "a.bin").read_bytes()[: 4 * 4 * 1001])  # fits 4 columns
    (day / "junk.ply").write_text("no cloud")
    np.save(day / "a.npy", points)
    np.save(night / "A.npy", points[::2])
    with pytest.raises(SystemExit, match="2 of 5 frame"):
        predict(pillars, day, night, night / "A.npy", *JSON)
    errors, folder = capsys.readouterr().err, tmp_path / "found"
    assert "cut.bin" in errors and "junk.ply" in errors
    assert listing(folder) == ["day_a_bin.json", "day_a_npy.json", "night_A_npy.json"]
    from_bin, from_npy, other = (boxes(folder / name) for name in listing(folder))
    assert from_bin == from_npy != other


def test_results_are_replaced_only_if_asked_and_data_never(pillars, own_streets, predict):
    scan = own_streets / "training/velodyne/000000.bin"
    result = predict(pillars, scan, *JSON) / "000000.json"
    one = ["TEST.DETECTIONS_PER_IMAGE", 1]
    with pytest.raises(SystemExit, match="--overwrite"):
        predict(pillars, scan, *one)
    assert listing(result.parent) == [result.name] and len(boxes(result)) > 1
    predict(pillars, scan, "--overwrite", *JSON, *one)
    assert len(boxes(result)) == 1
    calibration = shutil.copy(own_streets / "training/calib/000000.txt", result.parent)
    for output in (result.parent, own_streets / "training/label_2"):
        with pytest.raises(SystemExit, match="would replace the data"):
            predict(pillars, scan, "--calib", calibration, "--overwrite", output=output)


def test_a_photo_is_detected_and_drawn_upright(fcos, streets, predict, tmp_path):
    photos, exif = tmp_path / "photos", Image.Exif()
    photos.mkdir()
    image = Image.open(shutil.copy(next(streets.glob("training/image_2/*")), photos / "plain.png"))
    exif[0x0112] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(photos / "rotated.PNG", exif=exif)
    folder = predict(fcos, photos, "--score", 0)
    assert boxes(folder / "plain.json") == boxes(folder / "rotated.json") != []
    plain, rotated = (np.array(Image.open(folder / f"{x}_image.png")) for x in ("plain", "rotated"))
    assert np.array_equal(plain, rotated) and not np.array_equal(plain, image)
    with pytest.raises(SystemExit, match="the detector is 2D"):
        predict(fcos, photos, "--formats", "json,html")


def test_names_stay_text_in_the_page(untrained, points, predict, tmp_path):
    kind, frame = "<b>R&amp;D</b></script>", "<img src=x onerror=alert(1)>"
    anchors = ["SIZE", "4,2,2", "Z", -1, "NEGATIVE_IOU", 0.4, "POSITIVE_IOU", 0.6]
    anchors[::2] = [f"MODEL.ANCHOR_HEAD.{key}" for key in anchors[::2]]
    path = untrained("pointpillars", *anchors, "MODEL.DW.IOU_THRESHOLD", 0.5, classes=[kind])[0]
    np.save(tmp_path / f"{frame}.npy", points)
    page = predict(path, tmp_path / f"{frame}.npy", "--score", 0) / f"{frame}.html"
    assert frame not in page.read_text() and kind not in page.read_text()

    if not (browser := shutil.which("chromium")):
        pytest.skip("there is no chromium to show the page")
    flags = "headless no-first-run disable-background-networking disable-component-update "
    flags += "disable-sync disable-quic use-angle=swiftshader enable-unsafe-swiftshader dump-dom "
    flags += "virtual-time-budget=5000" + " no-sandbox" * (os.geteuid() == 0)
    command = [browser, *(f"--{x}" for x in flags.split()), f"--user-data-dir={tmp_path}/profile"]
    shown = subprocess.run([*command, page.as_uri()], capture_output=True, text=True, timeout=200)
    assert "<option>&lt;img src=x onerror=alert(1)&gt;</option>" in shown.stdout
    assert ">&lt;b&gt;R&amp;amp;D&lt;/b&gt;&lt;/script&gt;</text>" in shown.stdout


def test_nothing_in_a_folder_is_passed_over_in_silence(fcos, predict, tmp_path, capsys, caplog):
    photos, image = tmp_path / "photos", Image.new("RGB", (64, 48))
    (photos / "trip/day").mkdir(parents=True)
    (photos / "trip/again").symlink_to(photos)
    for name in ("a.jfif", "trip/day/b.JPG", "converted.png"):
        image.save(photos / name)
    image.save(photos / "pages.tif", save_all=True, append_images=[image])
    for name in ("phone.HEIC", "converted.heic", "clip.mp4", "trip/.hidden.png", ".DS_Store"):
        (photos / name).write_text("unknown")
    for options in ([], ["--overwrite"]):  # the results of the first call are no inputs
        with pytest.raises(SystemExit, match="1 of 5 frame"):
            predict(fcos, photos, *options, output="photos/found")
    stems = [path.stem for path in sorted(photos.glob("found/*.json"))]
    assert stems == ["a", "b", "converted", "pages"]
    said = capsys.readouterr().err + caplog.text
    for name in (
        "phone.HEIC",
        "converted.heic",
        "clip.mp4",
        ".hidden.png",
        "pages.tif",
        "--output",
    ):
        assert name in said
    assert ".DS_Store" not in said


def test_a_layout_gives_its_frames_and_names_the_rest(
    pillars, own_streets, points, predict, caplog
):
    (own_streets / "gt_database").mkdir()
    points.tofile(own_streets / "gt_database/car.bin")
    (own_streets / "training/velodyne/000099.e57").touch()
    shutil.copytree(own_streets / "gt_database", own_streets / "training/velodyne_reduced")
    assert len(listing(predict(pillars, own_streets, *JSON))) == 10
    assert all(name in caplog.text for name in ("gt_database", "000099.e57", "velodyne_reduced"))
    assert "label_2" not in caplog.text


@pytest.mark.parametrize("name", ["000000.json", "000000.txt", "000000.html", "000000_bev.png"])
def test_overwrite_replaces_results_alone(pillars, streets, predict, name):
    scan = streets / "training/velodyne/000000.bin"
    predict(pillars, scan)
    own = predict(pillars, scan, "--overwrite") / name
    Image.new("L", (9, 9)).save(own) if own.suffix == ".png" else own.write_text("my notes\n")
    content = own.read_bytes()
    with pytest.raises(SystemExit, match="is no result"):
        predict(pillars, scan, "--overwrite")
    assert own.read_bytes() == content
