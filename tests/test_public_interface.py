"""What programs may rely on. A later release may add names and optional arguments, but must pass this file as it is."""

import inspect
import subprocess
import sys

import pytest

import engine
from engine import errors

PARAMETERS = {
    "load": "model shapes external signature",
    "example": "name",
    "random_inputs": "graph seed",
    "profile": "graph backends progress inputs policy",
    "compile": "graph backends times scheduler executor planner pins policy views reorder budgets time_limit",
    "open_plan": "source graph",
    "verify": "graph inputs backends progress",
    "register": "type function",
    "partitions": "graph backends policy",
}
MEMBERS = {
    "Graph": "to_frame to_figure phase notes",
    "GraphBuilder": "input constant weights op op_with_outputs conv dense finish",
    "Plan": "run trace reset replan save to_dict to_frame to_figure predicted_us arena_bytes partitions graph",
    "ExecTime": "record record_permute record_not_implemented lookup lookup_permute merged rows load save to_text",
    "Partition": "is_supported operations input_ports fed_ports input_port output_port clone infer_shape compile",
    "TensorPool": "create placeholder view extend request_or_extend reidentify_source fill_placeholder finalize "
    "allocate deallocate tensor offset source execution_orders lifespan buffers allocation",
    "onnx_backend": "prepare run_model run_node is_compatible supports_device",
}


@pytest.mark.parametrize("name", PARAMETERS)
def test_functions_keep_their_parameters_in_order(name):
    promised = PARAMETERS[name].split()
    assert list(inspect.signature(getattr(engine, name)).parameters)[: len(promised)] == promised


@pytest.mark.parametrize("name", MEMBERS)
def test_classes_keep_their_members(name):
    assert [member for member in MEMBERS[name].split() if not hasattr(getattr(engine, name), member)] == []


def test_every_public_name_is_there_and_every_error_is_a_glassrun_error():
    assert {*PARAMETERS, *MEMBERS, "GlassrunError", "Lifespan", "Trace"} <= set(engine.__all__)
    assert all(getattr(engine, name) for name in engine.__all__)
    assert all(issubclass(error, engine.GlassrunError) for _, error in inspect.getmembers(errors, inspect.isclass))


def test_the_engine_needs_neither_streamlit_nor_any_rival():
    script = (
        "import sys, engine\n"
        "plan = engine.compile(engine.example('mobilenet_int8'), ['numpy'])\n"
        "plan.run(engine.random_inputs(plan.model)), plan._repr_html_()\n"
        "print(*sorted({'streamlit', 'onnxruntime', 'ai_edge_litert', 'tflite_micro'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""


@pytest.mark.parametrize(
    "path",
    [
        "engine.memory.allocate",
        "engine.schedule.violations",
        "engine.backends.described.read_description",
        "engine.backends.opencl.open_backend",
        "engine.backends.ethos_u.EthosU",
        "engine.examples.EXAMPLES",
        "engine.frontend.text.to_text",
        "engine.shapes.shape_rule",
        "engine.reasons.advise",
        "engine.plan.imports.import_summary",
        "engine.export.micro.export_micro",
        "engine.export.micro.measure_micro",
        "engine.analysis.training.plan_training",
        "engine.analysis.tradeoffs.tradeoffs",
    ],
)
def test_what_the_manual_imports_can_be_the_first_import(path):
    module, _, name = path.rpartition(".")
    script = f"import {module}; from {module} import {name}; assert {name} is {path}"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""
