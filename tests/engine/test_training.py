"""Whole runs, through the command."""

import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from scipy.io import savemat

from dw2d3d.core import DetectedWeight
from dw2d3d.data.formats import sunrgbd
from tests.engine.commands import NO_TEST, checkpoint, logged, results

DETECTORS = ["fcos_dw", "retinanet_dw", "faster_rcnn_dw", "pointpillars_dw"]
DETECTORS += ["second_dw", "parta2_dw", "mvxnet_dw", "imvoxelnet_dw"]
INDOOR = ["votenet_dw", "imvotenet_dw"]
TRAIN_NET = Path(__file__).parents[2] / "train_net.py"


def command(*arguments, **environment):
    words = [sys.executable, TRAIN_NET, "--config-file", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, env={**os.environ, **environment})


@pytest.mark.parametrize("config", DETECTORS + INDOOR)
def test_a_run_writes_its_files_and_can_be_scored_again(train_net, config):
    generous = [f"MODEL.{head}.SCORE_THRESH_TEST" for head in ("FCOS", "RETINANET", "ANCHOR_HEAD")]
    generous = [word for key in generous for word in (key, 0.001)]
    run = train_net(config, *generous)
    assert {"config.yaml", "log.txt"} < {path.name for path in run.iterdir()}
    assert next(run.glob("events.out.tfevents.*")).stat().st_size > 100
    saved = checkpoint(run)
    classes = ["Car"] if config == "imvoxelnet_dw" else ["Car", "Pedestrian", "Cyclist"]
    classes = list(sunrgbd.CLASSES) if config in INDOOR else classes
    assert (saved["dw2d3d_format"], saved["classes"]) == (1, classes)
    assert (run / "config.yaml").read_text().endswith(saved["config"])
    assert logged(run)[-1].keys() > {
        "dw/detected",
        "dw/mean_weight",
        "dw/max_weight",
        "dw/mean_iou",
    }
    assert results(run).keys() & {"bbox/AP50", "Car/3d/moderate/AP40", "mAP@0.5"}

    # The checkpoint's classes win over the config's.
    train_net(config, *generous, "DATASETS.CLASSES", "Cyclist", "--eval-only")
    assert results(run / "eval") == results(run)
    detections = [
        {f.name: f.read_text() for f in (r / "inference").iterdir()} for r in (run, run / "eval")
    ]
    assert detections[0] == detections[1] and len("".join(detections[0].values())) > 100


def test_accumulated_micro_batches_add_up_to_the_whole_batch(train_net):
    # With every anchor sampled, an RPN's loss is a plain mean over images.
    settings = ["MODEL.META_ARCHITECTURE", "ProposalNetwork", "MODEL.RESNETS.NORM", "FrozenBN"]
    settings += ["MODEL.RPN.BATCH_SIZE_PER_IMAGE", 100_000, "SOLVER.AMP.ENABLED", False]
    settings += ["SOLVER.IMS_PER_BATCH", 4, "SOLVER.MAX_ITER", 1, *NO_TEST]
    whole = train_net("faster_rcnn", *settings, output="whole")
    parts = train_net("faster_rcnn", *settings, "SOLVER.ACCUMULATE", 4, output="parts")
    for key in ("total_loss", "grad_norm"):
        assert logged(parts)[0][key] == pytest.approx(logged(whole)[0][key], rel=1e-4)


@pytest.fixture
def progress_seen(monkeypatch):
    """What DW is told of the progress, each time that it is asked for weights."""
    seen, weights = [], DetectedWeight.weights

    def spy(self, *arguments):
        seen.append(self.progress.item())
        return weights(self, *arguments)

    monkeypatch.setattr(DetectedWeight, "weights", spy)
    return seen


def test_weightings_are_told_the_progress(train_net, progress_seen):
    train_net("fcos_dw", "SOLVER.MAX_ITER", 4, *NO_TEST)
    assert progress_seen == [0, 0.25, 0.5, 0.75]


@pytest.mark.parametrize("config", DETECTORS)
def test_frames_with_no_object_train_with_finite_losses(train_net, own_streets, config):
    for label in (own_streets / "training/label_2").iterdir():
        label.write_text("")
    for scan in sorted((own_streets / "training/velodyne").iterdir())[::2]:
        scan.write_text("")
    settings = ["DATALOADER.FILTER_EMPTY_ANNOTATIONS", False, "SOLVER.IMS_PER_BATCH", 1]
    run = train_net(config, *settings, "SOLVER.MAX_ITER", 7, data=own_streets)
    assert 0 < logged(run)[-1]["total_loss"] < math.inf
    assert all(tensor.isfinite().all() for tensor in checkpoint(run)["model"].values())


@pytest.mark.parametrize("config", ["second_dw", "parta2_dw", "mvxnet_dw"])
@pytest.mark.parametrize("points", [[], [10, 0, -1, 0.5]])
def test_objects_with_no_point_or_one_train(train_net, own_streets, config, points):
    for scan in sorted((own_streets / "training/velodyne").iterdir())[1:-1]:
        torch.tensor(points).numpy().tofile(scan)
    run = train_net(config, "SOLVER.IMS_PER_BATCH", 1, "SEED", 0, data=own_streets)
    assert 0 < logged(run)[-1]["loss_box"] < math.inf
    assert all(tensor.isfinite().all() for tensor in checkpoint(run)["model"].values())


@pytest.mark.parametrize("config", INDOOR)
def test_indoor_scenes_with_no_box_or_few_points_train(train_net, rooms, tmp_path, config):
    own = Path(shutil.copytree(rooms, tmp_path / "rooms"))
    for number in (1, 2, 3):
        (own / f"label/00000{number}.txt").write_text("")
    for number, count in ((3, 0), (4, 1), (5, 100), (7, 0)):
        savemat(own / f"depth/00000{number}.mat", {"instance": torch.rand(count, 6).numpy()})
    settings = ["SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 6]
    run = train_net(config, *settings, data=own)
    assert 0 < logged(run)[-1]["total_loss"] < math.inf and "mAP@0.25" in results(run)
    assert all(tensor.isfinite().all() for tensor in checkpoint(run)["model"].values())


def test_imvoxelnet_needs_no_scans(train_net, own_streets):
    shutil.rmtree(own_streets / "training/velodyne")
    assert "Car/3d/moderate/AP40" in results(train_net("imvoxelnet_dw", data=own_streets))


@pytest.mark.parametrize("config", ["mvxnet_dw", "imvoxelnet_dw"])
def test_a_camera_detector_says_first_that_an_image_is_missing(
    train_net, own_streets, tmp_path, config
):
    (own_streets / "training/image_2/000009.png").unlink()  # of the test set
    with pytest.raises(SystemExit, match=r"000009.png is missing, .* needs the camera's images"):
        train_net(config, data=own_streets)
    shutil.rmtree(own_streets / "training/image_2")
    with pytest.raises(SystemExit, match="needs the camera's images"):
        train_net(config, data=own_streets)
    assert not (tmp_path / "run").exists()


def test_the_unlabelled_split_gets_result_files(train_net, own_streets):
    shutil.copytree(own_streets / "training", own_streets / "testing")
    shutil.rmtree(own_streets / "testing/label_2")
    (own_streets / "ImageSets/test.txt").write_text("000004")
    run = train_net("pointpillars_dw", "DATASETS.TEST", f"kitti:{own_streets}:test")
    assert results(run) == {} and (run / "inference/000004.txt").exists()


def test_scoring_refuses_missing_or_misshapen_weights(train_net):
    with pytest.raises(SystemExit, match="has no checkpoint"):
        train_net("fcos_dw", "--eval-only")
    train_net("fcos_dw", *NO_TEST)
    for mode in ("--eval-only", "--resume"):
        with pytest.raises(SystemExit, match=r"does not fit.* is \(32, .*not \(64, "):
            train_net("fcos_dw", mode, "MODEL.FPN.OUT_CHANNELS", 64)
        with pytest.raises(SystemExit, match=r"does not fit.*subnet\.\d\.bias is missing"):
            train_net("fcos_dw", mode, "MODEL.FCOS.NUM_CONVS", 3)


def test_faults_give_a_short_message_and_no_traceback(own_streets, tmp_path):
    def message(*arguments):
        ended = command(*arguments, "OUTPUT_DIR", tmp_path / "run", DETECTRON2_DATASETS="nowhere")
        assert ended.returncode == 1 and "Traceback" not in ended.stdout + ended.stderr
        assert len(ended.stderr.splitlines()) < 15
        return ended.stderr

    for config, layout in [
        ("fcos_dw", "instances_{train,val}2017"),
        ("pointpillars_dw", "label_2"),
    ]:
        text = message(f"projects/{config}.yaml")
        assert "nowhere/" in text and layout in text and f"{config}.yaml --demo" in text
    assert "MODEL.DW.BETTA" in message("fcos_dw", "MODEL.DW.BETTA", 2)
    assert not (tmp_path / "run").exists()

    data = ["--demo", "DATASETS.TRAIN", f"kitti:{own_streets}:train", *NO_TEST]
    image = own_streets / "training/image_2/000002.png"
    image.write_bytes(image.read_bytes()[:2000])
    assert "000002.png" in message("fcos_dw", *data, "DATALOADER.NUM_WORKERS", 1)
    (own_streets / "training/label_2/000003.txt").write_text("\nCar 0 0 oops")
    assert "000003.txt, line 2: expected 15 fields" in message("pointpillars_dw", *data)


def test_the_real_fcos_recipe_trains_on_coco(real_data, tmp_path):
    overrides = ["SOLVER.IMS_PER_BATCH", 1, "SOLVER.MAX_ITER", 2, "INPUT.MIN_SIZE_TEST", 128]
    overrides += ["OUTPUT_DIR", tmp_path]
    ended = command("projects/fcos_dw.yaml", *overrides, DETECTRON2_DATASETS=str(real_data))
    assert ended.returncode == 0 and "Traceback" not in ended.stdout + ended.stderr, ended.stderr
    assert len(checkpoint(tmp_path)["classes"]) == 80 and "bbox/AR100" in results(tmp_path)


def test_mask_rcnn_gains_dw_by_one_key(train_net, real_data, progress_seen):
    data = f"coco:{real_data}/coco:val2017"
    settings = ["DATASETS.TRAIN", data, "DATASETS.TEST", data, "MODEL.MASK_ON", True]
    settings += ["MODEL.ROI_MASK_HEAD.CONV_DIM", 8, "MODEL.ROI_HEADS.SCORE_THRESH_TEST", 0]
    run = train_net("faster_rcnn", *settings, "TEST.DETECTIONS_PER_IMAGE", 2, "MODEL.DW.ENABLED", 1)
    assert logged(run)[-1].keys() > {"loss_mask", "segm/AP"}
    assert len(progress_seen) == 2


@pytest.mark.parametrize(
    ("config", "metric", "least"),
    [("pointpillars_dw", "Car/bev/hard/APall", 80), ("fcos_dw", "bbox/Car/AP50", 60)],
)
def test_a_few_frames_are_learnt(train_net, streets, config, metric, least):
    settings = ["SOLVER.MAX_ITER", 250, "DATASETS.TEST", f"kitti:{streets}:train"]
    for key in ("MAX_TURN", "MAX_SCALING", "FLIP_PROBABILITY", "PASTE_COUNT"):
        settings += [f"INPUT.LIDAR.{key}", 0]
    run = train_net(config, *settings)
    assert results(run)[metric] > least
    assert logged(run)[-1]["dw/detected"] > 0.3 and logged(run)[-1]["dw/max_weight"] > 1.01


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("pointpillars_dw", "MODEL.DW.IOU_THRESHOLD.car 0.3", "car names none of the classes"),
        ("pointpillars_dw", "MODEL.PILLARS.SIZE 0.3", "needs a multiple of 4"),
        ("second_dw", "MODEL.VOXELS.SIZE 0.16,0.16,1", "4 voxels high, which is too few"),
        ("second_dw", "MODEL.VOXELS.SIZE 0.16", "must be three numbers"),
        ("second_dw", "MODEL.VOXELS.WIDTHS 16,0", "must be above 0"),
        ("parta2_dw", "MODEL.PARTA2.POOL_SIZE 7", "must be even"),
        ("mvxnet_dw", "INPUT.LIDAR.PASTE_COUNT.Car 5", "image would not show"),
        ("imvoxelnet_dw", "INPUT.LIDAR.OBJECT_MAX_TURN 1", "image would not show"),
        ("votenet_dw", "MODEL.POINTNET.POINTS 100", "must not grow"),
        ("votenet_dw", "DATASETS.TRAIN kitti_train", "this detector needs indoor depth scans"),
        ("second_dw", "DATASETS.TRAIN sunrgbd_train", "this detector needs LiDAR scans"),
        ("fcos_dw", "DATASETS.CLASSES Cars", "training data has no Cars"),
        ("fcos_dw", "MODEL.RESNETS.NORM bn", "valid model: KeyError"),
        ("fcos_dw", "SOLVER.ACCUMULATE 3", "must be a multiple"),
        ("faster_rcnn_dw", "MODEL.MASK_ON True", "has no segmentation"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_training(
    train_net, tmp_path, config, overrides, message
):
    with pytest.raises(SystemExit, match=message):
        train_net(config, *overrides.split())
    assert not (tmp_path / "run").exists()
