import numpy as np
import pytest

import engine
from engine.backends import fake
from engine.errors import InputError, RunError, UnimplementedError
from tests.plans import Chip, assert_same_outputs, random_graph


@pytest.fixture(autouse=True)
def no_functions(monkeypatch):
    monkeypatch.setattr(fake, "_functions", {})


def with_unknown_operations():
    net = engine.GraphBuilder()
    x = net.op("Neg", net.input("x", (2,)))
    scaled = net.op("acme.Scale", x, factor=3.0, name="scaled")
    return net.finish(net.op("acme.Join", scaled, x, name="y"))


def test_fusion_makes_the_longest_runs_and_debug_one_partition_an_operation():
    graph, backends = engine.example("reflect_padding"), ["numpy", Chip(lacks=["Pad"])]
    found = engine.partitions(graph, backends)
    assert [p.backend.name for p in found] == ["chip", "numpy"] * 4 + ["chip"]
    assert found[-1].operations == (11, 12, 13)
    assert [p.operations for p in engine.partitions(graph, backends, "debug")] == [(i,) for i in graph.operations]


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("policy", ["fusion", "debug"])
def test_partitions_cover_the_graph_and_compiled_in_turn_compute_it(seed, policy):
    graph = random_graph(seed)
    found = engine.partitions(graph, ["numpy", Chip(lacks=["Tanh", "MaxPool", "Sub"])], policy)
    running = engine.compile(graph, ["numpy"], policy="debug").graph.operations
    assert sorted(index for p in found for index in p.operations) == sorted(running)
    inputs = engine.random_inputs(graph)
    values = {index: inputs[graph.operands[index].name] for index in graph.inputs}
    for partition in found:  # a cycle between partitions would leave a port without its value
        results = partition.compile()(*(values[port.index] for port in partition.fed_ports))
        values.update(zip((port.index for port in partition.output_ports), results, strict=True))
    outputs = dict(zip(graph.output_names, map(values.get, graph.outputs), strict=True))
    assert_same_outputs(outputs, engine.compile(graph, ["numpy"]).run(inputs))


def test_ports_are_looked_up_by_operation_and_offset():
    (partition,) = engine.partitions(engine.example("diamond"), ["numpy"])
    assert (partition.input_port(0, 0).name, partition.output_port(3, 0).name) == ("x", "y")
    inside_or_absent = partition.input_port(1, 0), partition.output_port(0, 0), partition.input_port(0, 1)
    assert (*inside_or_absent, partition.input_port(9, 0)) == (None,) * 4


def test_a_clone_keeps_the_id_and_ports():
    partition = engine.partitions(with_unknown_operations(), ["numpy"])[2]
    clone = partition.clone()
    assert clone is not partition
    assert (clone.id, clone.input_ports, clone.output_ports) == (2, partition.input_ports, partition.output_ports)


def test_a_partition_infers_and_compiles_for_other_shapes():
    (partition,) = engine.partitions(engine.example("residual_block"), ["numpy"])
    assert partition.infer_shape() == ((1, 32, 56, 56),)
    assert partition.infer_shape([(2, 32, 5, 7)]) == ((2, 32, 5, 7),)
    run = partition.compile([(2, 32, 5, 7)])
    assert run(np.ones((2, 32, 5, 7), np.float32))[0].shape == (2, 32, 5, 7)
    with pytest.raises(InputError, match=r"takes these arrays: float32\[2,32,5,7\]"):
        run(np.ones(3, np.float32))


def test_each_unclaimed_operation_is_an_unsupported_partition_of_its_own():
    known, scale, join = engine.partitions(with_unknown_operations(), ["numpy"])
    assert [p.is_supported for p in (known, scale, join)] == [True, False, False]
    assert (scale.backend.name, scale.operations, join.operations) == ("fake", (1,), (2,))
    assert "numpy has no kernel for acme.Scale" in scale.reason
    for method in (scale.compile, scale.infer_shape):
        with pytest.raises(UnimplementedError, match="partition 1, which is unimplemented: no backend runs @1"):
            method()


def test_running_names_the_unclaimed_operations_until_functions_are_registered():
    plan, inputs = engine.compile(with_unknown_operations(), ["numpy"]), {"x": np.float32([1, 2])}
    with pytest.raises(UnimplementedError, match=r"@1 acme.Scale 'scaled', @2 acme.Join 'y'"):
        plan.run(inputs)
    engine.register("acme.Scale", lambda x, factor: x * factor)
    engine.register("Join", np.subtract)
    assert plan.run(inputs)["y"].tolist() == [-2, -4]


def test_a_registered_function_cannot_spoil_its_input():
    engine.register("acme.Scale", lambda x: np.multiply(x, 2, out=x))
    engine.register("acme.Join", np.add)
    with pytest.raises(RunError, match=r"@1 acme.Scale 'scaled' failed.*read-only"):
        engine.compile(with_unknown_operations(), ["numpy"]).run({"x": np.float32([1, 2])})
