"""Vela is missing, changed, or has nowhere to write."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

import engine
from engine.errors import BackendError

ROOT = Path(__file__).resolve().parents[2]
CHIP = "ethos-u55-128"
WITHOUT_VELA = """
import importlib.metadata, sys
sys.modules["ethosu"] = None
installed = importlib.metadata.version
importlib.metadata.version = lambda name: installed("absent" if name == "ethos-u-vela" else name)
"""
FULL_DISK = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""


def glassrun(setting, *arguments):
    program = f"{setting}\nfrom engine.cli import main\nmain()"
    command = [sys.executable, "-c", program, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_without_vela_only_an_ethos_u_is_missing(keypoints_file):
    assert glassrun(WITHOUT_VELA, "plan", keypoints_file, "--backends", "numpy,npu").returncode == 0
    assert re.search(r"ethos-u +no +An Ethos-U needs", glassrun(WITHOUT_VELA, "devices").stdout)
    for options in ([], ["--memory-mode", "Sram_Only"]):
        done = glassrun(WITHOUT_VELA, "plan", keypoints_file, "--backends", CHIP, *options)
        assert done.returncode == 1
        assert "needs Arm's compiler, Vela, which is not installed" in done.stderr


def test_a_full_disk_is_one_message(keypoints_file, empty_home):
    done = glassrun(FULL_DISK, "plan", keypoints_file, "--backends", CHIP)
    assert done.returncode == 1
    assert "its files cannot be written" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("main", "cause"),
    [
        ("return 0", "no longer writes its tables"),
        ("stats_writer.write_regor_db(object(), 'name')", "no attribute 'tables'"),
        ("raise OSError(28, 'No space left on device')", "No space left on device"),
    ],
)
def test_a_patch_or_a_write_that_fails_is_not_blamed_on_the_model(
    keypoints, empty_home, monkeypatch, tmp_path, main, cause
):
    package = tmp_path / "ethosu" / "vela"
    package.mkdir(parents=True)
    for path in (package.parent / "__init__.py", package / "__init__.py", package / "stats_writer.py"):
        path.touch()
    (package / "vela.py").write_text(f"from . import stats_writer\ndef main(arguments): {main}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(BackendError, match=f"gave no answer: .*{cause}"):
        engine.compile(keypoints, CHIP)


def test_without_vela_the_app_opens_and_says_so(empty_home):
    program = f"""{WITHOUT_VELA}
from streamlit.testing.v1 import AppTest
app = AppTest.from_file({str(ROOT / "app.py")!r}, default_timeout=120).run()
print(len(app.exception), *(element.proto.body for element in app.get("html")))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert re.match(r"0 .*ethos-u is off\. An Ethos-U needs", printed, re.S)
