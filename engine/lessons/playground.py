"""A graph that a student edits as text, and sees planned."""

from engine.ir import Graph
from engine.lessons.lesson import Attempt
from engine.plan.compiling import compile
from engine.plan.plan import Plan
from engine.timing import ExecTime

BACKENDS = ("numpy", "gpu")
GRAPH = """\
input image: float32[1,16,64,64]
a = Conv(image, random[64,16,5,5])
b = Relu(a)
# The GPU has no Erf. Try Tanh.
c = Erf(b)
d = Conv(c, random[64,64,3,3])
output d
"""
HELP = (
    "Each line is an `input`, an ONNX operation, or the list of `output`s. `random[...]` makes weights. "
    "The plan uses numpy and a fictional GPU."
)


class Playground(Attempt, frozen=True):
    text: str = GRAPH


def planned(graph: Graph) -> Plan:
    return compile(graph, BACKENDS, ExecTime())
