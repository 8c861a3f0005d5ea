"""Writes operators.md from the backends' own tables: `python -m docs.operators`."""

from collections.abc import Iterable
from pathlib import Path
from textwrap import fill

from onnx import defs

from benchmarks.conformance import KNOWN_DIFFERENCES
from engine.backends import opencl, reference
from engine.backends.numpy.registry import ANY_OPERATION, PLAIN, QUANTIZED
from engine.formats.onnx.opsets import RENAMED
from engine.formats.tflite import BUILTINS
from engine.ops.onnx_schema import NEWEST, has_definition

PAGE = Path(__file__).with_suffix(".md")
REWRITTEN = {"Crop": "Slice", "Scale": "Affine", "Upsample": "Resize", "com.microsoft.NhwcMaxPool": "MaxPool"}

INTRODUCTION = f"""\
# Operators

`python -m docs.operators` writes this page from the code. To add an operator, see [architecture](architecture.md).

A backend may have a kernel for a type and still refuse one operation, for its dtype, rank or an attribute. The plan
then gives the reason. What no backend runs is planned on `fake`, and runs once `engine.register` has a function for it.

| Entry | Meaning |
|---|---|
| yes | It has a kernel. For `reference`, the kernel is that of `onnx.reference`. |
| expanded | ONNX defines the operator in terms of others, and it is replaced with those before planning. |
| integer | It has a kernel for tensors that carry their own scale, as in TFLite. |

Without `integer`, numpy runs such tensors through its plain kernel, on their stored or their real values.

ONNX's operators have the meaning of opset {NEWEST}. Older forms, from opset 7 on, are upgraded before planning.
"""


def page() -> str:
    standard = {
        f"{schema.domain}.{schema.name}".lstrip(".")
        for schema in defs.get_all_schemas()
        if not schema.deprecated or schema.domain == "ai.onnx.ml"  # exporters still write its older tree ensembles
    }
    standard.remove("Constant")  # it becomes an operand
    ours = {*PLAIN, *QUANTIZED, *opencl.OPERATORS} - {ANY_OPERATION} - standard
    from_tflite = {type for type in ours if type.startswith("tflite.")}
    differences = (f"| `{pattern}` | {cause} |" for pattern, cause in KNOWN_DIFFERENCES.items())
    renamed = (f"| {old} | {new} |" for old, new in sorted((RENAMED | REWRITTEN).items()))
    sections = [
        INTRODUCTION.rstrip(),
        "## ONNX",
        _table(standard),
        "## ONNX Runtime's additions",
        _table(ours - from_tflite),
        "These are read as another operator of the same meaning:",
        "\n".join(["| In the file | In the graph |", "|---|---|", *renamed]),
        "## TFLite and Circle",
        f"These {len(BUILTINS)} operators are read. Most become the ONNX operator of the same meaning.",
        fill(", ".join(f"`{name}`" for name in BUILTINS), 120),
        "Those without one keep a type of their own:",
        _table(from_tflite),
        "## Where we differ from ONNX's operator cases",
        "`python -m benchmarks.conformance` runs them all. These run to the end, and the suite's comparison fails.",
        "\n".join(["| Cases | Cause |", "|---|---|", *differences]),
    ]
    return "\n\n".join(sections) + "\n"


def _table(types: Iterable[str]) -> str:
    rows = ["| Operator | numpy | opencl | reference |", "|---|---|---|---|"]
    for type in sorted(types, key=lambda type: ("." in type, type)):
        on_opencl = "yes" if type in opencl.OPERATORS else ""
        rows.append(f"| {type} | {_on_numpy(type)} | {on_opencl} | {'yes' if reference.implements(type) else ''} |")
    return "\n".join(rows)


def _on_numpy(type: str) -> str:
    entries = [entry for entry, table in (("yes", PLAIN), ("integer", QUANTIZED)) if type in table]
    return ", ".join(entries) or ("expanded" if has_definition(type, None) else "")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
