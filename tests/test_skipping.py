import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = """
import pytest
from tests.conftest import NO_SHARED_DATA

@pytest.fixture
def device(): pytest.skip("no device")

def test_fixture(device): pass
def test_oracle(): pytest.importorskip("no_such_oracle")
def test_shared_data(): pytest.skip(NO_SHARED_DATA)
"""


@pytest.mark.parametrize(
    ("ci", "status", "counts"), [("", 0, "4 skipped"), ("true", 1, "1 failed, 1 skipped, 2 errors")]
)
def test_in_ci_only_the_lack_of_third_party_models_may_skip(ci, status, counts, tmp_path):
    (tmp_path / "test_each.py").write_text(TESTS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('no_such_oracle')")
    variables = {"CI": ci, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", "--continue-on-collection-errors"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
    assert f"= {counts} in " in done.stdout
    assert done.returncode == status
