import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from dw2d3d.errors import UserError
from dw2d3d.structures import Calibration

P2 = "P2: 700 0 600 70 0 700 180 0 0 0 1 0\n"
R0 = "R0_rect: 0.8 0 0.6 0 1 0 -0.6 0 0.8\n"
TR = "Tr_velo_to_cam: 0 -1 0 1 0 0 -1 2 1 0 0 -2\n"
TEXT = P2 + "P3: 1 0 0 0 0 1 0 0 0 0 1 0\n" + R0 + TR


def test_real_frame(real_data):
    calibration = Calibration.read(real_data / "kitti/training/calib/000000.txt")
    lidar_to_camera = [
        (-0.001596099, -0.9999163, -0.01284044, -0.02236671),
        (-0.005270645, 0.0128487, -0.9999036, -0.05967891),
        (0.9999848, -0.001528267, -0.005290712, -0.332549),
    ]
    projection = [
        (707.0493, 0, 604.0814, 45.75831),
        (0, 707.0493, 180.5066, -0.3454157),
        (0, 0, 1, 0.004981016),
    ]
    assert_allclose(calibration.lidar_to_camera, lidar_to_camera, atol=1e-7)
    assert_allclose(calibration.projection, projection)
    u, v, depth = calibration.project(calibration.to_lidar(np.array([1.84, 1.47 - 1.89 / 2, 8.41])))
    assert_allclose([u / depth, v / depth], [763.763, 224.471], atol=1e-3)


def test_worked_point(save):
    calibration = Calibration.read(save(TEXT))
    lidar, camera = np.array([12.0, 1, 1]), np.array([6.0, 1, 8])
    assert_allclose(calibration.to_camera(lidar), camera)
    assert_allclose(calibration.to_lidar(camera), lidar)
    assert_allclose(calibration.project(lidar), [9070, 2140, 8])


def test_in_view(save):
    calibration = Calibration.read(save(TEXT))
    inside = [(0, 0, 10), (8, 2, 10)]
    outside = [(0, 0, -10), (0, 0, 0), (-9, 0, 10), (9, 0, 10), (0, -3, 10), (0, 3, 10)]
    points = calibration.to_lidar(np.array([*inside, *outside, (np.nan, 0, 10)]))
    assert calibration.in_view(points, (370, 1200)).tolist() == [True] * 2 + [False] * 7


def test_write_and_read_back(tmp_path):
    calibration = Calibration(*np.random.default_rng(0).normal(size=(2, 3, 4)))
    path = tmp_path / "calib.txt"
    calibration.write(path)
    keys = [line.split(":")[0] for line in path.read_text().splitlines()]
    assert keys == ["P0", "P1", "P2", "P3", "R0_rect", "Tr_velo_to_cam", "Tr_imu_to_velo"]
    for name, matrix in vars(Calibration.read(path)).items():
        assert_allclose(matrix, getattr(calibration, name), rtol=1e-11)


def test_dialects_read_alike(save, dialect):
    assert_equal(vars(Calibration.read(save(dialect(TEXT)))), vars(Calibration.read(save(TEXT))))


def test_order_colons_and_other_lines_do_not_matter(save):
    text = (
        "calib_time: 09-Jan-2012 13:57:47\n:\n" + TR.replace(":", "") + R0 + P2.replace(": ", ":")
    )
    assert_equal(vars(Calibration.read(save(text))), vars(Calibration.read(save(TEXT))))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ": no line for P2, R0_rect, Tr_velo_to_cam"),
        (P2 + TR, ": no line for R0_rect"),
        (TEXT + "\n" + P2.replace("70 ", "7 "), ", line 6: P2 is given twice, with other numbers"),
        (TEXT[:-4], ", line 4: Tr_velo_to_cam needs 12 numbers, not 11"),
        (TEXT.replace("0.8", "0,8"), ", line 3: expected a finite number, found '0,8'"),
        (TEXT.replace("180", "nan"), ", line 1: expected a finite number, found 'nan'"),
        (P2 + TR + "R0_rect:" + " 0" * 9, ", line 3: R0_rect cannot be inverted"),
        (P2 + TR + "R0_rect: .1 .2 .3 .4 .5 .6 .7 .8 .9", ", line 3: R0_rect cannot be inverted"),
    ],
)
def test_errors_name_file_line_and_cause(save, text, message):
    path = save(text)
    with pytest.raises(UserError) as error:
        Calibration.read(path)
    assert str(error.value) == f"{path}{message}"
