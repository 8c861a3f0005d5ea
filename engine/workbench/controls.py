"""The controls that do more than set a field: opening, importing, measuring and installing."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import structs

from engine.backends import resolve
from engine.backends.opencl.install import install_driver
from engine.common.progress import Progress
from engine.errors import BackendError, OptionError
from engine.examples import DEFAULT
from engine.measure.profiler import profile
from engine.timing import ExecTime
from engine.workbench.background import INSTALLING, MEASURING
from engine.workbench.chips import DEVICE, Chip, backend_of
from engine.workbench.links import files_in
from engine.workbench.saved import is_saved, open_saved
from engine.workbench.setup import Setup
from engine.workbench.sources import MODEL_SUFFIXES, ModelSource, from_uploads
from engine.workbench.tables import IMPORTED, MEASURED, keep_table, machine_times, read_table
from engine.workbench.uploads import File, upload
from engine.workbench.workspace import Workspace, inputs_of


def first_setup(model: ModelSource) -> Setup:
    return with_stored_times(Setup(model).opening(model))


def with_stored_times(setup: Setup, *newer: ExecTime) -> Setup:
    """The set-up with what this machine has measured by now."""
    return setup.replace(measured=keep_table(MEASURED, _stored(setup).merged(*newer)))


def open_model(space: Workspace, model: ModelSource, backends: tuple[str, ...] = ()) -> None:
    setup = with_stored_times(space.setup.opening(model))
    space.edit(f"open {model.title}", setup.with_backends(backends) if backends else setup)


def start_afresh(space: Workspace) -> None:
    space.edit("start afresh", first_setup(ModelSource(example=DEFAULT)))


def uploads_of(space: Workspace) -> dict[File, int]:
    """The size of each file that this person's set-ups refer to, and that the server still has."""
    setups = [setup.replace(measured=None) for setup in space.history.setups]
    return {file: file.path.stat().st_size for file in files_in([setups, space.view]) if file.path.exists()}


def open_files(space: Workspace, files: Mapping[str, bytes]) -> None:
    """Opens a model, a saved set-up or both. Files that the present model lacks join it, and the rest stays."""
    saved = {name: data for name, data in files.items() if is_saved(data)}
    others = {name: data for name, data in files.items() if name not in saved}
    if len(saved) > 1:
        raise OptionError(f"{' and '.join(saved)} are all saved set-ups. Open one at a time.")
    if saved:
        name, data = saved.popitem()
        return open_saved(space, name, data, from_uploads(others) if others else None)
    present = space.setup.model
    if _are_weights(space, others):
        kept = tuple(file for file in present.files if file.name not in others)
        model = ModelSource(present.name, files=(*kept, *(upload(name, data) for name, data in others.items())))
        return space.edit(f"add {', '.join(others)}", space.setup.replace(model=model))
    model = from_uploads(others)
    if space.built.problem and (found := present.found_in(model)):
        return space.edit(f"open {model.title} again", space.setup.replace(model=found))
    return open_model(space, model)


def _are_weights(space: Workspace, files: Mapping[str, bytes]) -> bool:
    """Whether the uploaded model that is open names one of these files as that of its weights."""
    model = space.setup.model.files[:1]
    if not model or not model[0].path.exists() or any(name.lower().endswith(MODEL_SUFFIXES) for name in files):
        return False
    data = model[0].read() if space.built.problem or space.plan.model.format == "onnx" else b""
    return any(name.encode() in data for name in files if name != model[0].name)


def use_signature(space: Workspace, name: str) -> None:
    space.edit(f"open the signature {name}", space.setup.opening(structs.replace(space.setup.model, signature=name)))


def reshape(space: Workspace, shapes: Mapping[str, Any]) -> None:
    written = {name: tuple(map(int, shape)) for name, shape in shapes.items()}
    space.edit("change the shapes", space.setup.replace(shapes=space.setup.shapes | written, inputs=()))


def use_inputs(space: Workspace, files: Mapping[str, bytes]) -> None:
    """Plans for the shapes of these inputs, and runs. Without files, the inputs are random."""
    setup = space.setup.replace(inputs=tuple(upload(name, data) for name, data in files.items()))
    model = space.plan.model
    if inputs := inputs_of(setup, model):
        shapes = {name: array.shape for name, array in inputs.arrays.items() if hasattr(array, "shape")}
        if any(shapes.get(x.name, x.shape) != x.shape for x in map(model.operands.__getitem__, model.inputs)):
            setup = setup.replace(shapes=shapes)
    space.edit(f"run on {', '.join(files) or 'random data'}", setup, then=space.execute)


def use_scaling(space: Workspace, scaling: str | None) -> None:
    """If there are inputs, it runs on them again."""
    setup = space.setup.replace(scaling=scaling)
    space.edit("change the pixel scaling", setup, then=space.execute if setup.inputs else None)


def import_times(space: Workspace, times: ExecTime, what: str = "import times") -> None:
    earlier = space.setup.imported
    merged = read_table(earlier).merged(times) if earlier and earlier.path.exists() else times
    space.edit(what, space.setup.replace(imported=keep_table(IMPORTED, merged)))


def measure(space: Workspace) -> None:
    plan, setup = space.plan, space.history.setup

    def work(progress: Progress) -> ExecTime:
        inputs = inputs_of(setup, plan.model)
        arrays = inputs.arrays if inputs else None
        return profile(plan.model, plan.options.backends, progress, inputs=arrays, policy=plan.options.policy)

    def finish(times: ExecTime) -> None:
        space.edit("measure", with_stored_times(space.setup, times))

    space.start(MEASURING, "Measuring every operation", work, finish)


def newer_times(space: Workspace) -> int:
    """How many stored measurements of the plan's backends the set-up does not use."""
    stored, used = _stored(space.setup), space.plan.options.times

    def count() -> int:
        ours = {(r.key, r.slot, r.us) for r in used}
        return sum(r.backend in space.plan.candidates.backends and (r.key, r.slot, r.us) not in ours for r in stored)

    return space.remembered(("newer times", stored.revision), count)


def use_device(space: Workspace, number: int) -> None:
    """The times change too, because those of the other device do not hold for this one."""
    space.edit("change the device", with_stored_times(space.setup.with_chip("opencl", Chip(DEVICE, str(number)))))


def install_opencl(space: Workspace, on_installed: Callable[[], None]) -> None:
    """Installs a driver, then adds opencl to the set-up that is current then. The job's thread calls `on_installed`."""

    def work(progress: Progress) -> None:
        install_driver(progress)
        on_installed()
        resolve("opencl")

    def finish(_: None) -> None:
        space.edit("add opencl", with_stored_times(space.setup.with_backends([*space.setup.backends, "opencl"])))

    space.start(INSTALLING, "Installing an OpenCL driver", work, finish)


def _stored(setup: Setup) -> ExecTime:
    try:
        return machine_times(backend_of(chip) for chip in setup.chips.values() if chip.kind == DEVICE)
    except BackendError:  # the set-up is from a machine with another device, which the plan's notes say
        return machine_times()
