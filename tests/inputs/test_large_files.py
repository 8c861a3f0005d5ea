"""What is too large is refused before memory is asked for. The files are sparse, and take no space."""

import subprocess
import sys

import pytest
from numpy.lib import format as npy

from engine.common.limits import GIB

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it limits the address space as `ulimit -v` does")

PROGRAM = """
import resource, engine
from engine.inputs import read_inputs
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
net = engine.GraphBuilder()
small = net.finish(net.op("Relu", net.input("x", (1, 3))))
net = engine.GraphBuilder()
large = net.finish(net.op("Add", net.input("a", (5 << 28,)), net.input("b", (5 << 28,))))
for attempt in (
    lambda: engine.load("{folder}/model.onnx"),
    lambda: engine.load("{folder}/model.gguf"),
    lambda: read_inputs(small, "{folder}/model.onnx"),
    lambda: read_inputs(small, "{folder}/whole.npy"),
    lambda: read_inputs(small, "{folder}/cut.npy"),
    lambda: engine.random_inputs(large),
):
    try:
        attempt()
    except engine.GlassrunError as error:
        print(type(error).__name__, error)
"""


WITHOUT_ROOM_TO_PARSE = """
import resource, engine.formats.onnx, onnx
data = onnx.ModelProto(ir_version=10, doc_string="x" * (64 << 20)).SerializeToString()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20),) * 2)
engine.formats.onnx.read(data)
"""


def test_a_model_that_there_is_no_memory_to_parse_is_not_called_damaged():
    errors = subprocess.run([sys.executable, "-c", WITHOUT_ROOM_TO_PARSE], capture_output=True, text=True).stderr
    assert "LimitError: Parsing this ONNX file of 67,108,871 bytes needs more memory" in errors


def test_each_gets_one_clear_error_in_a_small_address_space(tmp_path):
    for name, start in (("model.onnx", b"\x08\x0a"), ("model.gguf", b"GGUF")):
        with (tmp_path / name).open("wb") as file:
            file.write(start)
            file.truncate(3 * GIB)
    for name, size in (("whole.npy", 3 * GIB + 128), ("cut.npy", 1000)):
        with (tmp_path / name).open("wb") as file:
            npy.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (1 << 28, 3)})
            file.truncate(size)
    program = [sys.executable, "-c", PROGRAM.format(folder=tmp_path)]
    lines = subprocess.run(program, capture_output=True, text=True, check=True).stdout.splitlines()
    starts = [
        "LimitError model.onnx has 3,221,225,472 bytes, but protobuf limits an ONNX file to 2 GiB. Save the model",
        "ModelError model.gguf is a GGUF file",
        "LimitError model.onnx has 3,221,225,472 bytes, but protobuf limits an ONNX file to 2 GiB. Save the inputs",
        "InputError whole.npy holds an array of shape [268435456, 3], but the model takes 'x' float32[1,3]",
        "InputError cut.npy cannot be read as numpy arrays: an array of 3,221,225,472 bytes is cut off",
        "LimitError The size in bytes of the random inputs is 10,737,418,240, over the limit",
    ]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts
