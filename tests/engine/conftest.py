import pytest


@pytest.fixture
def quick_words(streets, rooms, tmp_path):
    """The arguments for six steps of a config's demo variant."""

    def words(config, *arguments, output="run", data=None):
        name = f"sunrgbd:{data or rooms}" if "votenet" in config else f"kitti:{data or streets}"
        quick = ["DATASETS.TRAIN", f"{name}:train", "DATASETS.TEST", f"{name}:val", "SEED", 0]
        quick += ["SOLVER.MAX_ITER", 6, "SOLVER.IMS_PER_BATCH", 2, "MODEL.DEVICE", "cpu"]
        quick += ["OUTPUT_DIR", tmp_path / output]
        return ["--config-file", config, "--demo", *map(str, [*quick, *arguments])]

    return words


@pytest.fixture
def start(quick_words, tmp_path):
    """Starts those as a `Command`."""
    from tests.engine.commands import Command

    started = []

    def run(*arguments, prepare=None, variables=(), **places):
        log = tmp_path / f"command_{len(started)}.txt"
        started.append(Command(quick_words(*arguments, **places), log, prepare, variables))
        return started[-1]

    yield run
    for command in started:
        command.kill()
