"""What the generator hands to the device: a kernel's source, its arguments and its size."""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files

from engine.ir import Array, Operand

BATCH_SOURCE = files(__package__).joinpath("batch.cl").read_text(encoding="utf-8")
BATCH_KERNEL = "run_batch"


@dataclass(frozen=True)
class KernelTable:
    """A read-only array that a kernel needs: `make(*arguments)`, with each constant operand replaced by its value.

    It is made only when the kernel is compiled, and once for all plans, since equal tables have equal contents.
    """

    make: Callable[..., Array]
    arguments: tuple[Hashable, ...]


@dataclass(frozen=True)
class ErrorFlag:
    """A flag that a kernel raises when its input is invalid."""

    message: str


@dataclass(frozen=True)
class RunLengths:
    """The sizes of the bounded dimensions in the current run."""


Argument = Operand | KernelTable | ErrorFlag | RunLengths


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
    batched: bool = False  # whether it is a function for `batch.cl` to call, and not a kernel of its own

    @cached_property
    def number(self) -> int:
        """A hash of the source, so launches that can share a kernel have the same number."""
        text = "\n".join((*self.functions, self.comment, *self.parameters, self.body, BATCH_SOURCE * self.batched))
        return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])

    @cached_property
    def name(self) -> str:
        return f"{self.kind}_{self.number:016x}"

    @property
    def source(self) -> str:
        comment = "".join(f"// {line}\n" for line in self.comment.splitlines())
        parameters = ",\n    ".join((*self.parameters, "const int id" if self.batched else "const int items"))
        if self.batched:
            return f"{comment}BATCHED void {self.name}(\n    {parameters})\n{{\n{self.body}}}\n"
        guard = "    const int id = get_global_id(0);\n    if (id >= items) return;\n"
        return f"{comment}__kernel void {self.name}(\n    {parameters})\n{{\n{guard}{self.body}}}\n"


def program_source(launches: Iterable[Launch]) -> str:
    """A whole program, with each kernel and each helper once."""
    distinct = list({launch.name: launch for launch in launches}.values())
    functions = dict.fromkeys(function for launch in distinct for function in launch.functions)
    entry_point = [_dispatcher(distinct), BATCH_SOURCE] if distinct[0].batched else []
    return "\n".join((*functions, *(launch.source for launch in distinct), *entry_point))


def kernel_names(source: str) -> list[str]:
    """The names of the launches that a program holds."""
    return re.findall(r"^(?:__kernel|BATCHED) void (\w+_[0-9a-f]{16})\(", source, re.MULTILINE)


def _dispatcher(launches: Iterable[Launch]) -> str:
    """The function that calls a launch by its number, with arguments from an array of words."""
    cases = []
    for launch in launches:
        words = [
            f"(__global void *)words[{position}]" if "*" in parameter else f"words[{position}]"
            for position, parameter in enumerate(launch.parameters)
        ]
        cases.append(f"    case {launch.number:#x}UL: {launch.name}({', '.join((*words, 'id'))}); break;\n")
    header = "static void run_item(const ulong number, __global const ulong *words, const int id)"
    return f"{header}\n{{\n    switch (number) {{\n{''.join(cases)}    }}\n}}\n"
