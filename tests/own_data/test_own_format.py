"""What a user's own reader may give, and what it is told when it gives something else."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dw2d3d import Format, Predictor
from dw2d3d.cli import main
from dw2d3d.config import load_config
from dw2d3d.data.catalog import load_dataset
from dw2d3d.data.dataset import FORMATS, Dataset, Request
from dw2d3d.data.formats.kitti import read_kitti
from dw2d3d.data.io.scans import read_scan
from dw2d3d.data.pipelines.lidar import SceneBatches
from dw2d3d.errors import UserError
from dw2d3d.modeling.spec import Derivation
from dw2d3d.structures import Labels, Sensors

BOX = [10, 0, -1, 4, 2, 1.5, 0]


@pytest.fixture
def own(monkeypatch, streets):
    """Registers a format that gives the generated streets, each frame as `change` has it."""

    def register(change):
        def read(request):
            dataset = read_kitti(Request(streets, *request[1:]))
            return dataset._replace(frames=list(map(change, dataset.frames)))

        monkeypatch.setitem(FORMATS, "own", Format("own", Sensors.LIDAR | Sensors.IMAGE, read))
        return ["DATASETS.TRAIN", "own:.:train", "DATASETS.TEST", "own:.:val"]

    return register


def test_lists_text_paths_and_no_labels_will_do(own):
    own(lambda frame: replace(frame, scan=str(frame.scan), labels=Labels(["Car"], [BOX])))
    frame = load_dataset("own:.:val", Sensors.LIDAR).frames[0]
    assert frame.labels.boxes.tolist() == [BOX] and len(read_scan(frame)) > 100
    own(lambda frame: replace(frame, labels=Labels([], [])))
    assert load_dataset("own:.:val").frames[0].labels.boxes.shape == (0, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "same"}, "3 frames whose name or image_id is 'same'"),
        ({"labels": Labels(["Car"], [BOX, BOX])}, r"1 names need finite boxes of shape \(1, 7\)"),
        ({"labels": Labels(["Car"], BOX)}, "need finite boxes"),
        ({"labels": Labels(["Car"], [[np.nan, *BOX[1:]]])}, "need finite boxes"),
        ({"scan": None}, "needs the file of a scan"),
    ],
)
def test_a_faulty_frame_is_refused_before_training(own, train_net, tmp_path, change, message):
    with pytest.raises(SystemExit, match=message):
        train_net("pointpillars_dw", *own(lambda frame: replace(frame, **change)))
    assert not (tmp_path / "run").exists()


def test_predict_keeps_a_frame_named_by_its_path_in_the_output(own, train_net, tmp_path):
    own(lambda frame: replace(frame, name=str(tmp_path / frame.name)))
    run, found = train_net("pointpillars_dw", "DATASETS.TEST", ""), tmp_path / "found"
    main(["predict", str(run), "own:.:val", "--output", str(found), "--formats", "json"])
    assert len(list(found.iterdir())) == 3 and not list(tmp_path.glob("*.json"))


def test_scans_that_are_labelled_all_round_are_used_whole(own, train_net, streets):
    own(lambda frame: frame)
    cut = load_dataset("own:.:train", Sensors.LIDAR).frames
    data = own(lambda frame: replace(frame, all_round=True))
    predictor = Predictor(train_net("pointpillars_dw", *data))
    narrow = [replace(frame, size=(frame.size[0], frame.size[1] // 2)) for frame in cut]
    whole = [replace(frame, all_round=True) for frame in narrow]
    cfg = load_config("pointpillars", demo=True)
    sizes = [len(SceneBatches(cfg, x).store[0]) for x in (narrow, whole)]
    assert sizes[0] < sizes[1] == len(predictor.as_seen(narrow[0]).points)


def test_a_detector_that_derives_nothing_refuses_map_coordinates(lidar_folder):
    shift = np.array([5e5, 5e6, 0, 0, 0, 0, 0])
    folder = lidar_folder(lambda _, points, boxes: (points + shift[:4], boxes + shift))
    data = {"far": Dataset.of(load_dataset(f"lidar:{folder}", Sensors.LIDAR).frames)}
    with pytest.raises(UserError, match="is in map coordinates"):
        Derivation().check(load_config("pointpillars"), data)
    advice = ["INPUT.LIDAR.ALIGN_SCANS", "True", "INPUT.LIDAR.SCAN_CENTRE", "0,0,0"]
    Derivation().check(load_config("pointpillars", advice), data)


def test_check_data_and_evaluate_replace_only_their_own_files(streets, tmp_path):
    (theirs := tmp_path / "000000_bev.png").write_text("mine")
    for _ in range(2):
        main(["check-data", f"kitti:{streets}:train", "--pictures", str(tmp_path)])
    assert [x.read_text() for x in tmp_path.glob("*.kept*")] == ["mine"] and theirs.exists()
    (notes := tmp_path / "notes.json").write_text(json.dumps("mine"))
    labels = str(streets / "training/label_2")
    with pytest.raises(SystemExit, match="would replace"):
        main(["evaluate", "kitti", "--labels", labels, "--results", labels, "--json", str(notes)])
