"""A C++ header with a model, the size of its arena, and a resolver with just its operators."""

import re

from engine.backends.micro.kernels import RESOLVER_METHODS
from engine.errors import ModelError
from engine.fitting.verdict import Verdict

BYTES_A_LINE = 16
TEMPLATE = """\
// A model for TFLite Micro, written by Glassrun. Include this file in one source file, and then:
//
//   alignas(16) static uint8_t arena[{name}::kArenaSize];
//   static {name}::OpResolver resolver;
//   {name}::RegisterOps(resolver);
//   static tflite::MicroInterpreter interpreter(tflite::GetModel({name}::kModel), resolver, arena, sizeof arena);
//   interpreter.AllocateTensors();
{variables}
#pragma once

#include <cstddef>
#include <cstdint>

#include "tensorflow/lite/micro/micro_mutable_op_resolver.h"

namespace {name} {{

// {source}, for a 64-bit host with the reference kernels.
// A 32-bit board needs less, and optimised kernels may need more: check interpreter.arena_used_bytes().
constexpr std::size_t kArenaSize = {arena_bytes};

using OpResolver = tflite::MicroMutableOpResolver<{count}>;

inline TfLiteStatus RegisterOps(OpResolver& resolver) {{
{registrations}  return kTfLiteOk;
}}

constexpr std::size_t kModelSize = {size};

alignas(16) const std::uint8_t kModel[kModelSize] = {{
{rows}
}};

}}  // namespace {name}
"""
VARIABLES = "//\n// The model has resource variables, so the interpreter also needs a tflite::MicroResourceVariables.\n"


def c_header(verdict: Verdict, name: str) -> str:
    if verdict.failure:
        raise ModelError(f"There is no header, because TFLite Micro cannot run the model: {verdict.failure}.")
    data = verdict.data
    methods = [RESOLVER_METHODS[operator] for operator in verdict.operators]
    rows = (data[start : start + BYTES_A_LINE] for start in range(0, len(data), BYTES_A_LINE))
    return TEMPLATE.format(
        name=_namespace(name),
        variables=VARIABLES if "VAR_HANDLE" in verdict.operators else "",
        source=verdict.arena_source.capitalize(),
        arena_bytes=verdict.arena_bytes,
        count=max(len(methods), 1),
        registrations="".join(f"  if (resolver.{each}() != kTfLiteOk) return kTfLiteError;\n" for each in methods),
        size=len(data),
        rows="\n".join(f"  0x{row.hex(' ').replace(' ', ', 0x')}," for row in rows),
    )


def _namespace(name: str) -> str:
    """The suffix keeps it apart from C++'s keywords, and from the `model` that most programs declare."""
    words = re.findall("[A-Za-z0-9]+", name)
    if not words or words[0][0].isdigit():
        words.insert(0, "model")
    return "_".join([*words, "tflite"])
