import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration, KittiObjects

CAR = "Car 0.25 1 -1.5 600 170 700 230 1.5 1.6 4.0 2.0 1.7 20.0 -1.4\n"
TEXT = CAR + "DontCare -1 -1 -10 500 160 590 190 -1 -1 -1 -1000 -1000 -1000 -10\n"
IMAGE_SIZE = (375, 1242)
CALIBRATION = Calibration(
    np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]]),
    np.array([[700.0, 0, 600, 0], [0, 700, 180, 0], [0, 0, 1, 0]]),
)


def from_boxes(boxes, calibration=CALIBRATION, scores=None):
    names = ["Car"] * len(boxes)
    return KittiObjects.from_lidar_boxes(np.array(boxes), names, calibration, IMAGE_SIZE, scores)


def real_frame(real_data, name):
    folder = real_data / "kitti/training"
    return KittiObjects.read(folder / "label_2" / name), Calibration.read(folder / "calib" / name)


def test_real_pedestrian(real_data):
    objects, calibration = real_frame(real_data, "000000.txt")
    expected = [8.7314, -1.8559, -1.5997 + 1.89 / 2, 1.20, 0.48, 1.89, -1.5808]
    assert objects.names.tolist() == ["Pedestrian"]
    assert_allclose(objects.lidar_boxes(calibration), [expected], atol=1e-4)


def test_real_cars_project_onto_their_labelled_2d_boxes(real_data):
    pixels, angles = [], []
    for path in (real_data / "kitti/training/label_2").glob("*.txt"):
        objects, calibration = real_frame(real_data, path.name)
        cars = objects[(objects.names == "Car") & (objects.truncation == 0)]
        derived = from_boxes(cars.lidar_boxes(calibration), calibration)
        assert_allclose(derived.locations, cars.locations, atol=1e-9)
        pixels += abs(derived.boxes_2d - cars.boxes_2d).max(1).tolist()
        angles += abs(np.exp(1j * derived.alpha) - np.exp(1j * cars.alpha)).tolist()
    assert len(pixels) > 100
    assert np.median(pixels) < 2 and max(angles) < 0.05


def test_fields(save):
    car = KittiObjects.read(save(CAR.replace("\n", " 0.9")), scored=True)
    expected = {
        "names": ["Car"],
        "truncation": [0.25],
        "occlusion": [1],
        "alpha": [-1.5],
        "boxes_2d": [[600, 170, 700, 230]],
        "sizes": [[1.5, 1.6, 4]],
        "locations": [[2, 1.7, 20]],
        "rotation_y": [-1.4],
        "scores": [0.9],
    }
    assert {name: getattr(car, name).tolist() for name in expected} == expected
    assert_allclose(car.lidar_boxes(CALIBRATION), [[20, -2, -0.95, 4, 1.6, 1.5, 1.4 - np.pi / 2]])


def test_labels_survive_writing(save, tmp_path):
    objects = KittiObjects.read(save(TEXT))
    objects.write(tmp_path / "copy.txt")
    assert_equal(vars(KittiObjects.read(tmp_path / "copy.txt")), vars(objects))


@pytest.mark.parametrize("count", [0, 50])
def test_detections_survive_writing(tmp_path, count):
    random = np.random.default_rng(0)
    boxes = random.uniform([-9, -30, -2, 1, 1, 1, -3.1], [60, 30, 0, 5, 2, 2, 3.1], (count, 7))
    scores = 10 ** random.uniform(-9, 0, count)
    from_boxes(boxes, scores=scores).write(tmp_path / "results.txt")
    results = KittiObjects.read(tmp_path / "results.txt", scored=True)
    assert_allclose(results.lidar_boxes(CALIBRATION), boxes, atol=1e-4)
    assert_allclose(results.scores, scores, rtol=1e-7)


def test_2d_boxes_are_cut_to_what_the_camera_sees():
    ahead, behind = [11, 0, 0, 2, 2, 2, 0], [-11, 0, 0, 2, 2, 2, 0]
    alongside = [0, -2, 0, 10, 2, 1, 0]  # its rear half is behind the camera
    expected = [[530, 110, 670, 250], [0, 0, 0, 0], [740, 0, 1241, 374]]
    assert_allclose(from_boxes([ahead, behind, alongside]).boxes_2d, expected)


def test_dialects_read_alike(save, dialect):
    assert_equal(vars(KittiObjects.read(save(dialect(TEXT)))), vars(KittiObjects.read(save(TEXT))))


@pytest.mark.parametrize(
    ("line", "scored", "cause"),
    [
        (CAR[:-6], False, "expected 15 fields .* found 14"),
        (CAR, True, "expected 16 fields .* found 15"),
        (CAR.replace(" ", ","), False, "expected 15 fields .* found 1"),
        (CAR.replace("4.0", "4,0"), False, "finite number, found '4,0'"),
        (CAR.replace("\n", " inf"), True, "finite number, found 'inf'"),
        (CAR.replace("700 230", "100 60"), False, "left, top, right, bottom"),
    ],
)
def test_errors_name_file_line_and_cause(save, line, scored, cause):
    path = save(CAR.replace("\n", " 0.9\r\n\r\n") + line)
    with pytest.raises(UserError, match=cause) as error:
        KittiObjects.read(path, scored=scored)
    assert str(error.value).startswith(f"{path}, line 3: ")
