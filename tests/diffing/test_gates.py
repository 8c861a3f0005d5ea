"""The accuracy gate fails whenever a caller would get other results, and passes after a harmless change."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import engine
from engine.diffing.gates import diff_failures, other_signature_failures, parse_limits
from engine.formats.tflite.records import Model, Signature
from engine.formats.tflite.serialize import serialize
from tests.diffing.models import OnnxModel, changed, detector, scale_constant
from tests.diffing.quantising import quantised
from tests.rewrites.networks import Network
from tests.tflite_models import edited, running_sum

LIMITS = parse_limits("sqnr=30")


def failures(a, b, inputs=None):
    result = engine.diff(a, b, inputs)
    return " ".join([*diff_failures(result, LIMITS), *other_signature_failures(result, LIMITS, 0)])


def two_heads(seed):
    """A TFLite graph with two inputs and two outputs, all of one shape and scale."""
    net = Network((1, 6, 6, 3), [np.int8, np.float32][seed % 2], seed)
    other = net.activation((1, 6, 6, 3), net.input)
    x = net.add(net.conv(net.random_layer(net.input, keep_shape=True), 3), other)
    net.graph.inputs, net.graph.outputs = (net.input, other), (net.conv(x, 3), net.conv(x, 3))
    return net.graph


def signed(*graphs):
    signatures = (
        Signature(f"entry{n}", n, dict(zip("uv", x.outputs, strict=True)), dict(zip("pq", x.inputs, strict=True)))
        for n, x in enumerate(graphs)
    )
    return serialize(Model(list(graphs), signatures=tuple(signatures)))


def swap(items, field):
    first, second = (getattr(item, field) for item in items)
    setattr(items[0], field, second)
    setattr(items[1], field, first)


def tflite_faults(side):
    """`side` is "inputs" or "outputs"."""

    def tensors(model):
        return [model.subgraphs[0].tensors[index] for index in getattr(model.subgraphs[0], side)]

    def reorder(model):
        setattr(model.subgraphs[0], side, getattr(model.subgraphs[0], side)[::-1].copy())

    def rename_in_signature(model):
        getattr(model.signatureDefs[0], side)[0].name = b"other"

    def rescale(model):
        tensors(model)[1].quantization.scale = tensors(model)[1].quantization.scale * np.float32(1.5)

    return {
        "reordered": reorder,
        "names swapped": lambda model: swap(tensors(model), "name"),
        "signature swapped": lambda model: swap(getattr(model.signatureDefs[0], side), "tensorIndex"),
        "signature renamed": rename_in_signature,
        "rescaled": rescale,
    }


@pytest.mark.parametrize("seed", range(6))
def test_tflite_ports(seed):
    data = signed(two_heads(seed))
    for side in ("inputs", "outputs"):
        for name, fault in tflite_faults(side).items():
            if name != "rescaled" or seed % 2 == 0:
                assert "sqnr=30 is not met" in failures(data, edited(data, fault)), f"{side} {name}"

    def rename_inner(model):
        graph = model.subgraphs[0]
        for index in set(range(len(graph.tensors))) - {*graph.inputs, *graph.outputs}:
            graph.tensors[index].name = b"inner%d" % index

    assert failures(data, edited(data, rename_inner)) == ""


def joined_heads(seed):
    """The first output joins parts whose sizes differ by up to a million, through a second Concat."""
    net = OnnxModel(seed, p=(16, 16), q=(16, 16))
    x = net.node("Sub", "mixed", net.dense("left", "p"), "q")
    sizes = net.random.permutation([1, 1e3, 1e-3])
    parts = [net.node("Mul", f"part{n}", net.dense(f"head{n}", x), size) for n, size in enumerate(sizes)]
    inner = net.node("Concat", "inner", *parts[:2], axis=seed % 2)
    return net.file(net.node("Concat", "joined", inner, parts[2], axis=seed % 2), net.dense("other", x))


def after_output(position, type, *constants, **attributes):
    def change(graph):
        name = graph.output[position].name
        next(node for node in graph.node if name in node.output).output[0] = "before"
        graph.initializer.extend(numpy_helper.from_array(np.float32(value), "extra") for value in constants)
        graph.node.append(helper.make_node(type, ["before", *(["extra"] if constants else [])], [name], **attributes))

    return change


def rename(graph, names):
    for node in graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    for port in (*graph.input, *graph.output, *graph.value_info):
        port.name = names.get(port.name, port.name)


@pytest.mark.parametrize("seed", range(6))
def test_onnx_ports_and_parts(seed):
    data, random = joined_heads(seed), np.random.default_rng(seed)
    one_nan = np.where(np.arange(16) == random.integers(16), np.nan, 1)
    faults = {
        "inputs reordered": lambda graph: graph.input.reverse(),
        "outputs reordered": lambda graph: graph.output.reverse(),
        "input names swapped": lambda graph: rename(graph, {"p": "q", "q": "p"}),
        "output renamed": lambda graph: rename(graph, {"other_out": "lost"}),
        "rescaled": after_output(seed % 2, "Mul", random.choice([0.5, 1.1, -1])),
        "transposed": after_output(1, "Transpose"),
        "NaN": after_output(1, "Mul", one_nan),
        **{f"part {n} zeroed": lambda graph, n=n: scale_constant(graph, f"c{2 * n + 2}", 0) for n in range(3)},
    }
    for name, fault in faults.items():
        assert "sqnr=30" in failures(data, changed(data, fault)), name
    assert failures(data, changed(data, lambda graph: rename(graph, {"mixed_out": "m", "part0_out": "n"}))) == ""
    assert failures(data, changed(data, after_output(0, "Identity"))) == ""


def test_reordered_inputs_pass_if_their_order_does_not_matter():
    net = OnnxModel(p=(4,), q=(4,))
    data = net.file(net.node("Add", "y", "p", "q"))
    assert failures(data, changed(data, lambda graph: graph.input.reverse())) == ""


@pytest.mark.parametrize(("factor", "reason"), [(np.nan, "holds NaNs in A and B"), (np.inf, "holds only infinities")])
def test_outputs_without_numbers_are_no_evidence(factor, reason):
    net = OnnxModel(x=(4,))
    data = net.file(net.node("Mul", "y", "x", factor))
    assert f"cannot be checked. The output 'y_out' {reason}" in failures(data, data)
    assert engine.diff(data, data).outputs_equal is None


def test_boxes_do_not_hide_scores_that_are_all_zero():
    data, samples = detector()
    assert "in its part 'scores_out'" in failures(data, quantised(data, samples), samples)
    assert failures(data, quantised(data, samples, ["join"]), samples) == ""


def test_every_signature_is_judged():
    first, second = two_heads(1), two_heads(3)
    assert failures(signed(first, second), signed(first, second)) == ""
    assert "In the signature 'entry1'" in failures(signed(first, second), signed(first, two_heads(5)))
    assert "B has no signature 'entry1'" in failures(signed(first, second), signed(first))


def test_the_costs_of_every_signature_are_judged():
    integers, floats = two_heads(0), two_heads(1)
    result = engine.diff(signed(integers, integers), signed(integers, floats))
    assert not list(diff_failures(result, parse_limits("arena=0")))
    [failure] = other_signature_failures(result, parse_limits("arena=0"), 0)
    assert failure.startswith("In the signature 'entry1', arena=0 is exceeded")


def test_a_state_that_goes_wrong_after_the_first_run_is_seen():
    def keep_the_input(model):
        graph = model.subgraphs[0]
        graph.outputs, graph.operators = [3], graph.operators[:5]

    def forget_the_sum(model):
        keep_the_input(model)
        model.subgraphs[0].operators[4].inputs = [1, 0]

    data = edited(running_sum(), keep_the_input)
    assert failures(data, data) == ""
    assert "with the states of an earlier run" in failures(data, edited(running_sum(), forget_the_sum))


def test_the_known_faults(shared_data):
    folder = shared_data.parent / "faults"
    for a, b in [("heads.tflite", f"heads_{x}.tflite") for x in ("reordered", "signature_swapped")]:
        assert "is not met" in failures(folder / "gates" / a, folder / "gates" / b)
    blamed = {"yolo_concat": "join", "mask": "l0_add_mask", "dead_gate": "culprit"}
    for name, layer in blamed.items():
        files = (folder / "blame" / f"{name}_{end}" for end in ("f.onnx", "q.onnx", "in"))
        assert engine.diff(*files).worst.origin.name == layer
