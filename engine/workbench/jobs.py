"""Background jobs that report their progress and can be cancelled."""

import logging
from collections.abc import Callable
from threading import Event, Thread
from threading import enumerate as all_threads
from typing import Generic, TypeVar

from engine.common.progress import Progress
from engine.errors import GlassrunError

THREAD_NAME = "glassrun job"

Result = TypeVar("Result")


class _Cancelled(BaseException):
    """It is not an Exception, so that no handler mistakes it for a failing kernel."""


class Job(Generic[Result]):
    """Once it has finished, it has a `result` or else an `error`."""

    result: Result

    def __init__(self, title: str, work: Callable[[Progress], Result]) -> None:
        self.title = title
        self.fraction, self.doing = 0.0, ""
        self.error: str | None = None
        self._work = work
        self._thread = Thread(target=self._run, name=THREAD_NAME, daemon=True)
        self._cancelled, self._finished = Event(), Event()

    def start(self) -> None:
        """A second call does nothing."""
        if self._thread.ident is None:
            self._thread.start()

    def cancel(self) -> None:
        """The job counts as finished at once, and its work stops when it next reports progress."""
        if not self._finished.is_set():
            self.error = "Cancelled."
            self._cancelled.set()
            self._finished.set()

    @property
    def cancelled(self) -> bool:
        return self._cancelled.is_set()

    def finished(self, wait: float = 0) -> bool:
        return self._finished.wait(wait)

    def _report(self, fraction: float, doing: str) -> None:
        if self._cancelled.is_set():
            raise _Cancelled
        self.fraction, self.doing = min(max(fraction, 0.0), 1.0), doing

    def _run(self) -> None:
        try:
            self._report(0, "")
            self.result = self._work(self._report)
        except _Cancelled:
            pass
        except Exception as error:
            self.error = message_for(error)
        finally:
            self._finished.set()


def after_running_jobs(action: Callable[[], object]) -> None:
    """Calls it once everybody's present jobs have stopped, also the cancelled ones. Without jobs, it does nothing."""
    running = [thread for thread in all_threads() if thread.name == THREAD_NAME and thread.is_alive()]

    def wait_and_act() -> None:
        for thread in running:
            thread.join()
        action()

    if running:
        Thread(target=wait_and_act, daemon=True).start()


def message_for(error: Exception) -> str:
    """The message to show to the user. For an internal error, the traceback goes only to the log."""
    if isinstance(error, GlassrunError):
        return str(error)
    if isinstance(error, MemoryError):
        return "This machine ran out of memory. Try smaller input shapes, or a smaller model."
    logging.getLogger("glassrun").error("An unexpected error", exc_info=error)
    return f"Glassrun had an internal error ({type(error).__name__}). Please report it with the server's log."
