"""Random steps through every control. After each, the written set-up gives the same plan, and Undo the one before."""

import io
import random
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

from engine.compiler.options import EXECUTORS
from engine.errors import GlassrunError
from engine.examples import EXAMPLES
from engine.reasons import advise
from engine.views.parts import what_if
from engine.workbench import controls, describing
from engine.workbench.chip_form import with_operations, with_value
from engine.workbench.graph_text import apply_text, graph_draft
from engine.workbench.saved import saved_text
from engine.workbench.sources import ModelSource
from engine.workbench.visits import Visitor, address
from tests.workbench.people import TEXT, essence, opened, settled, table

ROUNDS = 2  # in each, every control is used once


def controls_of(space, rng):
    def some(items):
        return rng.choice(list(items) or [None])

    def option(**choices):
        ((name, values),) = choices.items()
        others = [value for value in values if value != getattr(space.setup, name)]
        space.edit(name, space.setup.replace(**{name: some(others)}))

    def press(cells):
        if cell := some(cells):
            space.change(cell.action.what, **cell.action.changes)

    def switch():
        name, on = (
            some(["numpy", *describing.described_names(space), *space.built.times.backends]),
            space.setup.backends,
        )
        space.choose_backends([other for other in on if other != name] if name in on else [*on, name])

    def pin():
        index = some(space.plan.lowered.units)
        space.change("pin", pins={**space.plan.options.pins, index: some(space.plan.candidates.times[index])})

    def advice():
        if change := some(advise(space.plan)):
            space.change("advice", **change.changes)

    def edit_chip():
        draft = describing.chip_draft(space, name := chip())
        draft.write(with_operations(with_value(draft.text, "link_us", rng.randrange(99)), ["Conv", "Relu", "Mul"], {}))
        describing.apply_draft(space, name)

    def edit_text():
        draft = graph_draft(space)
        draft.write(draft.text.replace("output ", "e = Relu(random[2])\noutput e, ").replace("Erf", "Tanh"))
        apply_text(space, draft)

    def inputs():
        (operand,) = map(space.plan.model.operands.__getitem__, space.plan.model.inputs)
        np.save(file := io.BytesIO(), np.full(operand.shape, rng.randrange(9), operand.dtype))
        controls.use_inputs(space, {"x.npy": file.getvalue()})

    def reshape():
        (operand,) = map(space.plan.model.operands.__getitem__, space.plan.model.inputs)
        controls.reshape(space, {operand.name: (operand.shape[0] % 3 + 1, *operand.shape[1:])})

    def chip():
        return some(describing.described_names(space))

    return {
        "example": lambda: controls.open_model(space, ModelSource(example=some(["diamond", "reflect_padding"]))),
        "upload": lambda: controls.open_files(space, {"m.tflite": EXAMPLES["mobilenet_int8"].file()}),
        "text": lambda: controls.open_files(space, {"graph.txt": TEXT.encode()}),
        "edit the text": edit_text,
        "shapes": reshape,
        "inputs": inputs,
        "scaling": lambda: controls.use_scaling(space, some(["unit", None] if space.setup.scaling else ["unit"])),
        "switch": switch,
        "order": lambda: space.choose_backends(space.setup.backends[::-1]),
        "pin": pin,
        "inspector": lambda: press(what_if.operation_offers(space.plan, some(space.plan.lowered.units))),
        "advice": advice,
        "scheduler": lambda: option(scheduler=["best", "heft", "delegate", *space.setup.backends]),
        "executor": lambda: option(executor=EXECUTORS),
        "planner": lambda: option(planner=["best", "first-fit"]),
        "policy": lambda: option(policy=["fusion", "debug"]),
        "views": lambda: space.change("views", views=not space.setup.views),
        "reorder": lambda: option(reorder=[True, False]),
        "budget": lambda: space.change("budget", budgets={"numpy": (1 << 25) + rng.randrange(99)}),
        "import": lambda: controls.import_times(space, table(f"{some(['npu', 'dla'])},Conv,8,{rng.randrange(1, 99)}")),
        "measure": lambda: controls.measure(space) if len(space.plan.model.operations) < 8 else None,
        "new chip": lambda: describing.add_chip(space, some([None, chip()])),
        "edit a chip": edit_chip,
        "rename": lambda: describing.rename_chip(space, chip(), f"chip{rng.randrange(99)}"),
        "remove": lambda: describing.remove_chip(space, some(space.setup.chips) or "npu"),
        "keep": lambda: space.edit("keep", space.setup.replace(kept=space.setup.planned)),
    }


def walk(seed, rounds):
    """Returns how often each control changed the set-up."""
    rng, space, changed = random.Random(seed), opened("reflect_padding"), Counter()
    space.choose_backends(["numpy", "gpu", "npu"])
    steps = controls_of(settled(space), rng)
    for name in (name for _ in range(rounds) for name in rng.sample(list(steps), len(steps))):
        setup, plan, chips = space.setup, essence(space), space.chips
        with suppress(GlassrunError):
            steps[name]()
        assert "internal error" not in (settled(space).error or ""), name
        now = space.setup, essence(space)

        reader = Visitor().arrive(address(space), paths=False)
        assert essence(reader) == now[1], name
        reader.edit("leave", reader.setup.replace(executor="linear", pins={}, chips={}, imported=None, budgets={}))
        controls.open_files(settled(reader), {"saved.json": saved_text(space).encode()})
        assert (essence(settled(reader)), reader.setup.inputs) == (now[1], space.setup.inputs), name

        if (now[0], space.chips) == (setup, chips):
            assert now[1] == plan, name
            continue
        changed[name] += 1
        space.undo()
        assert (settled(space).setup, essence(space), space.chips) == (setup, plan, chips), name
        space.redo()
        assert (settled(space).setup, essence(space)) == now, name
    return {name: changed[name] for name in steps}


@pytest.mark.usefixtures("empty_home")
def test_the_written_set_up_gives_the_same_plan_and_undo_gives_the_one_before():
    assert [name for name, count in walk(seed=1, rounds=ROUNDS).items() if not count] == []
