"""What we read from onert and write for it.

The names, flags and sizes are those that onert 0.1.0 records. For the four cases that it cannot run (all, select rows,
float16 and nearest) they follow its source.
"""

import json

import numpy as np
import pytest

import engine
from engine.formats.tflite.records import Operator, Subgraph
from engine.ir import Quantization, Unit
from engine.reasons import onert_map
from engine.timing import ExecTime, Source
from engine.timing.keys import timing_key
from tests.tflite_models import constant, file_of, single, tensor

X, FLAGS = tensor((4, 16)), tensor((4, 16), bool)
INT8, UINT8 = (tensor((4, 16), dtype, Quantization((0.5,), (0,))) for dtype in (np.int8, np.uint8))
IMAGE = tensor((1, 4, 4, 2))

# By our own name for the case: the model, and onert's name, flag and size for its one operation.
CASES = {
    "rsqrt": (single("RSQRT", [X], [X]), "RSqrt", "0", 512),
    "square": (single("SQUARE", [X], [X]), "Square", "0", 512),
    "mul": (single("MUL", [X, X], [X]), "Mul", "0", 768),
    "fill": (single("FILL", [constant([4, 16]), tensor()], [X]), "Fill", "0", 268),
    "any": (single("REDUCE_ANY", [FLAGS, constant([1])], [tensor((4,), bool)]), "ReduceAny", "0", 72),
    "all": (single("REDUCE_ALL", [FLAGS, constant([1])], [tensor((4,), bool)]), "ReduceAll", "0", 72),
    "select": (single("SELECT", [FLAGS, X, X], [X]), "Select", "0", 832),
    "select rows": (single("SELECT", [tensor((4,), bool), X, X], [X]), "Select", "0", 772),
    "float16": (single("DEQUANTIZE", [tensor((4, 16), np.float16)], [X]), "Dequantize", "0", 384),
    "add_n": (single("ADD_N", [X, X], [X]), "AddN", "0", 768),
    "int8": (single("ADD", [INT8, INT8], [INT8]), "Add", "0", 192),
    "uint8": (single("ADD", [UINT8, UINT8], [UINT8]), "Add", "1", 192),
    "to uint8": (single("QUANTIZE", [X], [UINT8]), "Quantize", "0", 320),
    "from uint8": (single("DEQUANTIZE", [UINT8], [X]), "Dequantize", "1", 320),
    "nearest": (
        single("RESIZE_NEAREST_NEIGHBOR", [IMAGE, constant([8, 8])], [tensor((1, 8, 8, 2))]),
        *("ResizeNearestNeighbor", "0", 648),
    ),
}
LOOKALIKES = ("Mul", "BroadcastTo", "ReduceMax", "ReduceMin", "Cast", "ResizeBilinear", "Add")


def load(table, **options):
    return ExecTime.load(json.dumps(table).encode(), **options)


@pytest.mark.parametrize("case", CASES)
def test_onerts_time_is_found_beside_that_of_a_similar_operation(case):
    subgraph, name, flag, size = CASES[case]
    table = {other: {"0": [[size, 999]]} for other in LOOKALIKES} | {name: {flag: [[size, 7], [2 * size, 500]]}}
    plan = engine.compile(engine.load(file_of(subgraph)), times=load({"cpu": table}))
    assert (plan.predicted_us, onert_map(plan)) == (7, "0=cpu")


@pytest.mark.parametrize("format", ["json", "csv"])
@pytest.mark.parametrize("case", CASES)
def test_our_time_goes_out_as_onert_files_it_also_from_a_saved_table(case, format):
    subgraph, name, flag, size = CASES[case]
    (node,) = engine.load(file_of(subgraph)).nodes()
    times = ExecTime([timing_key(Unit.single(node)).record("numpy", [7], Source.MEASURED)])
    for table in (times, ExecTime.load(times.to_text(format).encode())):
        assert json.loads(table.to_text("onert")) == {"cpu": {name: {flag: [[size, 7]]}}}


def test_the_times_of_two_devices_are_not_mixed_under_one_of_onerts_names():
    ours = ExecTime()
    ours.record("numpy", "Add", 8, 1)
    ours.record("reference", "Tanh", 8, 2)
    phone, watch = (load({"cpu": {"Add": {"0": [[8, us]]}}}, backend=name) for name, us in (("a", 30), ("b", 50)))

    def written(times):
        table = json.loads(times.to_text("onert"))
        return {(backend, name): flags["0"][0][1] for backend, names in table.items() for name, flags in names.items()}

    assert written(ours) == {("cpu", "Add"): 1, ("cpu", "Tanh"): 2}
    assert written(ours.merged(phone, watch)) == {("cpu", "Add"): 30, ("cpu@b", "Add"): 50}


def test_the_map_leaves_out_control_flow_and_custom_operators():
    operators = [
        Operator("RELU", (0,), (2,)),
        Operator("IF", (1, 2), (3,), {"then_subgraph_index": 1, "else_subgraph_index": 1}),
        Operator("WHILE", (3,), (4,), {"cond_subgraph_index": 2, "body_subgraph_index": 1}),
        Operator("Warp", (4,), (5,), custom_options=b""),
        Operator("TANH", (5,), (6,)),
    ]
    one = tensor((1,))
    main = Subgraph("main", [one, tensor((1,), bool), *[one] * 5], operators, (0, 1), (6,))
    bodies = single("NEG", [one], [one]), single("LESS", [one, constant([0], np.float32)], [tensor((1,), bool)])
    assert onert_map(engine.compile(engine.load(file_of(main, *bodies)), ["numpy"])) == "0=cpu;4=cpu"
