import numpy as np
import pytest
from PIL import Image, ImageColor

from dw2d3d.structures import Calibration
from dw2d3d.viz import draw_bev, draw_boxes_2d, draw_boxes_3d
from dw2d3d.viz.outlines import class_colour

# A point (x, y, z) lands on pixel (200 − 100 y / x, 100 − 100 z / x).
CALIBRATION = Calibration(
    np.array([[0.0, -1, 0, 0], [0, 0, -1, 0], [1, 0, 0, 0]]),
    np.array([[100.0, 0, 200, 0], [0, 100, 100, 0], [0, 0, 1, 0]]),
)
# A point (x, y) lands on pixel (200 − 10 y, 300 − 10 x).
VIEW = {"x_range": (0, 30), "y_range": (-20, 20), "width": 400}
SCORE, NO_BOXES, NO_POINTS = np.array([0.9]), np.zeros((0, 7)), np.zeros((0, 4))


@pytest.fixture
def black():
    return Image.new("RGB", (400, 200))


def painted(image, colour):
    """(H, W) which pixels are the colour, at half its brightness or more."""
    pixels, colour = np.array(image, float), np.array(ImageColor.getrgb(colour))
    share = pixels @ colour / (colour @ colour)
    return (share > 0.5) & (np.abs(pixels - share[..., None] * colour).max(-1) < 20)


def near(mask, u, v):
    return mask[v - 1 : v + 2, u - 1 : u + 2].any()


def test_detections_are_solid_in_their_colour_and_the_truth_is_dashed_white(black):
    boxes, truth = (
        np.array([[20, 50, 120, 150], [150, 50, 250, 150]]),
        np.array([[280, 50, 380, 150]]),
    )
    image = draw_boxes_2d(black, boxes, ["Car", "sofa"], np.array([0.9, 0.5]), truth)
    car, sofa = painted(image, class_colour("Car")), painted(image, class_colour("sofa"))
    assert car[149:152, 20:120].any(0).all() and car[50:150, 119:122].any(1).all()
    assert sofa[149:152, 150:250].any(0).all() and not car[:, 125:].any()
    assert 0.3 < painted(image, "white")[149:152, 280:380].any(0).mean() < 0.8
    assert not np.array(image)[55:145, 25:115].any()
    assert not np.array(black).any()


def test_of_two_tags_in_one_place_the_higher_score_shows(black):
    boxes = np.array([[20, 50, 120, 150]] * 2)
    image = draw_boxes_2d(black, boxes, ["Car", "Cyclist"], np.array([0.2, 0.9]))
    assert painted(image, class_colour("Cyclist"))[:48].sum() > 200
    assert not painted(image, class_colour("Car"))[:48].any()


@pytest.mark.parametrize("yaw, crossed, bare", [(0, 150, 100), (np.pi, 100, 150)])
def test_a_3d_box_lands_on_its_corners_with_a_cross_on_its_front(black, yaw, crossed, bare):
    image = draw_boxes_3d(black, CALIBRATION, np.array([[7.5, 5, 0, 5, 2, 4, yaw]]), ["Car"], SCORE)
    car = painted(image, class_colour("Car"))
    assert all(near(car, u, v) for u, v in [(80, 140), (120, 140), (140, 120), (160, 80)])
    assert near(car, crossed, 100) and not near(car, bare, 100)


def test_what_is_behind_the_camera_or_not_finite_is_left_out(black):
    boxes = np.array([[-9, 0, 0, 4, 2, 2, 0], [9, 0, 0, np.nan, 2, 2, 0]])
    image = draw_boxes_3d(black, CALIBRATION, boxes, ["Car"] * 2, np.ones(2), boxes)
    assert not np.array(image).any()


def test_a_box_that_passes_the_camera_runs_off_the_image(black):
    image = draw_boxes_3d(black, CALIBRATION, np.array([[1.0, 3, 0, 8, 2, 1, 0]]), ["Car"], SCORE)
    car = painted(image, class_colour("Car"))
    assert near(car, 160, 100) and near(car, 2, 149) and not car[:, 200:].any()


def test_from_above_forward_is_up_and_left_is_left():
    points = np.array([[25.05, 12.05, 0, 0], [99, 0, 0, 0], [5, -99, 0, 0], [np.nan] * 4])
    empty = draw_bev(NO_POINTS, NO_BOXES, [], np.zeros(0), **VIEW)
    image = draw_bev(points, NO_BOXES, [], np.zeros(0), **VIEW)
    assert image.size == (400, 300)
    assert np.argwhere((np.array(image) != np.array(empty)).any(-1)).tolist() == [[49, 79]]


def test_from_above_a_line_marks_the_heading():
    box = np.array([[15, -5, 0, 8, 4, 2, np.pi / 2]])
    image = draw_bev(NO_POINTS, box, ["Car"], SCORE, box * (1, -2, 1, 1, 1, 1, 1), **VIEW)
    car = painted(image, class_colour("Car"))
    assert near(car, 210, 170) and near(car, 290, 170)
    assert near(car, 230, 150) and not near(car, 270, 150)
    assert painted(image, "white")[169:172, 60:140].any()


def test_bad_arguments_are_refused(black):
    with pytest.raises(ValueError, match="2 boxes, 1 names"):
        draw_boxes_2d(black, np.ones((2, 4)), ["Car"], SCORE)
    with pytest.raises(ValueError, match="must rise"):
        draw_bev(NO_POINTS, NO_BOXES, [], np.zeros(0), x_range=(9, 0), y_range=(0, 9))
