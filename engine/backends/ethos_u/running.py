"""Runs Vela in a child process, under a time limit, and caches its results."""

import csv
import hashlib
import json
import re
from collections.abc import Collection
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from engine.backends.ethos_u import CONFIG_FILE, EthosU
from engine.backends.ethos_u.ini import plain, vela_version
from engine.common.cache import DiskCache
from engine.common.children import Reply, ask, last_words
from engine.errors import BackendError
from engine.formats.tflite.default_options import with_default_options

CHILD = Path(__file__).with_name("child.py")
CACHE = DiskCache("vela", 512 << 20)
CACHE_VERSION = 1  # of `VelaOutput`
EXCEPTION_NAMES = re.compile(r"[\w.]*Error: ")  # they mean nothing to a user


class VelaOutput(msgspec.Struct, frozen=True):
    """What one run of Vela gave, in its own terms."""

    model: bytes  # the compiled file
    log: str
    summary: dict[str, str]  # the one row of its summary CSV
    sources: list[dict[str, str]]  # the file's operators
    layers: list[tuple[str, str, str, int]]  # in running order: the source's id, a type, an output's name, cycles
    tensors: list[dict[str, str]]


def run_vela(model: bytes, digest: str, chip: EthosU, ignored: Collection[str] = ()) -> VelaOutput:
    """`digest` names the user's model that `model` came from. Vela must leave the `ignored` types on the CPU."""
    arguments = chip.arguments() + [f"--ignore-ops={type}" for type in sorted(ignored)]
    question = (CACHE_VERSION, vela_version(), hashlib.sha256(model).hexdigest(), arguments, chip.config)
    if cached := CACHE.get(question, digest):
        return msgspec.msgpack.decode(cached, type=VelaOutput)
    try:
        with TemporaryDirectory(prefix="glassrun-vela-") as folder:
            output = _run(model, chip, arguments, Path(folder))
    except OSError as error:
        raise BackendError(
            f"{vela_version()} could not be run, because its files cannot be written: {error.strerror}. "
            "Make room on the disk, or set TMPDIR to another folder."
        ) from None
    CACHE.put(question, msgspec.msgpack.encode(output), digest)
    return output


def _run(model: bytes, chip: EthosU, arguments: list[str], folder: Path) -> VelaOutput:
    (folder / "model.tflite").write_bytes(with_default_options(model))
    (folder / CONFIG_FILE).write_text(plain(chip.config or ""), encoding="utf-8")
    reply = ask([CHILD, "model.tflite", "--output-dir=.", *arguments], time_limit=chip.time_limit, folder=folder)
    log = reply.output.decode(errors="replace").replace("\r\n", "\n")
    if not reply.answered:
        raise _failure(reply, log, chip)
    summary = next(folder.glob("model_summary_*.csv")).read_text(encoding="utf-8")
    tables = json.loads((folder / "tables.json").read_bytes())
    tables["layers"] = list(map(tuple, tables["layers"]))
    compiled = (folder / "model_vela.tflite").read_bytes()
    return VelaOutput(compiled, log, next(csv.DictReader(summary.splitlines())), **tables)


def _failure(reply: Reply, log: str, chip: EthosU) -> BackendError:
    if reply.timed_out:
        return BackendError(
            f"{vela_version()} did not finish within {chip.time_limit:g} s, and was stopped. "
            "Give it longer: the command's option is --vela-time-limit."
        )
    if reply.refused:
        cause = EXCEPTION_NAMES.sub("", reply.cause or last_words(log.strip().rpartition("\n")[2]))
        return BackendError(
            f"{vela_version()} could not compile the model for {chip.name}: {cause}. "
            "Check the model and Vela's settings, or choose another backend."
        )
    return BackendError(
        f"{vela_version()} gave no answer: {reply.cause}. Check that there is room on the disk and in memory, "
        "and that the package ethos-u-vela is intact."
    )
