"""A damaged cache may abort a process, so each start is a child process."""

import os
import subprocess
import sys

import pytest

from engine.backends.opencl.builds import CachedBuild

RUN = """
import engine
from engine.frontend.builder import GraphBuilder
builder = GraphBuilder()
graph = builder.finish(builder.op("Abs", builder.input("x", (2,))))
print(*engine.compile(graph, backends=["numpy", "opencl"], scheduler="opencl").run({"x": [-1.0, 2.0]}).values())
"""


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def test_a_start_recovers_from_truncated_files_and_the_next_builds_nothing(opencl, empty_home, monkeypatch):
    def start():
        done = subprocess.run([sys.executable, "-c", RUN], capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "[1. 2.]\n"), done.stderr
        return {path for path in (empty_home / "cache").rglob("*") if path.is_file() and path.stat().st_size}

    monkeypatch.delenv("POCL_CACHE_DIR", raising=False)
    files = start()
    for suffixes in ({".so"}, {".bc"}, {path.suffix for path in files}):
        for path in files:
            if path.suffix in suffixes:
                truncate(path)
        files = start()
    assert start() == files


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, os.remove])
@pytest.mark.parametrize("victim", ["pocl/*/*/program.bc", "pocl/*/*/k/*/k.so", "*/binaries/*/*/binary", "*/shared/*"])
def test_a_build_is_used_again_only_while_all_its_files_are_intact(empty_home, monkeypatch, damage, victim):
    def write(path, text):
        path.parent.mkdir(parents=True)
        path.write_text(text)

    pocl = empty_home / "cache" / "pocl"
    monkeypatch.setenv("POCL_CACHE_DIR", str(pocl))
    build = CachedBuild("source")
    with build.building():
        write(pocl / "AB/CD/program.bc", build.marker)
        write(build.binaries / "key/binary", "code")
    write(pocl / "AB/CD/k/1-1-1/k.so", "code")
    assert CachedBuild("source").marker != build.marker  # nothing vouches for the library yet
    build.launched("k")
    assert CachedBuild("source").marker == build.marker
    damage(*(empty_home / "cache").glob(victim))
    assert CachedBuild("source").marker != build.marker
