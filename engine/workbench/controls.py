"""The controls that do more than set a field: opening, importing, measuring and installing."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import structs

from engine.backends import resolve
from engine.backends.choose import with_host_backends
from engine.backends.described import SHIPPED
from engine.backends.opencl.install import install_driver
from engine.common.progress import Progress
from engine.decoding.decoder import stage_graphs
from engine.decoding.text import TEXT_FILES
from engine.errors import BackendError, OptionError
from engine.examples import DEFAULT
from engine.inputs.checking import model_inputs
from engine.measure.measuring import profiling_turn
from engine.measure.peaks import measure_peak, stored_peak
from engine.measure.profiler import profile_graphs
from engine.timing import ExecTime
from engine.workbench.background import INSTALLING, MEASURING, PLANNING
from engine.workbench.carrying import left_behind
from engine.workbench.chips import DEVICE, Chip, backend_of
from engine.workbench.inputs import inputs_of
from engine.workbench.person import Person
from engine.workbench.personal import DeclinedTimes, Personal
from engine.workbench.saved import is_saved, open_saved
from engine.workbench.setup import Setup
from engine.workbench.sources import MODEL_SUFFIXES, ModelSource, from_uploads
from engine.workbench.tables import (
    drop_parsed_tables,
    imported_table,
    machine_times,
    measured_table,
    read_table,
    table_bytes,
)
from engine.workbench.uploads import File
from engine.workbench.workspace import Workspace


def first_setup(model: ModelSource, person: Person | None = None) -> Setup:
    return _opening(Setup(model), model, person.own if person else Personal())


def open_model(space: Workspace, model: ModelSource, backends: tuple[str, ...] = ()) -> None:
    """The model that is open already keeps all that was chosen for it."""
    present = space.setup
    setup = present if model == present.model else _opening(present, model, space.person.own)
    notice = None
    if setup.second != present.second:
        notice = "An example opens without your second model and samples. Undo brings them back."
    space.edit(f"open {model.title}", setup.with_backends(backends) if backends else setup, notice=notice)


def start_afresh(space: Workspace) -> None:
    setup = first_setup(ModelSource(example=DEFAULT), space.person)
    space.edit("start afresh", setup, notice=left_behind(space.setup, setup, "you started afresh"))


def forgetting_takes(space: Workspace, file: File) -> list[str]:
    """What goes with a file, in words."""
    own = space.person.own
    family = own.with_copies(file)
    others = [f"its changed copy {copy.name}" for copy in family[1:]]
    if any(draft.made_from == member.id for draft in own.drafts.values() for member in family):
        others.append("your unapplied edits of its text")
    return others


def forget(space: Workspace, file: File) -> None:
    """Gives up the person's claim. The last claim takes the file with it, and all that was made from it."""
    removed = " and ".join([file.name, *forgetting_takes(space, file)])
    is_gone = space.person.forget(file)
    drop_parsed_tables()
    if not space.person.has_all(space.setup):
        space.cancel(PLANNING)
    space.settle()
    fate = "The file is gone from the server." if is_gone else "The file stays for its other owners."
    space.notice = f"You no longer have {removed}. {fate}"


def open_files(space: Workspace, files: Mapping[str, bytes]) -> None:
    """Opens a model, a saved set-up or both. Files that the present model lacks join it, and the rest stays."""
    saved = {name: data for name, data in files.items() if is_saved(data)}
    others = {name: data for name, data in files.items() if name not in saved}
    if len(saved) > 1:
        raise OptionError(f"{' and '.join(saved)} are all saved set-ups. Open one at a time.")
    if saved:
        name, data = saved.popitem()
        return open_saved(space, name, data, from_uploads(others, space.upload) if others else None)
    present = space.setup.model
    if _are_weights(space, others):
        added = [space.upload(name, data) for name, data in others.items()]
        return _add_files(space, present, added, f"add {', '.join(others)}")
    if others.keys() <= {*TEXT_FILES}:
        raise OptionError(f"Upload the model too: {' and '.join(others)} can join only a model that was uploaded.")
    model = from_uploads(others, space.upload)
    if model.files and present.files and model.files[0].digest == present.files[0].digest:
        same = present.found_in(model) or present
        return _add_files(space, same, model.files[1:], f"open {model.title} again")
    if model.text is not None and model.text == present.text:
        return open_model(space, present)
    if space.built.problem and (found := present.found_in(model)):
        return space.edit(f"open {model.title} again", space.setup.replace(model=found))
    return open_model(space, model)


def _add_files(space: Workspace, model: ModelSource, weights: Iterable[File], what: str) -> None:
    files = {file.name: file for file in (*model.files, *weights)}
    space.edit(what, space.setup.replace(model=structs.replace(model, files=tuple(files.values()))))


def _opening(setup: Setup, model: ModelSource, own: Personal) -> Setup:
    opened = setup.opening(model).replace(labels=own.labels.get(model.stem))
    return opened.replace(measured=own.declined.mine) if own.declined else with_stored_times(opened)


def _are_weights(space: Workspace, files: Mapping[str, bytes]) -> bool:
    """Whether the uploaded model that is open names one of these files as that of its weights.

    A language model's tokenizer and settings belong to it too.
    """
    model = space.setup.model.files[:1]
    if not model or not model[0].path.exists() or any(name.lower().endswith(MODEL_SUFFIXES) for name in files):
        return False
    if files.keys() <= {*TEXT_FILES}:
        return True
    data = model[0].read() if space.built.problem or space.plan.model.format == "onnx" else b""
    return any(name.encode() in data for name in files if name != model[0].name)


def unpin(space: Workspace, key: str) -> None:
    pins = {other: backend for other, backend in space.setup.pins.items() if other != key}
    space.edit(f"unpin {key}", space.setup.replace(pins=pins))


def use_signature(space: Workspace, name: str) -> None:
    setup = space.setup.opening(structs.replace(space.setup.model, signature=name))
    setup = setup.replace(labels=space.setup.labels, original=space.setup.original, changes=space.setup.changes)
    space.edit(f"open the signature {name}", setup, notice=left_behind(space.setup, setup, "this is another graph"))


def reshape(space: Workspace, shapes: Mapping[str, Any], bounds: Mapping[str, int] | None = None) -> None:
    """Without `bounds`, the present ones stay."""
    written = {name: tuple(map(int, shape)) for name, shape in shapes.items()}
    setup = space.setup if bounds is None else space.setup.replace(bounds=dict(bounds))
    space.edit("change the shapes", setup.replace(shapes=setup.shapes | written, inputs=()))


def use_inputs(space: Workspace, files: Mapping[str, bytes]) -> None:
    """Plans for the shapes of these inputs, and runs. Without files, the inputs are random."""
    setup = space.setup.replace(inputs=tuple(space.upload(name, data) for name, data in files.items()))
    model = space.plan.model
    if files and setup.decoding.plan:
        raise OptionError("A decoder's plans make their own inputs. Show the model as loaded to run it on yours.")
    if inputs := inputs_of(setup, model):
        shapes = {name: array.shape for name, array in inputs.arrays.items() if hasattr(array, "shape")}
        if any(shapes.get(x.name, x.shape) != x.shape for x in model_inputs(model)):
            setup = setup.replace(shapes=shapes)
    space.edit(f"run on {', '.join(files) or 'random data'}", setup, then=space.execute)


def use_scaling(space: Workspace, scaling: str | None) -> None:
    """If there are inputs, it runs on them again."""
    setup = space.setup.replace(scaling=scaling)
    space.edit("change the pixel scaling", setup, then=space.execute if setup.inputs else None)


def import_times(space: Workspace, times: ExecTime, what: str = "import times") -> None:
    earlier = space.setup.imported
    merged = read_table(earlier).merged(times) if earlier and earlier.path.exists() else times
    space.edit(what, space.setup.replace(imported=imported_table(merged, space.upload)))


def remove_times(space: Workspace, backend: str) -> None:
    """Removes a backend's imported times, and so the backend. A chip of that name keeps its description."""
    setup = space.setup
    records = read_table(setup.imported) if setup.imported else ()
    rest = ExecTime(record for record in records if backend not in (record.backend, record.destination))
    if backend not in (*setup.chips, *SHIPPED):
        setup = setup.deleting(backend)
    space.edit(f"remove the times of {backend}", setup.replace(imported=imported_table(rest, space.upload)))


def measure(space: Workspace) -> None:
    """For a language model it also times prefill and decode, and the highest rates that say what limits them."""
    plan, setup, source = space.plan, space.history.setup, space.source

    def work(progress: Progress) -> ExecTime:
        inputs = inputs_of(setup, plan.model)
        arrays = inputs.arrays if inputs else None
        stages = {} if source.no_decoder else stage_graphs(source.graph, setup.decoding.context, setup.policy)
        graphs = [plan.model, *(graph for name, graph in stages.items() if name != setup.decoding.plan)]
        for backend in with_host_backends(plan.options.backends) if stages else ():
            if not backend.emulated and backend.peak_workloads() and not stored_peak(backend):
                with profiling_turn(progress):
                    measure_peak(backend)
        return profile_graphs(graphs, plan.options.backends, progress, arrays, plan.options.policy)

    def finish(times: ExecTime) -> None:
        use_newer_times(space, "measure", times)

    space.start(MEASURING, "Measuring every operation", work, finish)


def with_stored_times(setup: Setup, *newer: ExecTime) -> Setup:
    """The set-up with what this machine has measured by now."""
    return setup.replace(measured=measured_table(_stored(setup).merged(*newer)))


def has_newer_times(space: Workspace) -> bool:
    """Whether there are stored measurements of the plan's backends that it does not use, and that were not declined."""
    stored, used, declined = _stored(space.setup), space.plan.options.times, space.person.own.declined
    backends = list(space.plan.candidates.backends)

    def look() -> bool:
        ours = {(r.key, r.slot, r.us) for r in used}
        newer = (r.backend in backends and (r.key, r.slot, r.us) not in ours for r in stored)
        return any(newer) and not (declined and declined.theirs == _digest(stored))

    return space.remembered(look)


def use_newer_times(space: Workspace, what: str = "use the newer times", *newer: ExecTime) -> None:
    space.person.update(lambda own: own.replace(declined=None))
    space.edit(what, with_stored_times(space.setup, *newer))


def keep_my_times(space: Workspace) -> None:
    """Every model now opens with this set-up's measurements, until the person measures or takes the newer ones."""
    declined = DeclinedTimes(space.setup.measured, _digest(_stored(space.setup)))
    space.person.update(lambda own: own.replace(declined=declined))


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
        setup = space.setup
        # A fictional chip stood in for OpenCL in the opening example.
        others = setup.backends if setup.chose_backends or setup.model.example != DEFAULT else ("numpy",)
        space.edit("add opencl", with_stored_times(setup.with_backends([*others, "opencl"])))

    space.start(INSTALLING, "Installing an OpenCL driver", work, finish)


def _digest(times: ExecTime) -> str:
    return hashlib.sha256(table_bytes(times)).hexdigest()[:16]


def _stored(setup: Setup) -> ExecTime:
    try:
        return machine_times(backend_of(chip) for chip in setup.chips.values() if chip.kind == DEVICE)
    except BackendError:  # the set-up is from a machine with another device, which the plan's notes say
        return machine_times()
