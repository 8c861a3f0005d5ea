import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, ExecTime, Record, Source, stored_times
from engine.timing.store import store_path, store_times

pytestmark = pytest.mark.usefixtures("empty_home")


class Chip(NamedTuple):
    name: str
    identity: str
    emulated: bool = False

    def has_kernel(self, type, quantized):
        return False


HOST = Chip("numpy", "a processor")
DEVICE = Chip("opencl", "a device, kernels 1")
NEWER_KERNELS = Chip("opencl", "a device, kernels 2")

WRITER = """
import os, signal, sys
from tests.timing.test_store import Chip
from engine.timing import ExecTime, Record
from engine.timing.store import store_times

if sys.argv[1] == "killed":
    os.fsync = lambda descriptor: (os.ftruncate(descriptor, 20), os.kill(os.getpid(), signal.SIGKILL))
host = Chip("numpy", "a processor")
for size in range(20):
    store_times(ExecTime([Record("numpy", sys.argv[1], size, 1)]), [host])
"""


def one(size=100, us=5.0):
    return ExecTime([Record("numpy", "Relu", size, us, source=Source.MEASURED, signature=f"Relu({size})")])


def start_writer(name):
    return subprocess.Popen([sys.executable, "-c", WRITER, name], env={**os.environ, "PYTHONPATH": ":".join(sys.path)})


def test_reading_an_empty_home_writes_nothing(empty_home):
    assert len(stored_times([HOST])) == 0
    assert not empty_home.exists()


def test_a_new_measurement_replaces_the_old_and_keeps_the_rest():
    for times in (one(100, 5), one(200, 9), one(100, 6)):
        store_times(times, [HOST])
        stored = stored_times([HOST])
    assert [(record.size, record.us) for record in stored] == [(100, 6), (200, 9)]


def test_changing_what_was_read_does_not_change_the_store():
    store_times(one(), [HOST])
    stored_times([HOST]).record_not_implemented("numpy", "Relu")
    assert list(stored_times([HOST])) == list(one())


def test_an_old_not_implemented_never_bars_a_new_kernel():
    times = one()
    times.record_not_implemented("opencl", "TopK")
    times.record_permute("numpy", "opencl", 100, 3)
    store_times(times, [HOST, DEVICE])
    assert stored_times([HOST, DEVICE]).lookup("opencl", "TopK", 1) is NOT_IMPLEMENTED
    assert stored_times([HOST, DEVICE]).lookup_permute("numpy", "opencl", 100).us == 3
    later = stored_times([HOST, NEWER_KERNELS])
    assert later.lookup("opencl", "TopK", 1) is NEVER_MEASURED
    assert list(later) == list(one())


def test_writers_in_threads_and_processes_lose_nothing():
    processes = [start_writer("Add"), start_writer("Mul")]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda size: store_times(one(size), [HOST]), range(20)))
    assert [process.wait() for process in processes] == [0, 0]
    assert len(stored_times([HOST])) == 60


def test_a_kill_in_mid_write_leaves_the_old_store_and_no_lock():
    store_times(one(), [HOST])
    assert start_writer("killed").wait() == -9
    stored = stored_times([HOST])
    assert (list(stored), stored.notes) == (list(one()), ())
    store_times(one(200), [HOST])
    assert len(stored_times([HOST])) == 2


@pytest.mark.parametrize("read_first", [True, False])
def test_damaged_stores_are_set_aside_and_reported(read_first):
    store_times(one(), [HOST])
    path = store_path(HOST)
    damages = [path.read_bytes()[:50], b"", b"\xff\x00\xfe", b'{"format": "glassrun-exec-time", "version": 1}']
    for damage in damages:
        path.write_bytes(damage)
        if read_first:
            assert len(stored_times([HOST])) == 0
        store_times(one(200), [HOST])
    assert [kept.read_bytes() for kept in sorted(path.parent.glob("*.damaged-*"))] == damages
    stored = stored_times([HOST])
    assert list(stored) == list(one(200))
    assert len(stored.notes) == len(damages)
    assert f"set aside as {path}.damaged-1" in stored.notes[0]


def test_a_newer_store_is_left_alone():
    store_times(one(), [HOST])
    newer = json.dumps({"format": "glassrun-exec-time", "version": 2, "records": {"a new": "shape"}})
    store_path(HOST).write_text(newer)
    assert "version 2" in stored_times([HOST]).notes[0]
    assert "not stored" in store_times(one(), [HOST])[0]
    assert store_path(HOST).read_text() == newer


def test_a_home_that_cannot_be_written_to_is_reported(empty_home):
    empty_home.write_text("a file where the folder should be")
    assert "not stored" in store_times(one(), [HOST])[0]
    assert len(stored_times([HOST])) == 0
