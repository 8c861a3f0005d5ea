"""No command changes a file that it read, and none ends in a traceback for lack of memory."""

import os
import random
import resource
import subprocess
import sys

import numpy as np
import onnx
import pytest

import engine
from engine.backends import resolve
from engine.cli import main
from engine.common.cache import DEVICE_FACTS
from engine.common.files import protecting_reads, write_file
from engine.errors import FileFormatError
from tests.onnx_models import floats, model

PLANNING = ["m.onnx", "--backends", "numpy,chip.toml", "--times", "times.csv"]
COMMANDS = [
    (["run", *PLANNING, "--inputs", "in.npz", "--outputs"], "m.onnx weights.bin chip.toml times.csv in.npz"),
    (["run", "m.onnx", "--saved", "plan.json", "--outputs"], "m.onnx weights.bin plan.json"),
    (["export", "m.onnx", "--saved", "plan.json", "--format", "plan", "--output"], "weights.bin plan.json"),
    *(
        (["export", *PLANNING, "--format", format, "--output"], "m.onnx weights.bin chip.toml times.csv")
        for format in ("dot", "buffers", "exec-time", "onert-map", "plan", "trace")
    ),
    (["alloc", "buffers.csv", "--output"], "buffers.csv"),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    proto = model("(float[2,64] x) => (y) { y = MatMul(x, w) }", w=floats(64, 64))
    onnx.save(proto, "m.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    engine.compile(engine.load("m.onnx"), ["numpy"]).save("plan.json")
    np.savez("in.npz", x=floats(2, 64))
    (tmp_path / "chip.toml").write_text(resolve("gpu").replace(name="chip").to_toml())
    (tmp_path / "times.csv").write_text("backend,operation,size,us\ncpu,MatMul,64,5\n")
    (tmp_path / "buffers.csv").write_text("id,lower,upper,size\na,0,1,4\n")
    return tmp_path


@pytest.mark.parametrize(("seed", "command", "read"), [(seed, *case) for seed, case in enumerate(COMMANDS)])
def test_no_command_changes_a_file_that_it_read(seed, command, read, folder, capsys):
    before, choose = {path: path.read_bytes() for path in folder.iterdir()}, random.Random(seed)
    for name in read.split():
        os.symlink(name, f"soft-{name}")
        os.link(name, f"hard-{name}")
        for spelling in choose.sample([name, f"~/{name}", f"soft-{name}", f"hard-{name}", str(folder / name)], 3):
            with pytest.raises(SystemExit, match="1"):
                main([*command, spelling])
            assert "is a file that this command reads" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in before} == before
    for _ in range(2):  # a command may replace its own earlier output
        with pytest.raises(SystemExit, match="0"):
            main([*command, "~/new"])


def test_a_replaced_file_keeps_its_mode_and_a_read_only_one_is_not_replaced(tmp_path):
    path = tmp_path / "private"
    path.touch(0o600)
    write_file(path, "first")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("first", 0o600)
    path.chmod(0o444)
    with pytest.raises(FileFormatError, match="private is read-only"):
        write_file(path, "second")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on addresses")
@pytest.mark.parametrize(
    ("command", "elements", "words"),
    [
        ("run", 2_000_000_000, "over the limit of"),
        *((c, 400_000_000, "more memory") for c in ("run", "verify", "profile")),
    ],
)
def test_a_run_that_is_too_large_gives_one_message(command, elements, words, tmp_path):
    shape = f"float[{elements}]"
    onnx.save(model(f"({shape} a, {shape} b, {shape} c) => (y) {{ y = Max(a, b, c) }}"), tmp_path / "m.onnx")
    done = subprocess.run(
        [sys.executable, "-m", "engine", command, tmp_path / "m.onnx", "--backends", "numpy"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (3 << 30, 3 << 30)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert words in done.stderr


def test_profile_does_not_say_stored_when_it_could_not_store(folder, monkeypatch, capsys):
    monkeypatch.setenv("GLASSRUN_HOME", str(folder / "times.csv"))
    with pytest.raises(SystemExit, match="1"):
        main(["profile", "m.onnx", "--backends", "numpy"])
    printed = capsys.readouterr()
    assert "now holds" not in printed.out
    assert "measured but not stored" in printed.err


def test_a_micro_export_does_not_ignore_a_shape(tmp_path, capsys):
    options = ["--format", "tflite-micro", "--shape", "image=2,96,96,3", "--output", str(tmp_path / "out")]
    with pytest.raises(SystemExit, match="1"):
        main(["export", "example:mobilenet_int8", *options])
    assert "Drop --shape" in capsys.readouterr().err


def test_a_command_may_still_update_glassrun_s_own_caches(empty_home):
    with protecting_reads():
        for text in (b"first", b"second"):
            DEVICE_FACTS.put("note", text)
            assert DEVICE_FACTS.get("note") == text
