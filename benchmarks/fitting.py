"""The whole arena of .tflite models in TFLite Micro, as they are and after Glassrun's search.

python -m benchmarks.fitting MODEL...

Every size is confirmed in the real runtime: the file must give the original's outputs in the arena that
Glassrun states, and must fail in 5% less. A model that cannot run as it is must run once it is mended.
"""

import sys
import time
from pathlib import Path

import engine
from engine.cli.console import table
from tests.micro_oracle import micro_outputs

COLUMNS = ("Model", "Arena", "Verdict", "Smallest", "Ratio", "Extra compute", "Search", "Confirmed")


def confirmed(data: bytes, arena: int, expected: bytes | None) -> bool:
    return expected is not None and micro_outputs(data, arena) == expected != micro_outputs(data, int(arena * 0.95))


def measure(model: Path) -> tuple[list[str], bool]:
    """Returns the model's row, and whether the runtime agrees with it."""
    data = model.read_bytes()
    expected = micro_outputs(data)
    start = time.perf_counter()
    verdict = engine.fit(data, cpu="host")
    judged = time.perf_counter()
    if verdict.missing_kernels or verdict.failure:
        copy = engine.fit(data, "1G", cpu="host", search=True, mend=True)
        runs = copy.fits and micro_outputs(copy.data, copy.arena_bytes) is not None
        outcome = f"runs once mended, in {copy.arena_bytes:,}" if runs else f"does not run: {copy.failure}"
        return [model.stem, "", f"{judged - start:.1f} s", "", "", "", "", outcome], runs == copy.fits
    smallest = engine.fit(data, cpu="host", search=True)
    searched = time.perf_counter()
    agrees = confirmed(data, verdict.arena_bytes, expected) and confirmed(smallest.data, smallest.arena_bytes, expected)
    row = [
        model.stem,
        f"{verdict.arena_bytes:,}",
        f"{judged - start:.1f} s",
        f"{smallest.arena_bytes:,}",
        f"{smallest.arena_bytes / verdict.arena_bytes:.2f}",
        f"{smallest.extra_compute:.1%}",
        f"{searched - judged:.1f} s",
        "yes" if agrees else "NO",
    ]
    return row, agrees


def main(models: list[Path]) -> None:
    rows, agreements = zip(*map(measure, models), strict=True)
    table(COLUMNS, rows)
    sys.exit(not all(agreements))


if __name__ == "__main__":
    main([Path(name) for name in sys.argv[1:]])
