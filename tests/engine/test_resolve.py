"""What `resolve` makes of a config, its data and its checkpoint."""

import pytest

from dw2d3d.checkpoint.weights import FORMAT_KEY
from dw2d3d.config import load_config
from dw2d3d.config.loading import SHIPPED
from dw2d3d.config.values import Source
from dw2d3d.engine.resolve import Purpose, resolve


@pytest.fixture
def config(streets, tmp_path):
    """Loads a user's own file, which is based on a recipe, with overrides."""
    file = tmp_path / "mine.yaml"
    file.write_text(f"_BASE_: {SHIPPED}/projects/fcos_dw.yaml\nSOLVER: {{BASE_LR: 0.5}}")
    data = ["DATASETS.TRAIN", f"kitti:{streets}:train", "DATASETS.TEST", f"kitti:{streets}:val"]
    return lambda *overrides, file=file: load_config(file, [*data, *overrides])


def test_the_result_is_a_frozen_copy(config):
    given = config()
    before = given.dump()
    cfg, checkpoint, training, testing = resolve(given, Purpose.TRAIN)
    assert cfg.DATASETS.CLASSES == ("Car", "Pedestrian", "Cyclist") and cfg.SEED >= 0
    assert [len(each.frames) for each in (*training.values(), *testing.values())] == [7, 3]
    assert not checkpoint and given.dump() == before and not given.is_frozen()
    with pytest.raises(AttributeError, match="immutable"):
        cfg.SOLVER.BASE_LR = 1.0


def test_each_value_has_its_source(config):
    given = config("MODEL.DW.BETA", "1")  # the default, but the user chose it
    resolved = resolve(given, Purpose.TRAIN)
    for key, source, is_users in [
        ("VIS_PERIOD", Source.DEFAULT, False),
        ("MODEL.DW.ENABLED", Source.RECIPE, False),
        ("SOLVER.BASE_LR", Source.FILE, True),
        ("MODEL.DW.BETA", Source.OVERRIDE, True),
        ("DATASETS.CLASSES", Source.DATA, False),
    ]:
        assert (resolved.source_of(key), resolved.set_by_user(key)) == (source, is_users), key


def test_a_checkpoint_gives_its_classes_and_seed(config):
    trained = resolve(config("DATASETS.CLASSES", "Cyclist,Car", "SEED", "7"), Purpose.TRAIN).cfg
    checkpoint = {FORMAT_KEY: 1, "config": trained.dump(), "classes": ["Cyclist", "Car"]}
    resumed = resolve(config("SEED", "-1"), Purpose.RESUME, lambda: checkpoint)
    assert (resumed.cfg.DATASETS.CLASSES, resumed.cfg.SEED) == (("Cyclist", "Car"), 7)
    assert resumed.source_of("DATASETS.CLASSES") is resumed.source_of("SEED") is Source.SAVED
    assert not resolve(config(), Purpose.TEST, lambda: checkpoint).training


def test_a_stored_config_remembers_what_the_user_set(config, tmp_path):
    key, stored = "TEST.DETECTIONS_PER_IMAGE", tmp_path / "config.yaml"
    stored.write_text(resolve(config(key, "100"), Purpose.TRAIN).cfg.dump())
    again = resolve(config(file=stored), Purpose.TRAIN)
    assert again.source_of(key) is Source.SAVED and again.set_by_user(key)
    assert not again.set_by_user("MODEL.POINT_RANGE")
