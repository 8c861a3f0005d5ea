"""Glassrun installed away from the checkout. Its dependencies come from the running environment, to save minutes."""

import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from playwright.sync_api import expect

from tests.browser.app import ROOT, App, free_port, serving


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is now, committed."""
    folder = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "node_modules", "tests")
    shutil.copytree(ROOT, folder, ignore=ignored, dirs_exist_ok=True)
    for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "all"]):
        call("git", *arguments, cwd=folder)
    return folder


def install(package, environment):
    """Gives the installed files of the package."""
    venv.create(environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [environment / "bin" / "python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    call(*pip, "--no-compile", package, cwd=environment)
    return {path.relative_to(site): path.read_bytes() for path in (site / "engine").rglob("*") if path.is_file()}


def test_a_wheel_and_a_git_url_install_the_same_files_and_run_and_app_work(repository, tmp_path, browser, monkeypatch):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, repository)
    environment = tmp_path / "wheel"
    from_wheel = install(next(tmp_path.glob("*.whl")), environment)
    assert install(f"git+{repository.as_uri()}", tmp_path / "git") == from_wheel

    glassrun, port = environment / "bin" / "glassrun", free_port()
    (tmp_path / "tiny.txt").write_text("input x: float32[4]\nanswer = Tanh(x)\noutput answer\n")
    assert "answer" in call(glassrun, "run", "tiny.txt", "--backends", "numpy,gpu", cwd=tmp_path)

    monkeypatch.setenv("STREAMLIT_SERVER_HEADLESS", "true")
    with serving([glassrun, "app", "tiny.txt", "--port", str(port)], port, tmp_path, cwd=tmp_path) as address:
        app = App(browser, address).open("Graph")
        expect(app.node("@0")).to_contain_text("Tanh")
        # The path box shows only on loopback, so the settings came along with the package.
        expect(app.page.get_by_placeholder("or its path")).to_be_visible()
        app.page.close()
    assert app.problems == []
