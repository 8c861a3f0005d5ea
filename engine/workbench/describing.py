"""The controls for described chips: new, copy, edit, rename, delete and reset. None overwrites another chip."""

from itertools import chain, count

from engine.backends.described import SHIPPED, parse_description
from engine.backends.described.toml import VERSION
from engine.backends.ethos_u import ACCELERATORS
from engine.common.text import decode_text
from engine.errors import OptionError
from engine.workbench.chip_form import with_value
from engine.workbench.chips import DESCRIPTION, Chip
from engine.workbench.drafts import Draft
from engine.workbench.setup import Setup
from engine.workbench.sharing import CHOSEN_CHIP
from engine.workbench.workspace import Workspace

BLANK = f"""\
version = {VERSION}
name = "chip"

gflops = 100         # a multiply-add counts as two
memory_gbps = 10
launch_us = 5
link_gbps = 2        # to and from host memory
link_us = 20

[operations]
Conv = {{}}
Relu = {{}}
"""


def described_names(space: Workspace) -> list[str]:
    """Those that are switched on come first."""
    names = dict.fromkeys([*(name for name, chip in space.chips.items() if chip.kind == DESCRIPTION), *SHIPPED])
    return sorted(names, key=lambda name: name not in space.setup.backends)


def namesakes(space: Workspace) -> list[str]:
    """The set-up's chips that differ from the person's own of that name. They are from a link, or an older tab."""
    own = space.person.own.chips
    return [name for name, chip in space.setup.chips.items() if own.get(name, chip) != chip]


def use_own_chip(space: Workspace, name: str) -> None:
    chips = space.setup.chips | {name: space.person.own.chips[name]}
    space.edit(f"use your own {name}", space.setup.replace(chips=chips))


def chip_draft(space: Workspace, name: str) -> Draft:
    chip = space.chips.get(name)
    return Draft(space.person, f"chip {name}", chip.text if chip else SHIPPED[name].read_text(encoding="utf-8"))


def apply_draft(space: Workspace, name: str) -> None:
    """Plans with the chip as it is typed. Under another name it is a new chip, and this one stays as it was."""
    draft = chip_draft(space, name)
    new = parse_description(draft.text).name
    if new != name:
        _require_free(space, new)
    is_built_in = name not in space.chips and not draft.is_changed
    setup = (
        space.setup.with_backends([*space.setup.backends, name]) if is_built_in else _with(space.setup, new, draft.text)
    )
    _edit(space, f"describe {new}", setup, new, draft)


def add_chip(space: Workspace, like: str | None = None) -> None:
    """A new chip, or a copy of one as it is typed. It is switched on when it is first planned with."""
    stem = f"{like[:30]}-copy" if like else "chip"
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    name = next(name for name in names if _is_free(space, name))
    text = with_value(chip_draft(space, like).text if like else BLANK, "name", name)
    parse_description(text)
    setup = space.setup.replace(chips={**space.setup.chips, name: Chip(DESCRIPTION, text)})
    _edit(space, f"copy {like}" if like else "add a chip", setup, name)


def rename_chip(space: Workspace, old: str, new: str) -> None:
    """Its pins, budget and unapplied edits follow it."""
    if new == old:
        return
    _require_free(space, new)
    draft = chip_draft(space, old)
    applied, typed = (with_value(text, "name", new) for text in (draft.applied, draft.text))
    parse_description(applied)
    setup = space.setup.renaming(old, new)
    Draft(space.person, f"chip {new}", applied).write(typed)
    _edit(
        space,
        f"rename {old} to {new}",
        setup.replace(chips={**setup.chips, new: Chip(DESCRIPTION, applied)}),
        new,
        draft,
        deletes=old,
    )


def remove_chip(space: Workspace, name: str) -> None:
    """Resets a built-in chip, and deletes any other."""
    chip_draft(space, name).discard()  # after an Undo, the edits can be brought back too
    if name in SHIPPED:
        _edit(space, f"reset {name}", space.setup.resetting(name), name)
    else:
        _edit(space, f"delete {name}", space.setup.deleting(name), None, deletes=name)


def upload_chip(space: Workspace, file_name: str, data: bytes) -> None:
    name, text = parse_description(data, file_name).name, decode_text(data)
    if name in ACCELERATORS:
        _require_free(space, name)
    if name in space.chips and space.chips[name] != Chip(DESCRIPTION, text):
        draft = chip_draft(space, name)
        draft.discard()
        draft.write(text)
        space.put(CHOSEN_CHIP, name)
        raise OptionError(
            f"You have a chip called {name} already, and it is unchanged. {file_name} is in the editor: "
            "press Plan with it to replace that chip, or Copy to keep both."
        )
    _edit(space, f"describe {name}", _with(space.setup, name, text), name)


def _with(setup: Setup, name: str, text: str) -> Setup:
    return setup.with_chip(name, Chip(DESCRIPTION, text))


def _edit(
    space: Workspace, what: str, setup: Setup, chosen: str | None, used: Draft | None = None, deletes: str | None = None
) -> None:
    def done() -> None:
        space.put(CHOSEN_CHIP, chosen)
        if used:
            used.clear()

    space.edit(what, setup, then=done, deletes=deletes)


def _is_free(space: Workspace, name: str) -> bool:
    return name not in (*space.chips, *SHIPPED, *ACCELERATORS)


def _require_free(space: Workspace, name: str) -> None:
    if name in ACCELERATORS:
        raise OptionError(f"{name} is the name of Arm's own NPU. Choose another name, such as my-{name}.")
    if not _is_free(space, name):
        raise OptionError(f"There is a chip called {name} already. Choose another name, or edit that chip.")
