"""The real TFLite Micro, called without any of Glassrun's code. It may abort, so it runs in a child process."""

import subprocess
import sys
from importlib.util import find_spec

SCRIPT = """
import sys
import numpy as np
from ai_edge_litert.schema_py_generated import Model
from tflite_micro.python.tflite_micro import runtime

data = sys.stdin.buffer.read()
graph, random = Model.GetRootAs(data).Subgraphs(0), np.random.default_rng(7)
interpreter = runtime.Interpreter.from_bytes(data, arena_size=int(sys.argv[1]))
for n in range(graph.InputsLength()):
    shape, dtype = (interpreter.get_input_details(n)[key] for key in ("shape", "dtype"))
    values = random.standard_normal(shape) if dtype == np.float32 else random.integers(0, 256, shape)
    interpreter.set_input(values.astype(dtype), n)
interpreter.invoke()
for n in range(graph.OutputsLength()):
    sys.stdout.buffer.write(interpreter.get_output(n).tobytes())
"""
HAS_MICRO = find_spec("tflite_micro") is not None


def micro_outputs(data, arena_bytes=64 << 20):
    """The bytes of all outputs on a seeded input, or None if the model does not run in that arena."""
    child = subprocess.run([sys.executable, "-c", SCRIPT, str(arena_bytes)], input=data, capture_output=True)
    return None if child.returncode else child.stdout
