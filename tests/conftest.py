import os
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which may not be committed."""
    folder = os.environ.get("DW2D3D_TEST_DATA")
    if not folder:
        pytest.skip("DW2D3D_TEST_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep the tests out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DW2D3D_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def streets(tmp_path_factory):
    """A few generated frames in KITTI's layout. Do not change them: see `own_streets`."""
    from dw2d3d.data.synth import write_streets  # the PyTorch3D environment has no Numba

    folder = tmp_path_factory.mktemp("data") / "streets"
    write_streets(folder, train=7, val=3, reach=32, image_width=640, azimuth_step=0.8)
    return folder


@pytest.fixture(scope="session")
def rooms(tmp_path_factory):
    """A few generated frames in SUN RGB-D's layout."""
    from dw2d3d.data.synth import write_rooms

    folder = tmp_path_factory.mktemp("data") / "rooms"
    write_rooms(folder, train=6, val=2, image_width=128)
    return folder


@pytest.fixture
def own_streets(streets, tmp_path):
    return Path(shutil.copytree(streets, tmp_path / "streets"))


@pytest.fixture
def train_net(streets, rooms, tmp_path):
    """Runs a few steps of a config's demo variant as the command does, and returns OUTPUT_DIR."""
    from dw2d3d.cli import main

    def run(config, *arguments, output="run", data=None):
        name = (
            f"sunrgbd:{data or rooms}" if "votenet" in str(config) else f"kitti:{data or streets}"
        )
        quick = ["DATASETS.TRAIN", f"{name}:train", "DATASETS.TEST", f"{name}:val"]
        quick += ["SOLVER.MAX_ITER", 2, "SOLVER.IMS_PER_BATCH", 2, "MODEL.DEVICE", "cpu"]
        quick += ["OUTPUT_DIR", tmp_path / output]
        main(["train", "--config-file", str(config), "--demo", *map(str, [*quick, *arguments])])
        return tmp_path / output

    return run
