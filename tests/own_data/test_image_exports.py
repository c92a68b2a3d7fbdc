"""COCO and VOC data as labelling tools and cameras leave it."""

import json

import numpy as np
import pytest
from PIL import Image, ImageOps

from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.io.images import read_image
from dw2d3d.data.pipelines import ImagePipeline
from dw2d3d.errors import UserError

BOX = [10, 10, 30, 20]


def write_image(path, shade=0, orientation=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[274] = orientation
    Image.new("RGB", (96, 64), (shade, 0, 0)).save(path, exif=exif)


def write_coco(path, *objects, names=("part",), image="a.jpg"):
    path.parent.mkdir(parents=True, exist_ok=True)
    objects = [{"image_id": 0, "category_id": 0, "bbox": BOX, **x} for x in objects or [{}]]
    coco = {
        "images": [{"id": 0, "file_name": image, "width": 96, "height": 64}],
        "categories": [{"id": number, "name": name} for number, name in enumerate(names)],
        "annotations": objects,
    }
    path.write_text(json.dumps(coco))
    return f"coco:{path}"


def voc_object(name="part", corners=(11, 11, 40, 30), more=""):
    box = "".join(f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), corners))
    return f"<object><name>{name}</name><bndbox>{box}</bndbox>{more}</object>"


def annotations(name):
    return load_dataset(name).frames[0].labels.annotations


@pytest.fixture
def folder(tmp_path):
    write_image(tmp_path / "data/a.jpg")
    return tmp_path / "data"


@pytest.fixture
def problems(tmp_path):
    def check(name):
        report = tmp_path / "report.json"
        main(["check-data", name, "--json", str(report), "--pictures", str(tmp_path / "drawn")])
        return json.loads(report.read_text())["problems"]

    return check


@pytest.mark.parametrize(
    ("degrees", "hull"), [(90, [15, 5, 20, 30]), (330, [7.01, 3.84, 35.98, 32.32])]
)
def test_a_rotated_box_becomes_its_hull(folder, degrees, hull):
    name = write_coco(folder / "x.json", {"attributes": {"rotation": degrees}})
    assert annotations(name)[0]["bbox"] == pytest.approx(hull, abs=0.01)
    rotation = f"<attribute><name>rotation</name><value>{degrees}</value></attribute>"
    content = voc_object(more=f"<attributes>{rotation}</attributes>")
    (folder / "a.xml").write_text(f"<annotation>{content}</annotation>")
    x1, y1, x2, y2 = annotations(f"voc:{folder}")[0]["bbox"]
    assert [x1, y1, x2 - x1, y2 - y1] == pytest.approx(hull, abs=0.01)


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("annotations/instances_night_train.json", "images/night_train", "images/train"),
        ("annotations/instances_train.json", "images/train", "images/night_train"),
        ("annotations/train_night.json", "Train-Night", "night"),
        ("annotations/train.json", "train/images", "images"),
        ("train_annotations.json", "train", "val"),
        ("labels.json", "data", "other"),
        ("annotations/night_train.json", "images/night/train", "images/train"),
        ("annotations/night_train.json", "data/train/night", "train"),
        ("my_set/my_set_train.json", "my_set/train", "my_set/val"),
    ],
)
def test_images_come_from_the_folder_that_the_file_names(tmp_path, file, right, wrong):
    write_image(tmp_path / "set" / right / "a.jpg")
    write_image(tmp_path / "set" / wrong / "a.jpg", 200)
    (frame,) = load_dataset(write_coco(tmp_path / "set" / file)).frames
    assert frame.image == str(tmp_path / "set" / right / "a.jpg")


def test_a_folder_that_is_in_doubt_must_be_named(tmp_path):
    name = write_coco(tmp_path / "set/night_train.json")
    write_image(tmp_path / "set/night/a.jpg")
    write_image(tmp_path / "set/train/a.jpg", 200)
    with pytest.raises(UserError, match=r"both .*night and .*train .*json:IMAGE_FOLDER"):
        load_dataset(name)
    (tmp_path / "set/night_train").mkdir()
    with pytest.raises(UserError, match=r"(?s)a\.jpg is missing.*json:IMAGE_FOLDER"):
        load_dataset(name)
    for chosen in ("train", tmp_path / "set/train"):
        assert load_dataset(f"{name}:{chosen}").frames[0].image.endswith("/train/a.jpg")


def test_bad_boxes_are_all_counted_and_stop_nothing(folder, problems):
    triangle = [10, 10, 40, 10, 40, 30]
    objects = [{"bbox": []}, {"bbox": [None] * 4}, {"bbox": [40, 30, -30, -20]}]
    objects += [{"segmentation": triangle}, {"bbox": [], "segmentation": [triangle]}]
    name = write_coco(folder / "x.json", *objects, {"segmentation": {"size": 3}})
    found = annotations(name)
    assert [x["bbox"] for x in found] == [BOX] * 4 and found[1]["segmentation"] == [triangle]
    message = problems(name)["bad_boxes"]
    assert message.startswith("3 bad") and all(f"annotations[{n}]" in message for n in range(3))

    content = voc_object() + voc_object(corners=(40, 30, 11, 11)) + voc_object(corners=[""] * 4)
    (folder / "a.xml").write_text(f"<annotation>{content}</annotation>")
    assert [x["bbox"] for x in annotations(f"voc:{folder}")] == [[10, 10, 40, 30]] * 2
    message = problems(f"voc:{folder}")["bad_boxes"]
    assert message.startswith("2 bad") and "a.xml, object 2" in message


def test_broken_entries_are_all_counted(folder):
    with pytest.raises(UserError, match=r"(?s)annotations\[4\].*and 2 more"):
        load_dataset(write_coco(folder / "x.json", *[{"bbox": [1, 2, 3]}] * 7))
    (folder / "a.xml").write_text(f"<annotation>{voc_object(corners='123x') * 7}</annotation>")
    with pytest.raises(UserError, match=r"(?s)object 5.*and 2 more"):
        load_dataset(f"voc:{folder}")


@pytest.mark.parametrize("names", [("bus", "Bus"), ("a_b", "a  b"), ("caf\xe9", "cafe\u0301")])
def test_two_spellings_are_never_two_classes(folder, names):
    with pytest.raises(UserError, match="'{}'.*'{}'".format(*names)):
        load_dataset(write_coco(folder / "x.json", {}, {"category_id": 1}, names=names))
    dataset = load_dataset(write_coco(folder / "x.json", {"category_id": 1}, names=names))
    assert dataset.classes == [names[1]] and dataset.class_ids[names[1]] == 1


def test_images_that_training_leaves_out_are_counted(folder, caplog):
    (folder / "a.xml").write_text(f"<annotation>{voc_object()}</annotation>")
    (folder / "b.xml").write_text("<annotation><filename>a.jpg</filename></annotation>")
    with caplog.at_level("INFO", "dw2d3d"):
        cfg = load_config("fcos", ["DATASETS.CLASSES", "part"])
        ImagePipeline(cfg).training_batches(load_dataset(f"voc:{folder}").frames)
    assert "1 of 2 training images" in caplog.text


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_format_is_rotated_upright_once(tmp_path, orientation):
    stored = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8))
    stored.getexif()[274] = orientation
    upright = np.array(ImageOps.exif_transpose(stored).convert("RGB"))
    cfg = load_config("fcos", ["INPUT.MIN_SIZE_TEST", "0"])
    formats = {"a.png": {}, "b.tif": {}, "c.tif": {"compression": "tiff_lzw"}}
    for name, options in {**formats, "d.webp": {"lossless": True}}.items():
        stored.save(tmp_path / name, exif=stored.getexif(), **options)
        (tmp_path / name).with_suffix(".xml").write_text("<annotation/>")
    frames = load_dataset(f"voc:{tmp_path}").frames
    for frame, sample in zip(frames, map(ImagePipeline(cfg).test_input, frames)):
        assert frame.size == upright.shape[:2]
        np.testing.assert_array_equal(read_image(frame, "RGB"), upright)
        np.testing.assert_array_equal(sample["image"].permute(1, 2, 0), upright)


def test_a_size_that_exif_contradicts_is_refused_before_training(
    folder, problems, train_net, tmp_path
):
    write_image(folder / "a.jpg", orientation=6)
    name, cause = write_coco(folder / "x.json"), "EXIF orientation tag"
    assert cause in problems(name)["image_size"]
    with pytest.raises(SystemExit, match=f"{cause}.*remove the tag"):
        train_net("fcos_dw", "DATASETS.TRAIN", name, "DATASETS.TEST", "")
    assert not (tmp_path / "run/metrics.json").exists()
    size = "<size><width>96</width><height>64</height></size>"
    (folder / "a.xml").write_text(f"<annotation>{size}</annotation>")
    with pytest.raises(UserError, match=cause):
        load_dataset(f"voc:{folder}")


def test_check_data_finds_an_image_that_is_cut_short(folder, problems):
    (folder / "a.xml").write_text(f"<annotation>{voc_object()}</annotation>")
    (folder / "b.xml").write_text("<annotation/>")
    (folder / "b.jpg").write_bytes((folder / "a.jpg").read_bytes()[:-40])
    assert "b.jpg" in problems(f"voc:{folder}")["unreadable_images"]


@pytest.mark.parametrize("encoding", ["GBK", "Shift_JIS", "Big5", "UTF-16", "UTF-8"])
def test_xml_is_read_in_the_encoding_that_it_declares(folder, encoding):
    text = f"<?xml version='1.0' encoding='{encoding}'?><annotation>{voc_object('零件')}"
    (folder / "a.xml").write_bytes(f"\r\n{text}</annotation>".encode(encoding))
    assert load_dataset(f"voc:{folder}").classes == ["零件"]


def test_voc_names_what_it_does_not_read(folder, caplog):
    (folder / "a.xml").write_text(f"<annotation>{voc_object()}</annotation>")
    write_image(folder / "unlabelled.png")
    write_image(folder / "night/b.png")
    load_dataset(f"voc:{folder}")
    assert "unlabelled.png" in caplog.text and "night" in caplog.text and "a.jpg" not in caplog.text
