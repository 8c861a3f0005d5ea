import pytest

import engine
from engine.frontend.builder import GraphBuilder
from engine.partition.fusion import MOST_MEMBERS, fuse


def fused(build, shape=(1, 4, 6, 6), kind=lambda index: 0):
    builder = GraphBuilder()
    results = build(builder, builder.input("x", shape))
    graph = builder.finish(*results) if isinstance(results, list) else builder.finish(results)
    return [(unit.pattern, unit.lead.type, unit.label) for unit in fuse(graph, kind)]


def layer_norm(b, x):
    centred = b.op("Sub", x, b.op("ReduceMean", x, [-1]))
    variance = b.op("ReduceMean", b.op("Mul", centred, centred), [-1])
    return b.op("Div", centred, b.op("Sqrt", variance))


def test_a_residual_sum_goes_with_its_product_and_the_layer_norm_stands_alone():
    assert fused(lambda b, x: layer_norm(b, b.op("Add", b.op("MatMul", x, b.weights(6, 6)), x))) == [
        ("epilogue", "MatMul", "MatMul+Add"),
        ("rows", "ReduceMean", "ReduceMean+Sub+Mul+ReduceMean+Sqrt+Div"),
    ]


def test_reductions_over_different_axes_are_parted():
    units = fused(lambda b, x: b.op("Softmax", b.op("Softmax", x, axis=1), axis=2))
    assert [label for *_, label in units] == ["Softmax", "Softmax"]


def test_a_channel_shuffle_joins_the_convolution_before_it():
    def build(b, x):
        groups = b.op("Reshape", b.conv(x, 6), [1, 2, 3, 6, 6])
        return b.conv(b.op("Reshape", b.op("Transpose", groups, perm=[0, 2, 1, 3, 4]), [1, 6, 6, 6]), 2)

    assert [label for *_, label in fused(build)] == ["Conv+Reshape+Transpose+Reshape", "Conv"]


def test_a_plain_reshape_is_left_to_become_a_view():
    units = fused(lambda b, x: b.op("Relu", b.op("Reshape", b.op("Exp", x), [-1])))
    assert [label for *_, label in units] == ["Exp", "Reshape", "Relu"]


def test_a_unit_has_one_heavy_member_at_most():
    units = fused(lambda b, x: b.op("Add", b.conv(x, 4), b.conv(x, 4)))
    assert [label for *_, label in units] == ["Conv", "Conv+Add"]


def test_what_is_broadcast_or_is_an_output_stays_outside():
    def build(b, x):
        shown = b.op("Relu", x)
        return [shown, b.op("Mul", shown, b.op("Sigmoid", b.input("gate", (4, 1, 1))))]

    assert [label for *_, label in fused(build)] == ["Relu", "Sigmoid", "Mul"]


def test_only_operations_of_one_kind_fuse():
    units = fused(lambda b, x: b.op("Neg", b.op("Abs", b.op("Exp", x))), kind=lambda index: index > 0)
    assert units == [("single", "Exp", "Exp"), ("elementwise", "Abs", "Abs+Neg")]


@pytest.mark.parametrize("name", ["transformer", "small_unet", "residual_block", "branching_cnn"])
def test_units_cover_the_graph_in_order_and_each_has_a_single_exit(name):
    graph = engine.example(name)
    units = fuse(graph, lambda index: 0)
    order = [member.index for unit in units for member in unit.members]
    assert sorted(order) == sorted(graph.operations)
    assert all(order.index(before) < order.index(index) for index in order for before in graph.predecessors[index])
    for unit in units:
        assert len(unit.members) <= MOST_MEMBERS
        for member in unit.members[:-1]:
            assert graph.uses[member.output().index] <= {other.index for other in unit.members}
            assert member.output().index not in graph.outputs
