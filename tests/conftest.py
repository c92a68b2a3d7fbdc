import os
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
