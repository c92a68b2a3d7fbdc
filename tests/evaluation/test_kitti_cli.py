import json
import subprocess
import sys
from pathlib import Path

import pytest

from dw2d3d.cli import main

CAR = "Car 0 0 0.1 100 100 200 160 1.5 1.6 4 2 1.5 20 0.2"
REGION = "DontCare -1 -1 -10 500 100 600 160 -1 -1 -1 -1000 -1000 -1000 -10"
COMMAND = ["evaluate", "kitti", "--labels", "labels", "--results", "results"]


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    """Two frames of one car, of which the first is found."""
    monkeypatch.chdir(tmp_path)
    write("labels/000001.txt", f"{CAR}\n{REGION}\n")
    write("labels/000002.txt", CAR)
    write("results/000001.txt", f"\n{CAR} 17.5 \n\n")
    write("results/000002.txt", "")


def write(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def evaluate(*arguments):
    main([*COMMAND, "--json", "out/figures.json", *arguments])
    return json.loads(Path("out/figures.json").read_text())


def test_prints_a_table_and_writes_json(capsys):
    figures = evaluate("--classes", "Car")
    assert figures["Car/easy/objects"] == 2
    assert figures["Car/3d/easy/APall"] == 50
    out, err = capsys.readouterr()
    assert ["Car", "3D", *["0.00"] * 3, *["9.09"] * 3, *["50.00"] * 3] in [
        line.split() for line in out.splitlines()
    ]
    assert err == ""


def test_split_chooses_the_frames(capsys):
    write("val.txt", "000001\n")
    assert evaluate("--split", "val.txt")["Car/3d/easy/APall"] == 100
    assert "skipped 1 result file(s) not in val.txt" in capsys.readouterr().err


def test_results_may_lie_in_the_devkits_data_folder():
    Path("results").rename("data")
    write("results/stats_car_detection.txt", "1.0 1.0")
    Path("data").rename("results/data")
    assert evaluate()["Car/3d/easy/APall"] == 50


def test_a_label_under_another_suffix_is_named(capsys):
    write("labels/000003.txt.bak", CAR)
    assert evaluate()["Car/easy/objects"] == 2
    assert "000003.txt.bak" in capsys.readouterr().err


def test_the_standard_split_needs_no_file():
    with pytest.raises(SystemExit, match="no file for 3767 of 3769 frames"):
        evaluate("--split", "val")


def test_hidden_files_are_no_frames():
    for folder in "labels", "results":
        Path(folder, "._000001.txt").write_bytes(b"\0\5\26\7\xff")
    assert evaluate()["Car/3d/easy/APall"] == 50


def test_labels_can_stand_in_for_results(capsys):
    figures = evaluate("--results", "labels")
    assert figures["Car/3d/easy/APall"] == figures["Car/aos/easy/APall"] == 100
    assert "every score is taken as 1" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "note"),
    [
        ("000001", f"{CAR.replace('Car', 'vehicle')} 1", "hold no Car or Pedestrian or Cyclist"),
        ("000001", f"{CAR.replace('100 100 200 160', '0 0 0 0')} 1", "all are ignored"),
        ("000003", f"{CAR} 1", "no label file, such as 000003.txt"),
    ],
)
def test_doubtful_results_get_a_note(name, text, note, capsys):
    write(f"results/{name}.txt", text)
    evaluate()
    assert note in capsys.readouterr().err


@pytest.mark.parametrize("split", [[], ["--split", "val.txt"]])
def test_a_missing_result_file_is_an_error(split):
    write("val.txt", "000001\n000002\n")
    Path("results/000002.txt").unlink()
    with pytest.raises(SystemExit, match="results has no file for 1 of 2 frames, such as 000002"):
        evaluate(*split)


@pytest.mark.parametrize(("scored", "unscored"), [("000001", "000002"), ("000002", "000001")])
def test_lines_with_and_without_scores_do_not_mix(scored, unscored):
    write(f"results/{scored}.txt", f"{CAR} 0.5")
    write(f"results/{unscored}.txt", f"\n{CAR}")
    with pytest.raises(SystemExit, match=rf"{unscored}.txt, line 2: expected 16 fields .*score"):
        evaluate()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--split", "val.txt"], "labels has no file for 1 of 1 frames, such as 7.txt.*val.txt"),
        (["--split", "absent.txt"], "absent.txt"),
        (["--results", "absent"], "absent is not a folder"),
        (["--labels", "empty"], "empty holds no label files"),
    ],
)
def test_wrong_paths_are_named(arguments, message):
    write("val.txt", "7\n")
    Path("empty").mkdir()
    with pytest.raises(SystemExit, match=message):
        evaluate(*arguments)


@pytest.mark.parametrize(
    ("arguments", "unwanted"), [(COMMAND, "detectron2"), (["evaluate", "kitti", "-h"], "torch")]
)
def test_heavy_packages_stay_unloaded(arguments, unwanted, pytestconfig):
    script = (
        f"import sys; sys.path.insert(0, {str(pytestconfig.rootpath)!r}); "
        f"sys.modules[{unwanted!r}] = None; from dw2d3d.cli import main; main()"
    )
    subprocess.run([sys.executable, "-c", script, *arguments], check=True)
