"""Finding devices. Drivers load once in a process, so each machine that a test imagines is a child process."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest

from engine.backends import availability
from engine.backends.opencl import devices, list_devices, open_backend
from engine.errors import BackendError
from engine.views.panels.devices import device_lines

WITHOUT_OPENCL = """
import engine
from engine.backends import availability
print(next(found.detail for found in availability() if found.name == "opencl" and not found.usable))
graph = engine.example("diamond")
plan = engine.compile(graph)
plan.run(engine.random_inputs(graph))
print("ran on", *{backend.name for backend in plan.lowered.backends.values()})
"""


def child(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_vanished_driver_is_noticed_though_its_trial_is_on_record(opencl, tmp_path):
    nowhere = {"PYOPENCL_HOME": str(tmp_path), "GLASSRUN_DRIVERS": str(tmp_path)}
    output = child(WITHOUT_OPENCL, OCL_ICD_VENDORS=str(tmp_path / "none.icd"), **nowhere)
    assert "No OpenCL driver is installed" in output
    assert "devices --install" in output
    assert "ran on numpy\n" in output


def test_everything_else_works_without_pyopencl():
    output = child("import sys; sys.modules['pyopencl'] = None" + WITHOUT_OPENCL)
    assert "pyopencl cannot be loaded" in output
    assert "ran on numpy\n" in output


def test_deleting_the_caches_of_a_running_process_does_no_harm(opencl, tmp_path):
    code = """
import os, shutil, engine
from engine.frontend.builder import GraphBuilder
for size in (3, 4):
    builder = GraphBuilder()
    graph = builder.finish(builder.op("Abs", builder.input("x", (size,))))
    plan = engine.compile(graph, backends=["numpy", "opencl"], scheduler="opencl")
    print(*plan.run({"x": [-1.0] * size}).values(), "POCL_CACHE_DIR" in os.environ)
    shutil.rmtree(os.environ["GLASSRUN_HOME"])
"""
    assert child(code, GLASSRUN_HOME=str(tmp_path / "my hôme")) == "[1. 1. 1.] False\n[1. 1. 1. 1.] False\n"


@pytest.fixture
def machine(opencl, empty_home, monkeypatch):
    """A CPU and two GPUs, with a stand-in for the trial that aborts on the first GPU."""
    kinds = [("Some CPU", "cpu"), ("Broken GPU", "gpu"), ("Sound GPU", "gpu")]
    listed = [
        replace(opencl.device, number=n, name=name, kind=kind, place=(n, 0), same_cores_as=None)
        for n, (name, kind) in enumerate(kinds)
    ]
    script = empty_home.with_name("trial.py")
    script.write_text("import os, sys\nif sys.argv[1] == '1':\n    print('no linker', file=sys.stderr)\n    os.abort()")
    monkeypatch.setattr(devices, "TRIAL", script)
    monkeypatch.setattr(devices, "_listed", lambda: listed)
    monkeypatch.delenv("GLASSRUN_DEVICE", raising=False)
    yield script
    devices._tried.cache_clear()


def test_the_first_gpu_that_survives_its_trial_is_preferred(machine):
    backend = open_backend()
    assert (backend.device.name, backend.resource, backend.target.cpu) == ("Sound GPU", "opencl", False)
    assert [bool(device.problem) for device in list_devices()] == [False, True, False]


@pytest.mark.parametrize("choice", ["0", "CPU", " some cpu "])
def test_the_user_chooses_by_number_kind_or_name(machine, monkeypatch, choice):
    monkeypatch.setenv("GLASSRUN_DEVICE", choice)
    assert (open_backend().device.name, open_backend().resource) == ("Some CPU", "host")
    assert open_backend(2).identity != open_backend().identity


def test_a_chosen_device_that_fails_is_not_replaced_by_another(machine):
    with pytest.raises(BackendError, match=r"Broken GPU.*failed a trial launch: no linker \(it crashed.*Install"):
        open_backend("broken")


def test_an_unknown_choice_lists_the_devices(machine):
    with pytest.raises(BackendError, match=r"No OpenCL device matches 'tpu'.*0: Some CPU.*2: Sound GPU"):
        open_backend("tpu")


def test_only_a_successful_trial_is_remembered(machine):
    list_devices()
    machine.write_text("raise SystemExit('tried again')")
    devices._tried.cache_clear()
    assert [device.problem for device in list_devices()] == [None, "tried again (exit status 1)", None]


def test_the_newest_pocl_is_preferred_among_the_cpu_s_drivers(machine, monkeypatch):
    drivers = ["Other 2025.1", *(f"{devices.POCL} {version}" for version in ("3.0-rc2", "10.0", "7.1"))]
    listed = [replace(devices._listed()[0], number=n, driver=driver) for n, driver in enumerate(drivers)]
    monkeypatch.setattr(devices, "_listed", lambda: listed)
    assert devices.choose_device().number == 2


def test_every_cpu_device_after_the_first_is_marked_as_the_same_cores(opencl, monkeypatch):
    from engine.backends.opencl import trial

    monkeypatch.setattr(trial, "system_platforms", lambda: [opencl.device.handle.platform] * 2)
    first, *others = [device for device in devices._ask_drivers() if device.kind == "cpu"]
    assert "same cores" not in str(first)
    assert {str(device).split("; ")[-1] for device in others} == {f"the same cores as {first.number})"}


def test_a_reason_is_given_once_with_the_remedy(machine):
    machine.write_text("raise SystemExit(\"error: unknown target CPU 'generic'\")")
    backends = availability()
    shown = " ".join([*(backend.detail for backend in backends), *(line for _, line in device_lines(backends))])
    assert (shown.count("its compiler is older than this processor"), shown.count("devices --install")) == (1, 1)
    assert not devices.has_working_device()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's PoCL needs the system's linker")
def test_without_a_linker_the_remedy_is_the_linker(opencl, tmp_path):
    output = child(WITHOUT_OPENCL, PATH=str(tmp_path), GLASSRUN_DEVICE=devices.POCL)
    assert (output.count("needs the system linker"), "binutils" in output, "--install" in output) == (1, True, False)
