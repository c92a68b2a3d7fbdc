"""A run deletes only what it recorded that it wrote."""

import json
import shutil

import pytest

from dw2d3d.cli import main

MINE = [
    *("inference/review.json", "inference/picked.txt", "inference/best/000007.txt"),
    "inference/20240131.txt",
    *("eval/inference/picked.txt", "eval_3_for_paper/log.txt", "eval_4/results.json"),
    *("model_0000777.pth", "model_mine.pth", ".model_mine.pth.partial", "events.out.tfevents.mine"),
]


def add_mine(run):
    for name in MINE:
        (run / name).parent.mkdir(parents=True, exist_ok=True)
        (run / name).write_text("mine")


def lost(run):
    return [name for name in MINE if not (run / name).exists()]


@pytest.mark.parametrize("released", [False, True])
def test_resuming_and_overwriting_keep_the_users_files(train_net, streets, released):
    run = train_net("pointpillars", "SOLVER.CHECKPOINT_PERIOD", 1)
    train_net("pointpillars", "--eval-only")
    shutil.copytree(run / "eval", run / "eval_2024")
    for listing in run.rglob(".written.json") if released else []:
        listing.unlink()
    add_mine(run)
    (run / "model_0000002.pth").write_text("mine, under a name that the run will need")
    longer = ["SOLVER.MAX_ITER", 3, "SOLVER.CHECKPOINT_PERIOD", 1]
    train_net("pointpillars", "--resume", *longer, "DATASETS.TEST", f"kitti:{streets}:train")
    assert not lost(run) and "from iteration 2" in (run / "log.txt").read_text()
    assert len(list(run.glob("inference/0*.txt"))) == 7  # and none of the earlier test set
    train_net("pointpillars", "--overwrite", "DATASETS.TEST", "")
    assert not lost(run) and (run / "eval_2024/results.json").exists()
    assert (run / "model_0000002.pth.kept").read_text().startswith("mine")
    assert not [*run.glob("model_000000?.pth"), *run.glob("inference/0*"), *run.glob("eval/*.txt")]
    assert released or len(list(run.glob("events.out.*"))) == 2


def test_a_listing_cannot_name_files_outside_its_folder(train_net, tmp_path):
    run, outside = train_net("fcos", "DATASETS.TEST", ""), tmp_path / "outside.txt"
    outside.write_text("mine")
    listing = {"folder": "run", "files": ["config.yaml", "../outside.txt", str(outside)]}
    (run / ".written.json").write_text(json.dumps(listing))
    train_net("fcos", "--overwrite", "DATASETS.TEST", "")
    assert outside.exists()


@pytest.mark.parametrize("damage", ["cut short", "deleted", "one bit"])
def test_a_damaged_checkpoint_says_how_to_go_on(train_net, damage):
    settings = ["fcos", "SOLVER.CHECKPOINT_PERIOD", 1, "SOLVER.MAX_ITER", 3, "DATASETS.TEST", ""]
    run = train_net(*settings)
    for path in (run / "model_final.pth", run / "model_0000002.pth"):
        content = bytearray(path.read_bytes())
        content[len(content) // 2] ^= 1
        path.write_bytes(content[:999] if damage == "cut short" else content)
        if damage == "deleted":
            path.unlink()
    advice = f"echo model_0000001.pth > {run}/last_checkpoint"
    for command in (["train", "--resume"], ["train", "--eval-only", "DATASETS.TEST", "synth_val"]):
        with pytest.raises(SystemExit, match=advice):
            main([*command, "--config-file", str(run / "config.yaml")])
    with pytest.raises(SystemExit, match=r"is damaged|is missing"):
        train_net("fcos", "MODEL.WEIGHTS", run / "model_final.pth", output="tuned")
    (run / "last_checkpoint").write_text("model_0000001.pth\n")
    train_net(*settings, "--resume")
    assert "from iteration 2" in (run / "log.txt").read_text()
