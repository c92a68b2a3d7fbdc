from dataclasses import replace

import numpy as np
import pytest

from dw2d3d.evaluation.kitti import evaluate_kitti, format_kitti
from dw2d3d.structures import KittiObjects

METRICS = ("2d", "bev", "3d", "aos")


def row_of(count, name="Car", height=50.0, scores=None, **fields):
    """Easy objects side by side, which overlap in no metric."""
    step = np.arange(count, dtype=float)[:, None]
    objects = KittiObjects(
        names=np.full(count, name),
        truncation=np.zeros(count),
        occlusion=np.zeros(count),
        alpha=np.zeros(count),
        boxes_2d=step * (200, 0, 200, 0) + (0, 0, 100, height),
        sizes=np.tile((1.5, 1.6, 4.0), (count, 1)),
        locations=step * (10, 0, 0) + (0, 1.5, 20),
        rotation_y=np.zeros(count),
        scores=None if scores is None else np.array(scores, dtype=float),
    )
    return replace(objects, **{key: np.array(value) for key, value in fields.items()})


@pytest.mark.parametrize(
    ("count", "ap11", "ap40"),
    [(1, 9.09, 0), (10, 27.27, 22.5), (40, 90.91, 97.5), (41, 100, 100), (97, 100, 100)],
)
@pytest.mark.parametrize("tied", [False, True])
def test_perfect_detections_of_a_small_set(count, ap11, ap40, tied):
    scores = None if tied else np.linspace(-5, 30, count)
    figures = evaluate_kitti([row_of(count)], [row_of(count, scores=scores)])
    assert figures["Car/moderate/objects"] == count
    for metric in METRICS:
        found = [figures[f"Car/{metric}/moderate/{kind}"] for kind in ("AP11", "AP40", "APall")]
        assert found == pytest.approx([ap11, ap40, 100], abs=0.005)
    assert ("under 41 objects" in format_kitti(figures)) == (count < 41)


def test_all_point_ap_is_the_area_under_the_envelope():
    # True, false, true, true, of four objects: the envelope is 1, 3/4, 3/4, 0.
    results = row_of(5, scores=[4, 2, 1, 0, 3])[[0, 1, 2, 4]]
    figures = evaluate_kitti([row_of(4)], [results])
    assert figures["Car/3d/easy/APall"] == pytest.approx(62.5)


def test_only_classes_with_valid_objects_have_ap_and_join_the_mean():
    labels = [row_of(2), row_of(2, "Cyclist", height=30)]
    figures = evaluate_kitti(labels, [row_of(2), row_of(0)])
    assert [key for key in figures if key.startswith(("Pedestrian", "Cyclist/3d/easy"))] == [
        f"Pedestrian/{level}/objects" for level in ("easy", "moderate", "hard")
    ]
    assert figures["Cyclist/easy/objects"] == 0
    assert figures["mean/3d/easy/APall"] == 100
    assert figures["mean/3d/moderate/APall"] == 50
    lines = [line.split() for line in format_kitti(figures).splitlines()]
    assert ["Cyclist", "0.5", "0", "2", "2"] in lines
    assert ["Cyclist", "3D", *["-", "0.00", "0.00"] * 3] in lines


def test_no_detections_score_zero_in_every_metric():
    figures = evaluate_kitti([row_of(3)], [row_of(0, scores=[])])
    assert [figures[f"mean/{metric}/hard/AP11"] for metric in METRICS] == [0, 0, 0, 0]


def test_no_objects_give_counts_alone():
    figures = evaluate_kitti([row_of(0)], [row_of(1)], ["Car"])
    assert figures == {"Car/easy/objects": 0, "Car/moderate/objects": 0, "Car/hard/objects": 0}
    assert "no valid object" in format_kitti(figures)


@pytest.mark.parametrize(
    ("name", "width", "expected"),
    [("Car", 71, 100), ("Car", 70, 0), ("Forklift", 51, 100), ("Forklift", 50, 0)],
)
def test_iou_must_exceed_the_threshold(name, width, expected):
    results = row_of(1, name.upper(), boxes_2d=[[0, 0, width, 50]])
    assert evaluate_kitti([row_of(1, name)], [results], [name])[f"{name}/2d/easy/APall"] == expected


@pytest.mark.parametrize("side", [0, 1], ids=["labels", "results"])
@pytest.mark.parametrize(
    ("fields", "kept", "note"),
    [
        ({"alpha": [-10]}, {"2d", "bev", "3d"}, "AOS is left out"),
        ({"sizes": [[-1, -1, -1]]}, {"2d", "aos"}, "BEV and 3D are left out"),
        ({"sizes": [[0, 0, 0]]}, {"2d", "aos"}, "BEV and 3D are left out"),
        ({"locations": [[-1000] * 3]}, {"2d", "aos"}, "BEV and 3D are left out"),
    ],
)
def test_metrics_of_placeholder_fields_are_left_out(side, fields, kept, note):
    inputs = [[row_of(1)], [row_of(1)]]
    inputs[side] = [row_of(1, **fields)]
    figures = evaluate_kitti(*inputs)
    assert {key.split("/")[1] for key in figures if "/AP" in key} == kept
    assert figures["Car/2d/easy/APall"] == 100
    assert note in format_kitti(figures)


@pytest.mark.parametrize(("labels", "results"), [(2, 1), (0, 0)])
def test_frames_must_pair_up(labels, results):
    with pytest.raises(ValueError, match="same frames"):
        evaluate_kitti([row_of(1)] * labels, [row_of(1)] * results)
