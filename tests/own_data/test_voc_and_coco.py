import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from detectron2.evaluation import pascal_voc_evaluation
from PIL import Image

from dw2d3d.data.catalog import load_dataset
from dw2d3d.errors import UserError
from dw2d3d.evaluation.ranking import DetectionArrays
from dw2d3d.evaluation.voc import evaluate_voc

OBJECT = (
    "<object><name>{}</name><pose/><truncated>0</truncated><difficult>{}</difficult><bndbox>"
    "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox></object>"
)


def write_voc(folder, name, *objects):
    Image.new("RGB", (64, 48)).save(folder / f"{name}.png")
    (folder / f"{name}.xml").write_text(f"<annotation>{''.join(objects)}</annotation>")


def test_voc_ap_is_detectron2s(tmp_path, monkeypatch):
    monkeypatch.setattr(np, "bool", bool, raising=False)  # which its release still uses
    random, classes = np.random.default_rng(0), ["a", "b"]
    lines, detections = {name: [] for name in classes}, []
    for image in range(30):
        count = random.integers(0, 7)
        corners = random.integers(1, 20, (count, 2))
        boxes = np.c_[
            corners, corners + random.integers(0, 9, (count, 2))
        ]  # so small that 1 counts
        labels, difficult = random.integers(0, 2, count), random.random(count) < 0.3
        objects = [
            OBJECT.format(classes[c], int(d), *b) for c, d, b in zip(labels, difficult, boxes)
        ]
        write_voc(tmp_path, f"{image:02}", *objects)
        found = np.tile(boxes, (3, 1)) + random.uniform(-0.5, 0.5, (3 * count, 4)) * (1, 1, 2, 2)
        labels, scores = (
            np.tile(labels, 3) ^ (random.random(3 * count) < 0.2),
            random.random(3 * count),
        )
        detections.append(DetectionArrays(found - (1, 1, 0, 0), scores, labels))
        for box, score, label in zip(found, scores, labels):
            lines[classes[label]].append(f"{image:02} {score} {' '.join(map(str, box))}\n")
    (tmp_path / "set.txt").write_text("\n".join(f"{image:02}" for image in range(30)))
    ours = evaluate_voc(load_dataset(f"voc:{tmp_path}").frames, detections, classes)

    paths = (f"{tmp_path}/{{}}.txt", f"{tmp_path}/{{}}.xml", f"{tmp_path}/set.txt")
    figures = {"AP50": [(0.5,)], "AP75": [(0.75,)], "AP50_11point": [(0.5, True)]}
    figures["AP"] = [(percent / 100,) for percent in range(50, 100, 5)]
    for figure, rules in figures.items():
        theirs = []
        for name in classes:
            (tmp_path / f"{name}.txt").write_text("".join(lines[name]))
            aps = [pascal_voc_evaluation.voc_eval(*paths, name, *rule)[2] for rule in rules]
            theirs.append(100 * np.mean(aps))
            assert ours[f"bbox/{name}/{figure}"] == pytest.approx(theirs[-1])
        assert 5 < ours[f"bbox/{figure}"] == pytest.approx(np.mean(theirs))


def test_bccd_trains_and_is_scored(train_net, real_data):
    name = f"voc:{real_data}/bccd"
    dataset = load_dataset(name)
    assert len(dataset.frames) == 364 and dataset.classes == ["Platelets", "RBC", "WBC"]
    assert dataset.frames[0].labels.annotations[0]["bbox"] == [259, 176, 491, 376]
    data = ["DATASETS.TRAIN", f"{name}:train", "DATASETS.TEST", f"{name}:test"]
    run = train_net("fcos_dw", *data, "MODEL.FCOS.SCORE_THRESH_TEST", 0.001)
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    assert metrics.keys() > {"bbox/AP50", "bbox/WBC/AP50"}
    assert json.loads((run / "inference/detections.json").read_text())[0]["boxes"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (OBJECT.format("a", 0, 9, 9, 3, 3), "object 1: xmax and ymax must be the far corner"),
        (OBJECT.format("a", 0, "1,5", 1, 3, 3), "object 1: bndbox/xmin must be a number"),
        (OBJECT.format("", 0, 1, 1, 3, 3), "object 1: <name> is missing"),
        ("<size><width>48</width><height>64</height></size>", "for 48 × 64 pixels"),
        ("<object>", "line 1"),
        ("<object/>" * 20_001, "more than the limit"),
    ],
    ids=range(6),
)
def test_broken_voc_files_are_named(tmp_path, content, message):
    write_voc(tmp_path, "x", content)
    with pytest.raises(UserError, match=rf"x\.xml.*{message}"):
        load_dataset(f"voc:{tmp_path}")


def test_xml_entities_are_refused(tmp_path):
    write_voc(tmp_path, "x", OBJECT.format("&e;", 0, 1, 1, 3, 3))
    path = tmp_path / "x.xml"
    path.write_text('<!DOCTYPE annotation [<!ENTITY e "cat">]>' + path.read_text())
    with pytest.raises(UserError, match="EntitiesForbidden"):
        load_dataset(f"voc:{tmp_path}")


def test_a_photo_taken_sideways_has_its_upright_size(tmp_path):
    write_voc(tmp_path, "x", "<size><width>48</width><height>64</height></size>")
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (64, 48)).save(tmp_path / "x.png", exif=exif)
    assert load_dataset(f"voc:{tmp_path}").frames[0].size == (64, 48)


@pytest.fixture
def export(tmp_path):
    """Writes a COCO file as a tool might, with ids from 0 and a class that nothing uses."""
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    Image.new("RGB", (64, 48)).save(tmp_path / "images/a.png")

    def write(name="cat", **image):
        boxes = [[9, 9, 20, 20], [9, 9, 0, 0], [50, -9, 30, 30], [99, 99, 5, 5]]
        coco = {
            "images": [{"id": 0, "file_name": "a.png", "width": 64, "height": 48, **image}],
            "categories": [{"id": 0, "name": name}, {"id": 1, "name": "unused"}],
            "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "bbox": b} for b in boxes],
        }
        (tmp_path / "labels/result.json").write_text(json.dumps(coco))
        return f"coco:{tmp_path}/labels/result.json"

    return write


@pytest.mark.parametrize(
    "image",
    [
        {"file_name": "..\\images\\a.png"},
        {"file_name": "../../media/upload/3/a.png"},
        {"file_name": "C:\\Users\\me\\a.png"},
        {"id": "0"},
        {"id": 0.0},
        {"width": None, "height": 0},
    ],
)
def test_coco_exports_read_as_a_clean_file_does(export, image):
    (clean,), (found,) = (load_dataset(export(**changes)).frames for changes in ({}, image))
    assert Path(found.image).samefile(clean.image)
    assert repr(replace(found, image=None)) == repr(replace(clean, image=None))


def test_a_nameless_class_and_a_huge_image_are_refused(export):
    with pytest.raises(UserError, match=r"categories\[0\]: the name is empty"):
        load_dataset(export(None))
    with pytest.raises(UserError, match="pixels are more than the limit"):
        load_dataset(export(width=50_000, height=50_000))


@pytest.mark.parametrize("config", ["fcos_dw", "faster_rcnn_dw"])
def test_boxes_that_are_empty_or_leave_the_image_train(train_net, export, config):
    run = train_net(config, "DATASETS.TRAIN", export(), "DATASETS.TEST", export())
    (metrics,) = json.loads((run / "results.json").read_text()).values()
    assert "bbox/cat/AP50" in metrics and "bbox/unused/AP50" not in metrics
