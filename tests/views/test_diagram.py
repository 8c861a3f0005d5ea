from collections import Counter
from itertools import combinations

import pytest

import engine
from engine.examples import transformer
from engine.views.graph import layout
from engine.views.graph.diagram import Detail, diagram
from engine.views.parts.subject import HUGE


def edges(drawn):
    return {(drawn.boxes[a].key, drawn.boxes[b].key) for a, b in drawn.arrows}


def keys(drawn, *kinds):
    return [box.key for box in drawn.boxes if box.kind in kinds]


@pytest.fixture(scope="module")
def huge():
    return transformer(operations=2 * HUGE)


def test_edges_are_the_defs_and_uses():
    assert edges(diagram(engine.example("diamond"))) == {
        *[("%0", "@0"), ("@0", "%1"), ("%1", "@1"), ("%1", "@2"), ("@1", "%2"), ("@2", "%3")],
        *[("%2", "@3"), ("%3", "@3"), ("@3", "%4")],
    }


def test_tensors_can_be_edges():
    drawn = diagram(engine.example("diamond"), Detail(tensors=False))
    assert edges(drawn) == {("%0", "@0"), ("@0", "@1"), ("@0", "@2"), ("@1", "@3"), ("@2", "@3"), ("@3", "%4")}


def test_what_is_drawn_is_what_runs(plan):
    drawn, listed = diagram(plan), plan.to_dict()["operations"]
    assert keys(drawn, "operation", "permute") == [f"@{found['id']}" for found in listed]
    assert keys(drawn, "permute") == [f"@{found['id']}" for found in listed if found["type"] == "Permute"]
    assert keys(drawn, "permute")


def test_constants_are_folded_unless_asked_for(plan):
    constants = {str(index) for index, operand in plan.graph.operands.items() if operand.constant}
    assert constants.isdisjoint(box.key for box in diagram(plan).boxes)
    assert set(keys(diagram(plan, Detail(constants=True)), "constant")) == constants


def test_a_chain_that_only_shapes_weights_is_folded_too():
    net = engine.GraphBuilder()
    graph = net.finish(net.op("Add", net.input("x", (1, 4)), net.op("Unsqueeze", net.weights(4), [0])))
    assert keys(diagram(graph), "operation") == ["@1"]
    assert keys(diagram(graph, Detail(constants=True)), "operation") == ["@0", "@1"]


def test_a_partitions_frame_holds_just_its_operations(plan):
    drawn = diagram(plan, Detail(partitions=True, flat=True))
    framed = [[i for box in boxes for i in drawn.boxes[box].members] for boxes in drawn.frames.values()]
    assert framed == [[unit.index for unit in partition.units] for partition in plan.partitions]


def test_a_neighbourhood_goes_upstream_and_downstream_only():
    assert keys(diagram(engine.example("diamond"), Detail(around="@1", radius=1)), "operation") == ["@0", "@1", "@3"]


def test_a_shared_mask_is_drawn_beside_each_distant_user():
    graph = transformer(operations=300)
    mask = next(index for index, operand in graph.operands.items() if operand.name == "mask_bias")
    assert Counter(keys(diagram(graph, Detail(flat=True)), "copy")) == {str(mask): len(graph.uses[mask])}


def test_a_huge_graph_opens_in_boxes_that_hold_every_operation(huge):
    drawn = diagram(huge)
    assert len(drawn.boxes) <= 60
    assert sorted(index for box in drawn.boxes for index in box.members) == sorted(huge.operations)


@pytest.mark.parametrize(("time_limit", "rough"), [(60, False), (1e-4, True)])
def test_boxes_never_overlap_and_edges_go_down_even_when_graphviz_runs_out_of_time(plan, time_limit, rough):
    drawn = diagram(plan, Detail(partitions=True, flat=True))
    placed = layout.geometry(drawn, time_limit)
    assert placed.rough == rough
    for (x, y, width, height), (other_x, other_y, other_width, other_height) in combinations(placed.boxes, 2):
        assert (
            x + width <= other_x or other_x + other_width <= x or y + height <= other_y or other_y + other_height <= y
        )
    assert all(placed.boxes[source][1] < placed.boxes[target][1] for source, target in drawn.arrows)


def test_an_svg_that_takes_too_long_says_so():
    with pytest.raises(layout.LayoutError, match=r"did not finish within 0\.0001 s"):
        layout.dot_svg("digraph { a -> b }", 1e-4)
