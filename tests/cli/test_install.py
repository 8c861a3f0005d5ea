"""Glassrun installed away from the checkout. Its dependencies come from the running environment, to save minutes."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, encoding="utf-8", check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it is now, committed."""
    folder = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".git", ".venv", ".*_cache", "__pycache__", "tests")
    shutil.copytree(CHECKOUT, folder, ignore=ignored, dirs_exist_ok=True)
    for arguments in (["init"], ["add", "."], ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "all"]):
        call("git", *arguments, cwd=folder)
    return folder


def as_wheel(repository, folder):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


def as_git_url(repository, folder):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("package", [as_wheel, as_git_url])
def test_run_and_app_work_once_installed(package, repository, tmp_path, browser):
    environment = tmp_path / "environment"
    venv.create(environment)
    (site,) = environment.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = [environment / "bin" / "python", "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--no-index"]
    call(*pip, package(repository, tmp_path), cwd=tmp_path)

    glassrun = environment / "bin" / "glassrun"
    away = {"cwd": tmp_path, "env": {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}}
    (tmp_path / "tiny.txt").write_text("input x: float32[4]\nanswer = Tanh(x)\noutput answer\n")
    assert "answer" in call(glassrun, "run", "tiny.txt", "--backends", "numpy,gpu", **away)

    with serving([glassrun, "app", "tiny.txt", "--port"], **away) as address:
        page = browser.new_page()
        page.goto(f"{address}/Graph")
        page.get_by_text("Tanh").first.wait_for()
        page.close()
