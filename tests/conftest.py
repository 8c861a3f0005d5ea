import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def missing(what):
    """Skip on a developer's machine; in CI, where everything is installed, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's measurements, but let them use the OpenCL driver that was installed."""
    from engine.backends.opencl.disk import driver_folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLASSRUN_DRIVERS", str(driver_folder().parent))
        patch.setenv("GLASSRUN_HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSRUN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party models and problems are not beside this checkout")
    return SHARED_DATA


@pytest.fixture(scope="session")
def opencl(private_home):
    from engine.backends.opencl import open_backend
    from engine.errors import BackendError

    try:
        return open_backend()
    except BackendError as error:
        missing(str(error))
