"""A C++ header with a model, its arena, a resolver with just its operators, and an interpreter made of the three."""

import re
from collections.abc import Iterator

from engine.backends.micro.boards import Board
from engine.backends.micro.footprint import footprint_of
from engine.backends.micro.kernels import RESOLVER_METHODS
from engine.backends.micro.tail import ArenaSize
from engine.backends.micro.targets import ANY_CPU, CMSIS_NN, CORES, HOST, REFERENCE, MicroTarget, target_of
from engine.errors import ModelError
from engine.fitting.verdict import Verdict
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.parse import parse
from engine.formats.tflite.variables import handles

BYTES_A_LINE = 16
# How the preprocessor tells the cores apart. Each stands for all that run the same kernels, and at most one test holds.
CONDITIONS = {
    "cortex-m55": "defined(__ARM_FEATURE_MVE)",
    "cortex-m4": "defined(__arm__) && defined(__ARM_FEATURE_DSP) && !defined(__ARM_FEATURE_MVE)",
    "cortex-m3": "defined(__arm__) && !defined(__ARM_FEATURE_DSP) && !defined(__ARM_FEATURE_MVE)",
    "esp32-s3": "defined(__XTENSA__)",
    HOST.cpu: "UINTPTR_MAX > 0xFFFFFFFF",
}
TEMPLATE = """\
// A model for TFLite Micro, written by Glassrun. Include this file in one source file, and then:
//
//   static {name}::Arena arena;
//   static {name}::OpResolver resolver;
//   if ({name}::RegisterOps(resolver) != kTfLiteOk) return kTfLiteError;
//   static tflite::MicroInterpreter interpreter = {name}::MakeInterpreter(resolver, arena);
//   if (interpreter.AllocateTensors() != kTfLiteOk) return kTfLiteError;
//   // Fill interpreter.input(0), call interpreter.Invoke(), and read interpreter.output(0).

#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorflow/lite/micro/micro_interpreter.h"
#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"
#include "tensorflow/lite/schema/schema_generated.h"

namespace {name} {{

// The smallest arena on the core that this is compiled for. The model was fitted for {target}.
// Do not lower it to arena_used_bytes(): the runtime needs more than that while it starts.
{sizes}

struct Arena {{
  alignas(16) std::uint8_t bytes[kArenaSize];
}};

using OpResolver = tflite::MicroMutableOpResolver<{count}>;

inline TfLiteStatus RegisterOps(OpResolver& resolver) {{
{registrations}  return kTfLiteOk;
}}

constexpr std::size_t kModelSize = {size};

alignas(16) const std::uint8_t kModel[kModelSize] = {{
{rows}
}};

static inline tflite::MicroInterpreter MakeInterpreter(
    const OpResolver& resolver, Arena& arena, tflite::MicroProfilerInterface* profiler = nullptr) {{
  auto* allocator = tflite::MicroAllocator::Create(arena.bytes, kArenaSize);
  return {{tflite::GetModel(kModel), resolver, allocator, {variables}, profiler}};
}}
{two_arenas}
}}  // namespace {name}
"""
TWO_ARENAS = """
// One Arena is too large for the board's main RAM. Put a HeadArena there instead, and a TailArena in the second RAM.
struct HeadArena {{
  alignas(16) std::uint8_t bytes[kHeadSize];
}};

struct TailArena {{
  alignas(16) std::uint8_t bytes[kTailSize];
}};

static inline tflite::MicroInterpreter MakeInterpreter(
    const OpResolver& resolver, HeadArena& head, TailArena& tail, tflite::MicroProfilerInterface* profiler = nullptr) {{
  auto* allocator = tflite::MicroAllocator::Create(tail.bytes, kTailSize, head.bytes, kHeadSize);
  return {{tflite::GetModel(kModel), resolver, allocator, {variables}, profiler}};
}}
"""


def c_header(verdict: Verdict, board: Board, name: str) -> str:
    if verdict.failure:
        raise ModelError(f"There is no header, because TFLite Micro cannot run the model: {verdict.failure}.")
    data, splits = verdict.data, board.splits(verdict.footprint.size)
    methods = [RESOLVER_METHODS[operator] for operator in verdict.operators]
    rows = (data[start : start + BYTES_A_LINE] for start in range(0, len(data), BYTES_A_LINE))
    resources = {name for graph in parse(data).subgraphs for name in handles(graph).values()}
    variables = f"tflite::MicroResourceVariables::Create(allocator, {len(resources)})" if resources else "nullptr"
    return TEMPLATE.format(
        name=_namespace(name),
        target=verdict.target,
        sizes="\n".join(_size_lines(verdict, splits)),
        variables=variables,
        two_arenas=TWO_ARENAS.format(variables=variables) if splits else "",
        count=max(len(methods), 1),
        registrations="".join(f"  if (resolver.{each}() != kTfLiteOk) return kTfLiteError;\n" for each in methods),
        size=len(data),
        rows="\n".join(f"  0x{row.hex(' ').replace(' ', ', 0x')}," for row in rows),
    )


def _size_lines(verdict: Verdict, splits: bool) -> Iterator[str]:
    """The verdict's own figure comes first. Any other build gets what the hungrier kernels of its core need."""
    bodies, offsets = parse(verdict.data).subgraphs[1:], planned_offsets(verdict.data)
    known = {each.target: each.size for each in verdict.footprints}

    def size_on(target: MicroTarget) -> ArenaSize:
        if target not in known:
            known[target] = footprint_of([verdict.graph, *bodies], offsets, target).size
        return known[target]

    branches = {_own_condition(verdict.target): [verdict.footprint.size]}
    for cpu, condition in CONDITIONS.items():
        if verdict.target.cpu != ANY_CPU or target_of(cpu) not in verdict.target.covered:
            branches.setdefault(condition, [size_on(target_of(cpu)), size_on(target_of(cpu, REFERENCE))])
    directives = [f"#{'elif' if number else 'if'} {condition}" for number, condition in enumerate(branches)]
    for directive, sizes in zip([*directives, "#else"], [*branches.values(), list(known.values())], strict=True):
        yield directive
        yield f"constexpr std::size_t kArenaSize = {max(each.total for each in sizes)};"
        if splits:
            head, tail = max(each.first for each in sizes), max(each.second for each in sizes)
            yield f"constexpr std::size_t kHeadSize = {head}, kTailSize = {tail};"
    yield "#endif"


def _own_condition(target: MicroTarget) -> str:
    """Holds in the builds that the verdict is for. TFLite Micro's own build defines CMSIS_NN if it uses that."""
    if target.cpu == ANY_CPU:
        core = "!defined(__XTENSA__)"
    elif target == HOST:
        return CONDITIONS[HOST.cpu]
    else:
        kin = (cpu for cpu in CONDITIONS if cpu in CORES)
        kind = target.core.simd, target.core.library
        core = next(CONDITIONS[cpu] for cpu in kin if (CORES[cpu].simd, CORES[cpu].library) == kind)
    if target.kernels == REFERENCE:
        return f"{core} && !defined(CMSIS_NN) && !defined(ESP_NN)"
    return f"{core} && defined(CMSIS_NN)" if target.kernels == CMSIS_NN and target.cpu != ANY_CPU else core


def _namespace(name: str) -> str:
    """The suffix keeps it apart from C++'s keywords, and from the `model` that most programs declare."""
    words = re.findall("[A-Za-z0-9]+", name)
    if not words or words[0][0].isdigit():
        words.insert(0, "model")
    return "_".join([*words, "tflite"])
