"""A plan as JSON values. Keys are only ever added; `VERSION` would change if one had to change its meaning."""

from dataclasses import asdict
from typing import Any

from engine.backends.compilation import Compilation
from engine.compiler.arenas.memory_plan import MemoryPlan
from engine.compiler.blueprint import Blueprint
from engine.ir import UNRANKED, Operand, OperandIndex, OperationIndex, Role
from engine.memory import Arena, Buffer
from engine.modules import Group, parent_of
from engine.reasons import assumptions, outside_arenas, placement_reasons

VERSION = 1


def plan_dict(plan: Blueprint) -> dict[str, Any]:
    graph, schedule = plan.graph, plan.placement.schedule
    reasons, compilation = placement_reasons(plan), plan.compilation
    return {
        "version": VERSION,
        "model": plan.model.name,
        "scheduler": schedule.scheduler,
        "executor": str(plan.options.executor),
        "predicted_us": plan.predicted_us,
        "lower_bound_us": schedule.lower_bound,
        "optimal": plan.optimal,
        "unbudgeted_us": plan.unbudgeted_us,
        "assumptions": assumptions(plan),
        "outside_arenas": outside_arenas(plan),
        **({"bounds": {x.name: {"bound": x.high, "size": x.size} for x in graph.symbols}} if graph.symbols else {}),
        "inputs": {graph.operands[index].name: int(index) for index in graph.inputs},
        "outputs": dict(zip(graph.output_names, map(int, graph.outputs), strict=True)),
        "operations": [_operation(plan, index, reasons[index]) for index in graph.operations],
        "modules": [_module(plan, module) for module in plan.tree.modules.values()],
        "operands": [_operand(plan, operand) for operand in graph.operands.values()],
        "arenas": [_arena(plan.memory, arena) for arena in plan.memory.arenas],
        **({compilation.compiler.lower(): _compilation(compilation)} if compilation else {}),
    }


def _operation(plan: Blueprint, index: OperationIndex, reason: str) -> dict[str, Any]:
    operation, span = plan.graph.operations[index], plan.timeline[index]
    location = plan.lowered.operation_location(index)
    return {
        "id": int(index),
        "name": operation.name,
        "type": operation.type,
        "module": plan.tree.paths[index],
        "label": plan.lowered.label(index),
        "members": [{"id": origin.index, "type": origin.type, "name": origin.name} for origin in operation.origins],
        "backend": location.backend,
        "layout": str(location.layout),
        "inputs": _ids(operation.inputs),
        "outputs": _ids(operation.outputs),
        "start_us": span.start_us,
        "end_us": span.end_us,
        "time_source": str(span.source),
        "view": index in plan.memory.elided,
        "reason": reason,
    }


def _module(plan: Blueprint, module: Group) -> dict[str, Any]:
    totals = plan.totals[module]
    return {
        "path": module.path,
        "parent": None if module is plan.tree.root else parent_of(module.path),
        "like": module.like,
        "class": module.class_name,
        "operations": totals.operations,
        "time_us": totals.us,
        "weight_bytes": int(totals.weight_bytes),
        "backend_us": dict(totals.backend_us),
        "permutes": totals.permutes,
        "fallbacks": totals.fallbacks,
    }


def _operand(plan: Blueprint, operand: Operand) -> dict[str, Any]:
    location = plan.lowered.def_location(operand.index)
    return {
        "id": int(operand.index),
        "name": operand.name,
        "shape": None if operand.shape == UNRANKED else [int(n) if n >= 0 else None for n in operand.shape],
        "dtype": operand.dtype.name,
        "bytes": int(operand.nbytes),
        "backend": location.backend,
        "layout": str(location.layout),
        "constant": operand.constant,
        "state": operand.role in (Role.STATE, Role.CACHE),
        "dynamic": operand.dynamic,
    }


def _arena(memory: MemoryPlan, arena: Arena) -> dict[str, Any]:
    """`buffers` count the plan's steps, so buffers that count other steps have a key of their own."""
    entry = {
        "backend": arena.memory.name,
        "bytes": arena.nbytes,
        "lower_bound": None if arena.fixed else arena.allocation.lower_bound,
        "planner": arena.allocation.planner,
        "optimal": arena.allocation.optimal,
    }
    if arena.own_steps:
        buffers = [
            {"name": buffer.name, "tensor": buffer.tensor, **_extent(buffer, offset), "usage": buffer.usage}
            for buffer, offset in arena.placed()
        ]
        return entry | {"buffers": [], "fixed_buffers": buffers}
    buffers = [
        {"operands": _ids(tuple(memory.operands_in(buffer))), **_extent(buffer, offset)}
        for buffer, offset in arena.placed()
    ]
    return entry | {"buffers": buffers}


def _extent(buffer: Buffer, offset: int) -> dict[str, Any]:
    return {"offset": offset, "size": buffer.size, "lower": buffer.lower, "upper": buffer.upper}


def _compilation(compilation: Compilation) -> dict[str, Any]:
    return {
        "version": compilation.version,
        **compilation.settings,
        "clock_hz": compilation.clock_hz,
        "npu_us": compilation.npu_us,
        "cycles": compilation.total_cycles,
        "memory_bytes": dict(compilation.memory.used),
        "cpu_operations": [{"id": number, **asdict(refused)} for number, refused in compilation.refused.items()],
    }


def _ids(indices: tuple[OperandIndex | None, ...]) -> list[int | None]:
    return [None if index is None else int(index) for index in indices]
