"""Workspaces as the app makes them."""

from onnx import TensorProto, helper

from engine.timing import ExecTime
from engine.workbench import controls
from engine.workbench.controls import first_setup
from engine.workbench.history import History
from engine.workbench.sources import ModelSource
from engine.workbench.visits import Visitor
from engine.workbench.workspace import Workspace

TEXT = """input x: float32[n,8,16,16]
a = Conv(x, random[8,8,3,3], pads=[1,1,1,1])
b = Erf(a)
c = Conv(b, random[8,8,3,3])
d = Conv(c, random[8,8,3,3])
output d
"""


def opened(example=None, **source):
    return Workspace(History(first_setup(ModelSource(example=example, **source))))


def settled(space):
    space.wait()
    return space


def table(*rows):
    return ExecTime.load("\n".join(["backend,operation,size,us", *rows]).encode())


def essence(space):
    """All that a plan decided, and what it decided from."""
    plan = space.plan
    return plan.to_dict(), [backend.identity for backend in plan.options.backends], list(plan.options.times)


def onnx_file(number):
    """A tiny model, with other bytes for each number."""
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 4]) for name in "xy")
    weights = helper.make_tensor("w", TensorProto.FLOAT, [4], [number, 2, 3, 4])
    nodes = [helper.make_node("Mul", ["x", "w"], ["m"]), helper.make_node("Tanh", ["m"], ["y"])]
    return helper.make_model(helper.make_graph(nodes, "model", [x], [y], [weights])).SerializeToString()


class Tab:
    """A browser's tab, without the browser. With no `id`, it is a new person's."""

    def __init__(self, id=None, query=None, page="Overview"):
        self.visitor = Visitor(id)
        self.space = self.visitor.arrive({"model": "diamond"} if query is id is None else query or {}, False, page)

    def done(self):
        """What the app does at the end of each run."""
        self.visitor.save(settled(self.space))
        return self

    def query(self, page="Overview"):
        return self.visitor.own_address(self.space, page)

    def new_tab(self, query=None, page="Overview"):
        return Tab(self.visitor.id, query, page)

    def reload(self, page="Overview"):
        """A restart of the server is the same to a tab."""
        self.__init__(self.visitor.id, self.query(page), page)
        return self.done()

    def upload(self, name, data):
        controls.open_files(self.space, {name: data})
        return self.done()

    def file(self, name):
        return next(file for file in self.space.person.own.uploads if file.name == name)

    def forget(self, name):
        controls.forget(self.space, self.file(name))
        return self.done()

    @property
    def names(self):
        return {file.name for file in self.space.person.own.uploads}
