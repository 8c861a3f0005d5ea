"""A plan as JSON values. Keys are only ever added; `VERSION` would change if one had to change its meaning."""

from dataclasses import asdict
from typing import Any

from engine.backends.ethos_u.memory import FixedMemory
from engine.backends.ethos_u.report import Report
from engine.compiler.arenas.allocation import Arena
from engine.compiler.blueprint import Blueprint
from engine.ir import UNRANKED, Operand, OperandIndex, OperationIndex, Role
from engine.reasons import assumptions, outside_arenas, placement_reasons

VERSION = 1


def plan_dict(plan: Blueprint) -> dict[str, Any]:
    graph, schedule = plan.graph, plan.placement.schedule
    reasons, fixed = placement_reasons(plan), plan.fixed_memory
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
        "inputs": {graph.operands[index].name: int(index) for index in graph.inputs},
        "outputs": dict(zip(graph.output_names, map(int, graph.outputs), strict=True)),
        "operations": [_operation(plan, index, reasons[index]) for index in graph.operations],
        "operands": [_operand(plan, operand) for operand in graph.operands.values()],
        "arenas": _fixed_arenas(fixed) if fixed else [_arena(arena) for arena in plan.memory.arenas],
        **({"vela": _vela(plan.vela)} if plan.vela else {}),
    }


def _operation(plan: Blueprint, index: OperationIndex, reason: str) -> dict[str, Any]:
    operation, span = plan.graph.operations[index], plan.timeline[index]
    location = plan.lowered.operation_location(index)
    return {
        "id": int(index),
        "name": operation.name,
        "type": operation.type,
        "label": plan.lowered.label(index),
        "members": [{"id": origin.index, "type": origin.type, "name": origin.name} for origin in operation.origins],
        "backend": location.backend,
        "layout": str(location.layout),
        "inputs": _ids(operation.inputs),
        "outputs": _ids(operation.outputs),
        "start_us": span.start_us,
        "end_us": span.end_us,
        "time_source": str(span.source),
        "view": index in plan.memory.elided and not plan.fixed_memory,
        "reason": reason,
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
        "state": operand.role is Role.STATE,
        "dynamic": operand.dynamic,
    }


def _arena(arena: Arena) -> dict[str, Any]:
    return {
        "backend": arena.memory.name,
        "bytes": arena.nbytes,
        "lower_bound": arena.allocation.lower_bound,
        "planner": arena.allocation.planner,
        "optimal": arena.allocation.optimal,
        "buffers": [
            {
                "operands": _ids(tuple(buffer.operands)),
                "offset": buffer.offset,
                "size": buffer.size,
                "lower": buffer.lower,
                "upper": buffer.upper,
            }
            for buffer in arena.buffers
        ],
    }


def _fixed_arenas(memory: FixedMemory) -> list[dict[str, Any]]:
    """Their steps are Vela's own, so their buffers have a key of their own."""
    return [
        {
            "backend": name,
            "bytes": nbytes,
            "lower_bound": None,
            "planner": memory.source,
            "optimal": False,
            "buffers": [],
            "fixed_buffers": [asdict(buffer) for buffer in memory.buffers[name]],
        }
        for name, nbytes in memory.arenas.items()
    ]


def _vela(report: Report) -> dict[str, Any]:
    return {
        **{key: getattr(report, key) for key in ("version", "system_config", "memory_mode", "clock_hz", "npu_us")},
        "cycles": report.total_cycles,
        "memory_bytes": dict(report.memory.used),
        "cpu_operations": [{"id": number, **asdict(refused)} for number, refused in report.refused.items()],
    }


def _ids(indices: tuple[OperandIndex | None, ...]) -> list[int | None]:
    return [None if index is None else int(index) for index in indices]
