from concurrent.futures import ThreadPoolExecutor

import pytest

from engine.views.graph.graphviz import Graphviz, LayoutError


@pytest.fixture
def graphviz():
    graphviz = Graphviz()
    yield graphviz
    assert graphviz.idle.finish(60).answered, "the child ends when its stdin closes"


def drawn(graphviz, name, time_limit=60):
    return graphviz.render(f'digraph {{ "{name}" -> b }}', "svg", time_limit)


def test_one_child_serves_many_layouts_and_keeps_nothing_of_them(graphviz):
    first, child = drawn(graphviz, "größe"), graphviz.idle
    assert "größe" in first
    assert "größe" not in drawn(graphviz, "other")
    assert drawn(graphviz, "größe") == first
    assert graphviz.idle is child


def test_a_child_that_died_while_idle_is_replaced(graphviz):
    first = drawn(graphviz, "a")
    graphviz.idle.stop()
    assert drawn(graphviz, "a") == first


def test_a_failure_names_its_cause_and_does_not_reach_the_next_layout(graphviz):
    first = drawn(graphviz, "a")
    nodes = " ".join(map(str, range(200)))
    with pytest.raises(LayoutError, match=r"did not finish within 0\.01 s"):
        graphviz.render(f"digraph {{ {{{nodes}}} -> {{{nodes}}} }}", "svg", 0.01)
    assert drawn(graphviz, "a") == first
    with pytest.raises(LayoutError, match="Invalid Input"):
        graphviz.render("digraph { a -> }", "svg", 60)
    assert drawn(graphviz, "a") == first


def test_threads_get_their_own_layouts(graphviz):
    names = [f"name{number}x" for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda name: drawn(graphviz, name), names))
    assert all(name in output for name, output in zip(names, outputs, strict=True))
