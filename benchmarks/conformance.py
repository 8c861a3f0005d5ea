"""ONNX's operator cases, run through `engine.onnx_backend` and judged by the suite's own comparison.

python -m benchmarks.conformance [PATTERN] [--backends numpy,opencl] [--list]
"""

import argparse
import re
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import onnx
from onnx import numpy_helper
from onnx.backend.test.runner import Runner

from engine import GlassrunError, onnx_backend

# The cases that run without complaint and give another answer than the suite's: a pattern of their names, and why.
KNOWN_DIFFERENCES = {
    r"test_bernoulli.*": "The outputs are random. The case holds one draw of a generator whose state it does not give.",
    r"test_attention_4d_causal_fp16(_expanded)?": (
        "Two of 192 values are two float16 steps away: we round once for each operation, from float32."
    ),
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "The case counts the cells that `ceil_mode` adds beyond the padding. Like onnxruntime, we do not."
    ),
    r"test_logsoftmax_small_log_probability_.*_expanded.*": (
        "The expanded graph takes Log(1 + tiny), which is 0 in its type. The LogSoftmax operator itself passes."
    ),
    r"test_loop16_seq_none": "The values are right, but the suite's comparison cannot take a scalar inside a sequence.",
}


class Verdict(StrEnum):
    OWN = "pass on our own kernels alone"
    REFERENCE = "pass with the reference backend"
    REFUSED = "stop with an error of ours"
    DIFFERENT = "differ, for a listed cause"
    WRONG = "differ, and nobody knows why"
    CRASHED = "crash"


@dataclass(frozen=True)
class Outcome:
    case: str
    verdict: Verdict
    detail: str = ""


def operator_cases() -> list[Any]:
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):  # the cases overflow and divide by zero on purpose
        return list(collect_testcases(None))


def judge(case: Any, backends: Sequence[str] = ("numpy",)) -> Outcome:
    try:
        prepared = onnx_backend.prepare(case.model, backends=backends)
        results = [prepared.run(inputs) for inputs, _ in case.data_sets]
    except GlassrunError as error:
        return Outcome(case.name, Verdict.REFUSED, str(error))
    except Exception as error:
        return Outcome(case.name, Verdict.CRASHED, repr(error))
    try:
        for outputs, (_, expected) in zip(results, case.data_sets, strict=True):
            arrays = [numpy_helper.to_array(y) if isinstance(y, onnx.TensorProto) else y for y in expected]
            Runner.assert_similar_outputs(arrays, outputs, case.rtol, case.atol)
    except (AssertionError, AttributeError, TypeError) as error:
        for pattern, cause in KNOWN_DIFFERENCES.items():
            if re.fullmatch(pattern, case.name):
                return Outcome(case.name, Verdict.DIFFERENT, cause)
        return Outcome(case.name, Verdict.WRONG, " ".join(str(error).split()))
    lowered = prepared.plan.lowered
    borrowed = sorted(
        {unit.label for index, unit in lowered.units.items() if lowered.backends[index].name == "reference"}
    )
    return Outcome(case.name, Verdict.REFERENCE if borrowed else Verdict.OWN, ", ".join(borrowed))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("pattern", nargs="?", default="", help="run only the cases whose names match")
    parser.add_argument("--backends", default="numpy")
    parser.add_argument("--list", action="store_true", help="also name the cases that need the reference backend")
    arguments = parser.parse_args()

    cases = [case for case in operator_cases() if re.search(arguments.pattern, case.name)]
    outcomes = [judge(case, arguments.backends.split(",")) for case in cases]
    unlisted = {Verdict.OWN} if arguments.list else {Verdict.OWN, Verdict.REFERENCE}
    for outcome in outcomes:
        if outcome.verdict not in unlisted:
            print(f"{outcome.verdict.name:9} {outcome.case}: {outcome.detail[:240]}")
    counts = Counter(outcome.verdict for outcome in outcomes)
    print(f"\nOf {len(cases):,} operator cases of onnx {onnx.__version__}:")
    for verdict in Verdict:
        print(f"{counts[verdict]:7,} {verdict}")


if __name__ == "__main__":
    main()
