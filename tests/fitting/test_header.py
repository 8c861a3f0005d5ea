"""The C++ header, built with the manual's own program."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

import engine
from tests.conftest import missing
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import running_sum

# The wheel has no C++ headers, so these declare the few names that a header may use. Each call prints itself.
RUNTIME = {
    "schema/schema_generated.h": """
        #include <cstdio>
        namespace tflite { inline const void* GetModel(const void* file) { return file; } }
    """,
    "micro/micro_mutable_op_resolver.h": """
        namespace tflite {
        template <unsigned Room> struct MicroMutableOpResolver {
          unsigned used = 0;
          TfLiteStatus Add(const char* name) { std::puts(name); return ++used > Room ? kTfLiteError : kTfLiteOk; }
          #define KERNEL(name) TfLiteStatus Add##name() { return Add(#name); }
          KERNEL(Add) KERNEL(Conv2D) KERNEL(DepthwiseConv2D)
          KERNEL(AssignVariable) KERNEL(CallOnce) KERNEL(ReadVariable) KERNEL(VarHandle)
        }; }
    """,
    "micro/micro_interpreter.h": """
        #include <cstdio>
        enum TfLiteStatus { kTfLiteOk, kTfLiteError };
        struct TfLiteTensor { struct { char raw[1]; } data; std::size_t bytes; };
        namespace tflite {
        struct MicroProfilerInterface;
        struct MicroAllocator {
          static MicroAllocator* Create(std::uint8_t*, std::size_t n) { std::printf("%zu\\n", n); return nullptr; }
        };
        struct MicroResourceVariables {
          static void* Create(MicroAllocator*, int count) { std::printf("%d variable\\n", count); return nullptr; }
        };
        struct MicroInterpreter {
          const void* model;
          TfLiteTensor tensor = {};
          template <class Resolver>
          MicroInterpreter(const void* file, const Resolver&, MicroAllocator*, void*, void*) : model(file) {}
          TfLiteStatus AllocateTensors() { return std::uintptr_t(model) % 16 ? kTfLiteError : kTfLiteOk; }
          TfLiteTensor* input(int) { return &tensor; }
          TfLiteStatus Invoke() { std::fwrite(model, 1, FILE_BYTES, stdout); return kTfLiteOk; }
        }; }
    """,
}
MANUAL = Path(__file__).parents[2] / "docs/fit.md"


@pytest.fixture
def compiler():
    return shutil.which("g++") or missing("g++ is not installed")


@pytest.mark.parametrize(
    ("data", "name", "namespace", "printed"),
    [
        (bottlenecks(8), '3 "a"*/\n#é', "model_3_a_tflite", b"Add\nConv2D\nDepthwiseConv2D\n%d\n"),
        (
            running_sum(),
            "int",
            "int_tflite",
            b"Add\nAssignVariable\nCallOnce\nReadVariable\nVarHandle\n%d\n1 variable\n",
        ),
    ],
    ids=["an odd name", "a variable"],
)
def test_the_manual_s_program_runs_the_model(without_micro, compiler, tmp_path, data, name, namespace, printed):
    for path, text in RUNTIME.items():
        (tmp_path / "tensorflow/lite" / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tensorflow/lite" / path).write_text(text)
    verdict = engine.fit(data)
    (tmp_path / "model.h").write_text(verdict.header(name))
    [program] = re.findall(r"```cpp\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "main.cc").write_text(program.replace("model_tflite", namespace))
    flags = ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-I.", f"-DFILE_BYTES={len(data)}"]
    subprocess.run([compiler, *flags, "main.cc"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "a.out") == printed % verdict.arena_bytes + data


BUILDS = {
    ("cortex-m55", "cmsis-nn"): "__arm__ __ARM_FEATURE_DSP __ARM_FEATURE_MVE CMSIS_NN",
    ("cortex-m7", "cmsis-nn"): "__arm__ __ARM_FEATURE_DSP CMSIS_NN",
    ("cortex-m7", "reference"): "__arm__ __ARM_FEATURE_DSP",
    ("cortex-m0", "cmsis-nn"): "__arm__ CMSIS_NN",
    ("esp32-s3", "esp-nn"): "__XTENSA__ ESP_NN",
    ("host", "reference"): "UINTPTR_MAX=0xFFFFFFFFFFFFFFFF",
}


def test_a_header_has_enough_arena_for_whatever_core_it_is_built_for(without_micro, compiler):
    net = Network((1, 12, 12, 8))
    data = net.file(net.conv(net.conv(net.input), 4))
    verdicts = {target: engine.fit(data, cpu=target[0], kernels=target[1]) for target in BUILDS}
    assert len({verdict.arena_bytes for verdict in verdicts.values()}) > 3
    headers = {target: verdict.header() for target, verdict in verdicts.items()} | {None: engine.fit(data).header()}
    source = re.sub(r"#(include|pragma).*", "", "".join(headers.values()))
    for built_for, macros in BUILDS.items():
        command = [compiler, "-E", "-undef", "-xc++", "-", *(f"-D{macro}" for macro in macros.split())]
        text = subprocess.check_output(command, input=source, text=True)
        sizes = dict(zip(headers, map(int, re.findall(r"kArenaSize = (\d+)", text)), strict=True))
        assert min(sizes.values()) == sizes[built_for] == verdicts[built_for].arena_bytes
