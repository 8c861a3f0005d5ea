"""What the generator hands to the device: a kernel's source, its arguments and its size."""

import hashlib
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property

from engine.ir import Array, Operand


@dataclass(frozen=True)
class Table:
    """A read-only array that a kernel needs: `make(*arguments)`, with each constant operand replaced by its value.

    It is made only when the kernel is compiled, and once for all plans, since equal tables have equal contents.
    """

    make: Callable[..., Array]
    arguments: tuple[Hashable, ...]


@dataclass(frozen=True)
class Alarm:
    """A flag that a kernel raises when its input is invalid."""

    message: str


Argument = Operand | Table | Alarm


@dataclass(frozen=True)
class Launch:
    kind: str
    comment: str
    parameters: tuple[str, ...]
    body: str
    functions: tuple[str, ...]  # the macros and the helpers that it needs
    arguments: tuple[Argument, ...]
    items: int
    group: int  # the most work items to a group
    workspace: Operand | None = None  # the argument, if any, that is scratch memory

    @cached_property
    def name(self) -> str:
        """The same for all launches that can share a kernel."""
        text = "\n".join((*self.functions, self.comment, *self.parameters, self.body))
        return f"{self.kind}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"

    @property
    def source(self) -> str:
        comment = "".join(f"// {line}\n" for line in self.comment.splitlines())
        parameters = ",\n    ".join((*self.parameters, "const int items"))
        guard = "    if (get_global_id(0) >= items) return;\n"
        return f"{comment}__kernel void {self.name}(\n    {parameters})\n{{\n{guard}{self.body}}}\n"


def program_source(launches: Iterable[Launch]) -> str:
    """A whole program, with each kernel and each helper once."""
    distinct = {launch.name: launch for launch in launches}.values()
    functions = dict.fromkeys(function for launch in distinct for function in launch.functions)
    return "\n".join((*functions, *(launch.source for launch in distinct)))
