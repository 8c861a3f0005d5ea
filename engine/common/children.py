"""Runs a Python script in a child process, for tools that may crash, hang or print from C.

The script answers on stdout. To refuse what it was asked, it says why on stderr and exits with `REFUSAL_STATUS`. Any
other ending means that it could not be asked. Only pipes are used, so this works on a full disk too.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from queue import Empty, SimpleQueue
from subprocess import PIPE, Popen, TimeoutExpired
from threading import Thread
from typing import IO, Self

REFUSAL_STATUS = 65  # EX_DATAERR of sysexits.h. The scripts repeat it, since they start without importing Glassrun.
LONGEST_CAUSE = 600

Variables = Mapping[str, str]
Arguments = Sequence[str | Path]  # Python's own: a script or `-m` and a module, then their arguments


class ChildOutcome(Enum):
    ANSWERED = "answered"
    REFUSED = "refused"  # the only failure that says something about the question
    COULD_NOT_ASK = "could not ask"  # the child did not start, crashed, ran out of time, or failed for its own reasons


@dataclass(frozen=True)
class Reply:
    outcome: ChildOutcome
    output: bytes = b""
    cause: str = ""  # why there is no answer, as a clause
    complaints: str = ""  # all that the child printed on stderr
    timed_out: bool = False

    @property
    def answered(self) -> bool:
        return self.outcome is ChildOutcome.ANSWERED

    @property
    def refused(self) -> bool:
        return self.outcome is ChildOutcome.REFUSED


def ask(
    arguments: Arguments,
    request: bytes = b"",
    *,
    time_limit: float,
    folder: Path | None = None,
    environment: Variables | None = None,
) -> Reply:
    """Runs a child to its end, with `request` as its stdin. `environment` adds to this process's own."""
    with Child(arguments, folder, environment) as child:
        child.send(request)
        return child.finish(time_limit)


class Child:
    """A child that is spoken to while it runs. Nothing here raises for its failures: they are in its replies."""

    def __init__(self, arguments: Arguments, folder: Path | None = None, environment: Variables | None = None) -> None:
        self._requests: SimpleQueue[bytes | None] = SimpleQueue()  # None closes stdin
        self._lines: SimpleQueue[bytes] = SimpleQueue()  # an empty one ends stdout
        self._complaints = ""
        self._process: Popen[bytes] | None = None
        self._threads: list[Thread] = []
        command = [sys.executable, "-P", "-X", "utf8", *arguments]
        variables = {**os.environ, **(environment or {})}
        try:
            self._process = Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, cwd=folder, env=variables)
        except OSError as error:
            self._complaints = str(error)
            self._lines.put(b"")
            return
        # A thread serves each pipe, so that a full one blocks neither side and the time limits hold.
        self._threads = [
            Thread(target=self._write_requests, args=[self._process.stdin], daemon=True),
            Thread(target=self._read_lines, args=[self._process.stdout], daemon=True),
            Thread(target=self._read_complaints, args=[self._process.stderr], daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def send(self, request: bytes) -> None:
        self._requests.put(request)

    def next_line(self, time_limit: float | None = None) -> Reply:
        """Waits for a line of output. If the child ends instead, the reply has no output and says how it ended."""
        try:
            line = self._lines.get(timeout=time_limit)
        except Empty:
            return self._time_out(time_limit)
        if line.endswith(b"\n"):
            return Reply(ChildOutcome.ANSWERED, line)
        return self.finish(time_limit)

    def lines_so_far(self) -> Iterator[bytes]:
        """The whole lines that have arrived and were not read yet. It does not wait."""
        while not self._lines.empty():
            line = self._lines.get()
            if line.endswith(b"\n"):
                yield line

    def finish(self, time_limit: float | None = None) -> Reply:
        """Closes the child's stdin and waits for its end. The reply has all the output that was not read yet."""
        if self._process is None:
            return Reply(ChildOutcome.COULD_NOT_ASK, cause=f"it could not be started ({self._complaints})")
        self._requests.put(None)
        try:
            status = self._process.wait(time_limit)
        except TimeoutExpired:
            return self._time_out(time_limit)
        self.stop()
        output = b"".join(self._lines.get() for _ in range(self._lines.qsize()))
        words = last_words(self._complaints)
        if status == 0:
            return Reply(ChildOutcome.ANSWERED, output, complaints=self._complaints)
        if status == REFUSAL_STATUS:
            return Reply(ChildOutcome.REFUSED, output, words, self._complaints)
        ending = f"it crashed with signal {-status}" if status < 0 else f"exit status {status}"
        return Reply(ChildOutcome.COULD_NOT_ASK, output, f"{words} ({ending})" if words else ending, self._complaints)

    def stop(self) -> None:
        self._requests.put(None)
        if self._process:
            self._process.kill()
            self._process.wait()
        for thread in self._threads:
            thread.join()

    def _time_out(self, time_limit: float | None) -> Reply:
        self.stop()
        return Reply(ChildOutcome.COULD_NOT_ASK, cause=f"it did not finish within {time_limit:g} s", timed_out=True)

    def _write_requests(self, pipe: IO[bytes]) -> None:
        with suppress(OSError), pipe:  # if the child has ended, its reply says why
            for request in iter(self._requests.get, None):
                pipe.write(request)
                pipe.flush()

    def _read_lines(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._lines.put(line)
        self._lines.put(b"")

    def _read_complaints(self, pipe: IO[bytes]) -> None:
        with pipe:
            self._complaints = pipe.read().decode(errors="replace")


def last_words(text: str) -> str:
    """The end of what a child printed, on one line. Of a traceback, only the message is kept."""
    lines = text.splitlines()
    frames = [number for number, line in enumerate(lines) if line.startswith('  File "')]
    if frames:
        lines = [line for line in lines[frames[-1] :] if not line.startswith("  ")]
    return " ".join(" ".join(lines).split())[-LONGEST_CAUSE:].rstrip(".")
