"""Prints the summary of LiteRT's own profiler, which only its C interface offers.

python litert_profiler.py MODEL.tflite builtin|delegate
"""

import sys
from ctypes import CDLL, byref, c_char_p, c_size_t, c_void_p, create_string_buffer
from pathlib import Path

import ai_edge_litert

LIBRARY = Path(ai_edge_litert.__file__).with_name("libLiteRt.so")
CPU = 1
OPTIONS = {
    "runtime_options_string": "enable_profiling = true",
    "cpu_options": 'kernel_mode = "{kernels}"',
}


def summary(model_path, kernels):
    library = CDLL(str(LIBRARY))

    def call(name, *arguments):
        status = getattr(library, f"LiteRt{name}")(*arguments)
        assert status == 0, f"LiteRt{name} gave status {status}"

    def get(name, *arguments, kind=c_void_p):
        result = kind()
        call(name, *arguments, byref(result))
        return result

    def buffers(side):
        count = get(f"GetNumSignature{side}s", signature, kind=c_size_t)
        result = (c_void_p * count.value)()
        for number in range(count.value):
            tensor, tensor_type = get(f"GetSignature{side}TensorByIndex", signature, number), create_string_buffer(256)
            call("GetRankedTensorType", tensor, tensor_type)
            needs = get(f"GetCompiledModel{side}BufferRequirements", compiled, 0, number)
            result[number] = get("CreateManagedTensorBufferFromRequirements", environment, tensor_type, needs)
        return count, result

    environment, options = get("CreateEnvironment", 0, None), get("CreateOptions")
    call("SetOptionsHardwareAccelerators", options, CPU)
    payloads = {name.encode(): toml.format(kernels=kernels).encode() for name, toml in OPTIONS.items()}
    for name, payload in payloads.items():
        call("AddOpaqueOptions", options, get("CreateOpaqueOptions", name, payload, library.free))
    model = get("CreateModelFromFile", environment, model_path.encode())
    compiled, signature = get("CreateCompiledModel", environment, model, options), get("GetModelSignature", model, 0)
    profiler = get("CompiledModelGetProfiler", compiled)
    call("StartProfiler", profiler)
    call("RunCompiledModel", compiled, 0, *buffers("Input"), *buffers("Output"))
    return get("GetProfileSummary", profiler, compiled, kind=c_char_p).value.decode()


if __name__ == "__main__":
    print(summary(*sys.argv[1:]))
