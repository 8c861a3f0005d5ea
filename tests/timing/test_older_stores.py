import hashlib
import json
import shutil
from pathlib import Path

import pytest

import engine
from engine.backends import resolve
from engine.backends.numpy.backend import NumpyBackend
from engine.backends.opencl import kernels
from engine.backends.opencl.backend import KERNELS_VERSION
from engine.backends.opencl.codegen.target import Target
from engine.cli import main
from engine.common.home import home
from engine.timing import NEVER_MEASURED, NOT_IMPLEMENTED, stored_times
from engine.timing.store import CURRENT, OLDER_KERNELS, all_stores, store_times

pytestmark = pytest.mark.usefixtures("empty_home")
RELEASED = Path(__file__).parents[1] / "released" / "7fbd72e" / "store"


def test_the_first_release_s_stores_are_listed_marked_and_exported_whole(tmp_path, capsys):
    shutil.copytree(RELEASED, home() / "exec-time")
    assert "The stored times of numpy are from older kernels" in stored_times([resolve("numpy")]).notes[0]
    for arguments in (["times"], ["times", "--export", "0", "--output", str(tmp_path / "old.json")]):
        with pytest.raises(SystemExit, match="0"):
            main(arguments)
    assert capsys.readouterr().out.count(OLDER_KERNELS) == 3
    (released,) = RELEASED.glob("numpy-*")
    stored = json.loads(released.read_text())
    records = [record | {"device": stored["identity"], "origin": ""} for record in stored["records"]]
    assert json.loads((tmp_path / "old.json").read_text())["records"] == records


def test_a_new_version_of_the_kernels_starts_a_new_store(monkeypatch):
    old, times = NumpyBackend(), engine.ExecTime()
    times.record("numpy", "Conv", 64, 5)
    store_times(times, [old])
    monkeypatch.setattr("engine.backends.numpy.backend.KERNELS_VERSION", 99)
    new = NumpyBackend()
    assert [[store.status for store in all_stores([backend])] for backend in (old, new)] == [[CURRENT], [OLDER_KERNELS]]
    assert (len(stored_times([old])), len(stored_times([new]))) == (1, 0)


def test_a_stored_not_implemented_does_not_bar_a_kernel_that_was_added_later():
    times = engine.ExecTime()
    for type in ("Relu", "acme.Warp"):
        times.record_not_implemented("numpy", type)
    store_times(times, [resolve("numpy")])
    stored = stored_times([resolve("numpy")])
    assert [stored.lookup("numpy", type, 64) for type in ("Relu", "acme.Warp")] == [NEVER_MEASURED, NOT_IMPLEMENTED]


def test_the_opencl_kernels_do_not_change_unnoticed():
    """If the change alters their speed, raise KERNELS_VERSION. In either case, put the new digest here."""
    plans = [engine.compile(engine.example(name), ["numpy"]) for name in ("squeezenet", "mobilenet_int8")]
    units = [u for plan in plans for u in plan.lowered.units.values() if not any(map(kernels.refusal, u.members))]
    names = [launch.name for unit in units for launch in kernels.generate(unit, Target.for_cpu(2)).launches]
    assert (KERNELS_VERSION, hashlib.sha256(repr(names).encode()).hexdigest()[:12]) == (3, "10c9c576cc31")
