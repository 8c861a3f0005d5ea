import random
from collections import Counter

import onnx
import pytest

import engine
from engine import ExecTime, GraphBuilder
from engine.examples import example
from engine.formats.module_names import from_tensor_name, from_torch_metadata
from engine.modules import GroupKind, module_paths, module_tree, partition_tree
from engine.modules.trees import MOST_ITEMS
from engine.views.graph.stages import stages
from engine.views.parts.subject import Subject
from tests.modules.models import alike_layers, decoder, random_modules, without_names
from tests.onnx_models import floats, model
from tests.plans import Chip, random_graph, randomly_placed


def planned(source, **options):
    graph = source if isinstance(source, engine.Graph) else engine.load(source)
    return engine.compile(graph, ["numpy", Chip(lacks=["Softmax", "Tanh"])], ExecTime(), **options)


def paths_by_type(graph):
    return [(graph.operations[index].type, path) for index, path in sorted(module_paths(graph).items())]


@pytest.mark.parametrize("seed", range(24))
def test_each_operation_is_in_one_leaf_and_totals_add_up(seed):
    graph = random_modules(seed) if seed % 3 else random_graph(seed, operations=random.Random(seed).choice([9, 120]))
    plan = randomly_placed(planned(graph), seed)
    trees = [Subject(stage, plan).tree for stage in stages(plan).values()]
    for tree in (*trees, partition_tree(plan.graph, plan.partitions)):
        assert Counter(i for group in tree.root.walk() for i in group.operations) == Counter(
            list(tree.graph.operations)
        )
        assert len(tree.groups) == len(list(tree.root.walk())), "keys are unique"
        assert all(group.members for group in tree.root.walk())
    assert sorted(i for group in plan.tree.alike_operations for i in group.members) == sorted(plan.graph.operations)

    written = plan.to_dict()
    modules = {module["path"]: module for module in written["modules"]}
    (root,) = (module for module in modules.values() if module["parent"] is None)
    constants = sum(operand["bytes"] for operand in written["operands"] if operand["constant"])
    assert (root["operations"], root["weight_bytes"]) == (len(written["operations"]), constants)
    for path, module in modules.items():
        own = [operation for operation in written["operations"] if operation["module"] == path]
        children = [child for child in modules.values() if child["parent"] == path]
        own_us = sum(operation["end_us"] - operation["start_us"] for operation in own)
        assert module["operations"] == len(own) + sum(child["operations"] for child in children)
        assert module["time_us"] == pytest.approx(own_us + sum(child["time_us"] for child in children))
        assert module["permutes"] == sum(x["type"] == "Permute" for x in own) + sum(x["permutes"] for x in children)
        assert module["weight_bytes"] >= sum(child["weight_bytes"] for child in children)
        assert list(modules).index(module["like"]) <= list(modules).index(path)
        assert modules[module["like"]]["like"] == module["like"]


@pytest.mark.parametrize("name", ["llama_dynamo", "llama_genai_int4", "llama_torchscript"])
def test_real_exporters_give_four_alike_layers_with_or_without_names(shared_data, name):
    file = shared_data / "decoders" / f"{name}.onnx"
    assert alike_layers(planned(file)) == [f"model/layers.{n}" for n in range(4)]
    assert len(alike_layers(planned(without_names(onnx.load(file))))) == 4


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("layers", [2, 5])
def test_layers_are_found_without_names_in_any_order_of_nodes(layers, shuffled):
    named, nameless = engine.load(decoder(layers)), engine.load(without_names(decoder(layers), shuffled))
    assert alike_layers(planned(nameless)) == [f"block.{n}" for n in range(layers)]
    assert Counter(module_paths(nameless).values())["block.0"] == len(
        module_tree(named).modules["model/layers.0"].members
    )


def test_resnet_comes_out_as_its_stages():
    tree = module_tree(example("resnet50"))
    assert [len(stage.modules) for stage in tree.root.modules] == [3, 4, 6, 3]
    assert [child.title for child in tree.modules["stage.2"].children] == ["block.0", "block.1–5 ×5"]
    outside = [tree.graph.operations[index].type for index in tree.root.operations]
    assert outside == ["Conv", "BatchNormalization", "Relu", "MaxPool", "AveragePool", "Reshape", "Gemm", "Softmax"]


@pytest.mark.parametrize("odd", [0, 2, 4])
def test_a_layer_with_another_operator_is_not_alike(odd):
    plan = planned(decoder(5, activation=lambda layer: "Relu" if layer == odd else "Sigmoid"))
    assert alike_layers(plan) == [f"model/layers.{n}" for n in range(5) if n != odd]


def test_neither_placement_nor_policy_changes_the_layers():
    plan = planned(decoder())
    for other in (plan, randomly_placed(plan, 1), plan.replan(policy="debug")):
        assert [run.title for run in other.tree.root.walk() if run.kind is GroupKind.RUN] == ["layers.0–3 ×4"]


def test_alike_operations_go_by_name_as_well_as_by_shape():
    tree = planned(decoder(), scheduler="numpy").tree
    counts = {group.title: len(group.members) for group in tree.alike_operations}
    assert (counts["attn/q_proj"], counts["attn/k_proj"], counts["mlp/up"], counts["head"]) == (4, 4, 4, 1)
    key = tree.modules["model/layers.2/attn/k_proj"]
    assert key.like == tree.modules["model/layers.0/attn/q_proj"].like
    assert [module.path for module in tree.alike(key)] == [f"model/layers.{n}/attn/k_proj" for n in range(4)]


def test_a_permute_is_in_the_module_that_it_is_made_for():
    plan = planned(decoder(), pins={"*": "numpy", "model/layers.1/mlp/up": "chip"})
    assert [plan.tree.paths[index] for index in plan.lowered.permutes] == [
        "model/layers.1/mlp/up",
        "model/layers.1/mlp",
    ]


def test_a_layer_that_is_placed_differently_stands_out():
    plan = planned(decoder(), pins={"*": "numpy", "model/layers.2": "chip"})
    run = plan.tree.groups["R:model/layers.0"]
    assert {module.path: how for module, how in plan.totals.odd_ones(run).items()} == {
        "model/layers.2": "placed differently"
    }
    assert not plan.replan(pins={"*": "numpy"}).totals.odd_ones(plan.replan(pins={"*": "numpy"}).tree.groups[run.key])


def test_an_operation_without_a_name_joins_its_neighbours():
    proto = decoder(2)
    for node in proto.graph.node:
        if node.op_type in ("Softmax", "Sigmoid"):
            node.name = node.op_type
    found = {pair for pair in paths_by_type(engine.load(proto)) if pair[0] in ("Softmax", "Sigmoid")}
    assert found == {
        (type, f"model/layers.{n}/{name}") for n in (0, 1) for type, name in [("Softmax", "attn"), ("Sigmoid", "mlp")]
    }


def test_calls_of_functions_are_modules():
    header = '<domain: "local", opset_import: ["" : 18, "local" : 1]>'
    functions = f"""{header} Act (a) => (b) {{ b = Tanh(a) }}
        {header} Layer (a, w) => (b) {{ p = MatMul(a, w) b = local.Act(p) }}"""
    text = "(float[2,4] x) => (float[2,4] y) { h = local.Layer(x, w) y = local.Layer(h, w) }"
    tree = planned(model(text, functions=functions, w=floats(4, 4))).tree
    assert [(x.path, x.class_name, x.like) for x in list(tree.modules.values())[1:]] == [
        ("Layer.0", "Layer", "Layer.0"),
        ("Layer.0/Act.0", "Act", "Layer.0/Act.0"),
        ("Layer.1", "Layer", "Layer.0"),
        ("Layer.1/Act.0", "Act", "Layer.0/Act.0"),
    ]


def test_an_inlined_branch_keeps_its_modules():
    text = """(float[2,4] x) => (float[2,4] y) { y = If(c) <
        then_branch = t () => (float[2,4] r) { ["/net/fc/MatMul"] r = MatMul(x, w) },
        else_branch = e () => (float[2,4] r) { r = Neg(x) }> }"""
    plan = planned(model(text, c=True, w=floats(4, 4)), scheduler="numpy")
    assert [operation["module"] for operation in plan.to_dict()["operations"]] == ["net/fc"]


def test_pytorch_metadata_gives_the_path_the_classes_and_the_authors_line():
    trace = (
        'File "C:\\work\\net.py", line 9, in forward\n    return self.up(x)\n'
        '  File "/env/site-packages/torch/nn/modules/linear.py", line 134, in forward\n    return F.linear(input)'
    )
    expected = {"scope": "blocks.1/up", "classes": ("Block", "Linear"), "source": "net.py:9: return self.up(x)"}
    namespace = ": net.Net/blocks.1: net.Block/blocks.1.up: torch.nn.Linear/linear_2: aten.linear.default"
    lists = {
        "pkg.torch.onnx.name_scopes": "['', 'blocks.1', 'blocks.1.up', 'linear_2']",
        "pkg.torch.onnx.class_hierarchy": "['net.Net', 'net.Block', 'torch.nn.Linear', 'aten.linear.default']",
    }
    for metadata in ({"namespace": namespace}, lists):
        assert from_torch_metadata(metadata | {"pkg.torch.onnx.stack_trace": trace}) == expected


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("Net/conv_3/project/add_fold;Net/conv_9/project/Conv2D_Fold", "Net/conv_3/project"),
        ("StatefulPartitionedCall/model/dense/BiasAdd", "model/dense"),
        ("net.Net/torch.nn.modules.container.Sequential_body/torch.nn.modules.conv.Conv2d_0;4", "body/0"),
        ("StatefulPartitionedCall:0", None),
    ],
)
def test_tflite_names(name, scope):
    assert from_tensor_name(name).get("scope") == scope


def test_blocks_are_found_among_the_layers_of_a_functional_model():
    net = GraphBuilder()
    x = net.input("x", (1, 8, 4, 4))
    for n in range(20):
        inner = net.op("Relu", net.conv(x, 8, name=f"model/conv_{n}/Conv2D"), name=f"model/relu_{n}/Relu")
        x = net.op("Add", x, inner, name=f"model/add_{n}/add")
    plan = planned(net.finish(x), pins={"*": "numpy", "model/conv_7": "chip"})
    assert [child.title for child in plan.tree.modules["model"].children] == ["block.0–19 ×20"]
    assert [x["module"] for x in plan.to_dict()["operations"] if x["backend"] == "chip"] == ["model/block.7/conv_7"]


def test_sections_are_the_last_resort():
    net = GraphBuilder()
    x = net.input("x", (1, 2))
    for width in range(3, 2500):
        x = net.op("Pad", x, [0, 0, 0, 1]) if width % 2 else net.op("Relu", x)
    tree = module_tree(net.finish(x))
    assert {group.kind for group in tree.root.walk()} == {GroupKind.MODULE, GroupKind.SECTION}
    assert max(len(group.children) + len(group.operations) for group in tree.root.walk()) <= MOST_ITEMS
    assert list(tree.root.members) == list(tree.graph.operations)


def test_planning_does_not_look_for_the_tree(monkeypatch):
    monkeypatch.setattr("engine.modules.paths.working_forms", lambda graph: pytest.fail("it was looked for"))
    assert planned(decoder(), pins={"MatMul": "chip", 3: "numpy"}).predicted_us
