import os
from pathlib import Path

import pytest
from hypothesis import settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_SHARED_DATA = "the third-party models and problems are not beside this checkout"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def missing(what):
    """For a browser, a device or an oracle. It skips on a developer's machine, and so fails in CI."""
    pytest.skip(what)


def failing_if_skipped_in_ci(report):
    """CI installs everything but the third-party models, so any other skip there means that a check was lost."""
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        _, _, reason = report.longrepr
        if NO_SHARED_DATA not in reason:
            report.outcome, report.longrepr = "failed", f"This may not be skipped in CI. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return failing_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return failing_if_skipped_in_ci((yield))


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keep the tests away from the user's measurements, but let them use the OpenCL driver that was installed."""
    from engine.backends.opencl.disk import driver_folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLASSRUN_DRIVERS", str(driver_folder().parent))
        patch.setenv("GLASSRUN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("GLASSRUN_AUTO_MEASURE", "0")
        yield


@pytest.fixture
def empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GLASSRUN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED_DATA


@pytest.fixture(scope="session")
def opencl(private_home):
    from engine.backends.opencl import open_backend
    from engine.errors import BackendError

    try:
        return open_backend()
    except BackendError as error:
        missing(str(error))
