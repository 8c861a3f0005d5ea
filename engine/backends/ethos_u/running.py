"""Runs Vela in a child process, under a time limit, and caches its results."""

import csv
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Collection
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from engine.backends.ethos_u import CONFIG_FILE, EthosU
from engine.backends.ethos_u.ini import plain
from engine.common.files import replace_file
from engine.common.home import home
from engine.errors import BackendError, FileFormatError

CHILD = Path(__file__).with_name("child.py")
CACHE_VERSION = 1
MOST_CACHED = 64


class VelaOutput(msgspec.Struct, frozen=True):
    """What one run of Vela gave, in its own terms."""

    model: bytes  # the compiled file
    log: str
    summary: dict[str, str]  # the one row of its summary CSV
    sources: list[dict[str, str]]  # the file's operators
    layers: list[tuple[str, str, str, int]]  # in running order: the source's id, a type, an output's name, cycles
    tensors: list[dict[str, str]]


@cache
def vela_version() -> str:
    return f"Vela {version('ethos-u-vela')}"


def run_vela(model: bytes, chip: EthosU, ignored: Collection[str] = ()) -> VelaOutput:
    """`ignored` holds the operator types that Vela must leave on the CPU."""
    arguments = chip.arguments() + [f"--ignore-ops={type}" for type in sorted(ignored)]
    question = [CACHE_VERSION, vela_version(), hashlib.sha256(model).hexdigest(), arguments, chip.config]
    entry = home() / "vela" / f"{hashlib.sha256(json.dumps(question).encode()).hexdigest()}.msgpack"
    with suppress(OSError, ValueError):  # an entry that is missing or damaged is made again
        return msgspec.msgpack.decode(entry.read_bytes(), type=VelaOutput)
    output = _run(model, chip, arguments)
    with suppress(OSError, FileFormatError):  # a read-only home only costs time
        entry.parent.mkdir(parents=True, exist_ok=True)
        replace_file(entry, msgspec.msgpack.encode(output))
        for old in sorted(entry.parent.glob("*.msgpack"), key=os.path.getmtime)[:-MOST_CACHED]:
            old.unlink()
    return output


def _run(model: bytes, chip: EthosU, arguments: list[str]) -> VelaOutput:
    with TemporaryDirectory(prefix="glassrun-vela-") as name:
        folder = Path(name)
        (folder / "model.tflite").write_bytes(model)
        (folder / CONFIG_FILE).write_text(plain(chip.config or ""), encoding="utf-8")
        command = [sys.executable, "-P", "-X", "utf8", str(CHILD), "model.tflite", "--output-dir=.", *arguments]
        try:
            child = subprocess.run(command, cwd=folder, capture_output=True, timeout=chip.time_limit, check=False)
        except subprocess.TimeoutExpired:
            raise BackendError(
                f"{vela_version()} did not finish within {chip.time_limit:g} s, and was stopped. "
                "Give it longer with --vela-time-limit."
            ) from None
        log = child.stdout.decode(errors="replace").replace("\r\n", "\n")
        if child.returncode:
            cause = _last_words(child.stderr.decode(errors="replace") or log, child.returncode)
            raise BackendError(
                f"{vela_version()} could not compile the model for {chip.name}: {cause}. "
                "Check the model and Vela's settings, or choose another backend."
            )
        summary = next(folder.glob("model_summary_*.csv")).read_text(encoding="utf-8")
        tables = json.loads((folder / "tables.json").read_bytes())
        tables["layers"] = list(map(tuple, tables["layers"]))
        compiled = (folder / "model_vela.tflite").read_bytes()
        return VelaOutput(compiled, log, next(csv.DictReader(summary.splitlines())), **tables)


def _last_words(text: str, status: int) -> str:
    """The message at the end of a traceback."""
    if status < 0:
        return f"it crashed with signal {-status}"
    lines = text.strip().splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith('  File "')]
    message = [line for line in lines[frames[-1] :] if not line.startswith("  ")] if frames else lines[-1:]
    return " ".join(" ".join(message).split())[:400].rstrip(".") or f"it exited with status {status}"
