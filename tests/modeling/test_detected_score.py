import json
import math

import pytest
import torch

from benchmarks.harness import DETECTORS
from dw2d3d import Predictor
from dw2d3d.config import load_config
from dw2d3d.core import DetectedScore
from dw2d3d.errors import UserError
from dw2d3d.modeling.build import build_detector
from dw2d3d.modeling.detections import Detections
from dw2d3d.modeling.voting import vote
from dw2d3d.ops import paired_iou_2d, paired_iou_bev

KEY = "MODEL.DETECTED_SCORE"


def slow_vote(box, label, candidates, iou):
    total, weights = torch.zeros_like(box), 0
    for other, score, other_label in zip(*candidates):
        if other_label == label and iou(box, other) > 0.5:
            other = other.clone()
            while len(box) == 7 and abs(other[6] - box[6]) > math.pi / 2:
                other[6] -= math.copysign(math.pi, other[6] - box[6])
            total, weights = total + score**2 * other, weights + score**2
    return total / weights


@pytest.mark.parametrize("is_3d", [False, True], ids=["2d", "3d"])
def test_voting_is_a_weighted_mean_of_the_candidates_that_agree(is_3d):
    torch.manual_seed(0)
    box = torch.tensor([0, 0, 0, 4, 2, 1.5, 3.1] if is_3d else [0, 0, 4.0, 2])
    boxes = box + 0.25 * torch.randn(40, len(box))
    if is_3d:
        boxes[::3, 6] -= math.pi  # these face the other way
        boxes[1::3, 6] -= 2 * math.pi
    candidates = Detections(boxes, torch.rand(40), torch.randint(2, (40,)))
    kept = candidates.at(torch.arange(5))
    voted = vote(DetectedScore(vote_iou=0.5), kept, candidates)
    iou = paired_iou_bev if is_3d else paired_iou_2d
    expected = [slow_vote(own, label, candidates, iou) for own, _, label in zip(*kept)]
    torch.testing.assert_close(voted.boxes, torch.stack(expected))
    assert voted.scores is kept.scores and not torch.equal(voted.boxes, kept.boxes)
    none = candidates.at(torch.arange(0))
    assert vote(DetectedScore(vote_iou=0.5), none, none).boxes.shape == (0, len(box))


@pytest.mark.parametrize("name", DETECTORS)
def test_each_detector_learns_it_rescores_by_it_and_votes(train_net, streets, rooms, name):
    run = train_net(name, f"{KEY}.ENABLED", True, "DATASETS.TEST", "")
    (logged,) = map(json.loads, (run / "metrics.json").read_text().splitlines())
    assert ("loss_score" in logged) == (name != "parta2")  # whose RoI score serves
    folder = streets / "training" / ("image_2" if DETECTORS[name] == "coco" else "velodyne")
    frame = min((rooms / "depth" if DETECTORS[name] == "sunrgbd" else folder).iterdir())
    plain, rescored, voted = (
        Predictor(run, {f"{KEY}.POWER_TEST": power, f"{KEY}.VOTE_IOU_TEST": iou}, score=0)(frame)
        for power, iou in ((0, 1), (0.5, 1), (0.5, 0))
    )
    assert plain.scores[0] != rescored.scores[0]
    assert voted.scores[0] == rescored.scores[0]
    assert voted.boxes.tolist() != rescored.boxes.tolist()


def test_a_model_that_cannot_apply_it_is_refused():
    keys = [f"{KEY}.ENABLED", "True", "MODEL.ROI_HEADS.NAME", "CascadeROIHeads"]
    cfg = load_config(
        "faster_rcnn", [*keys, "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG", "1"], demo=True
    )
    with pytest.raises(UserError, match="no head of this GeneralizedRCNN learns that score"):
        build_detector(cfg)
