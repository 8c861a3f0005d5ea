"""What a view needs of a set-up. Only that goes into a link, and only that is taken from one."""

from typing import Any

from engine.workbench.chips import is_own
from engine.workbench.person import Person
from engine.workbench.setup import NO_SECOND, Setup
from engine.workbench.uploads import NO_ID, files_in
from engine.workbench.view import View

EVERY_PAGE = "every page"  # for a saved file, which opens on any
# The view's keys and values that decide what is needed.
COMPARED, TWO_PLANS, TWO_MODELS = "compared", "Two plans", "Two models"
CHOSEN_CHIP = "chip"


def shared(setup: Setup, view: View, page: str) -> tuple[Setup | None, View]:
    """All that the page needs to show this view. The lessons need no set-up, so only an example's goes with them."""
    part = _without_spare_chips(setup.replace(**_unneeded(setup, view, page)))
    if part.kept:
        part = part.replace(kept=_without_spare_chips(part.kept))
    if is_own(view.get(CHOSEN_CHIP, "")) and view.get(CHOSEN_CHIP, "") not in part.chips:
        view = view.with_value(CHOSEN_CHIP, None)
    if not _needs_setup(part, page):
        return None, view.for_another_model()
    return part, view


def shared_names(setup: Setup, view: View, page: str) -> list[str]:
    """What `shared` gives away of the person's files, in words."""
    part = shared(setup, view, page)[0]
    if part is None:
        return []
    measurements = {each.measured for each in (part, part.kept) if each}
    names = [file.name for file in files_in(part) if file not in measurements and file.id != NO_ID]
    for model in filter(None, (part.model, part.second.model, part.original)):
        if model.text is not None:
            names.append(f"the text of {model.name}")
        elif model.path:
            names.append(f"the path of {model.name}")
    names += [f"the settings of {name}" for name in part.chips | (part.kept.chips if part.kept else {})]
    return list(dict.fromkeys(names))


def received(setup: Setup, view: View, page: str, person: Person) -> Setup | None:
    """Makes the person an owner of the files that the view needs. A link of version 1 refers to others too.

    Those stay in the set-up only if they are the person's already.
    """
    if not _needs_setup(setup, page) and not person.has_all((setup.model, setup.imported)):
        return None
    unneeded = _unneeded(setup, view, page)
    setup = setup.replace(
        **{name: blank for name, blank in unneeded.items() if not person.has_all(getattr(setup, name))}
    )
    measurements = {each.measured for each in (setup, setup.kept) if each}
    person.receive(file for file in files_in(setup) if file not in measurements)
    return setup


def _needs_setup(setup: Setup, page: str) -> bool:
    return page != "Lessons" or (setup.model.example is not None and setup.imported is None)


def _unneeded(setup: Setup, view: View, page: str) -> dict[str, Any]:
    """The set-up's fields that the page does not use, each with its empty value."""
    compared = view.get(COMPARED, TWO_PLANS) if page in ("Compare", EVERY_PAGE) else None
    compares_models = compared == TWO_MODELS and setup.second.model is not None
    runs_the_inputs = page in ("Tensors", "Verify", EVERY_PAGE) or (compares_models and not setup.second.inputs)
    blanks: dict[str, Any] = {}
    if not runs_the_inputs:
        blanks["inputs"] = ()
    if page not in ("Tensors", EVERY_PAGE):
        blanks["labels"] = None
    if page != EVERY_PAGE and setup.original and not setup.original.example:
        blanks["original"] = None
    if not compares_models:
        blanks["second"] = NO_SECOND
    if compared != TWO_PLANS or (setup.kept and setup.kept.model != setup.model):
        blanks["kept"] = None
    return blanks


def _without_spare_chips(setup: Setup) -> Setup:
    """A chip that is switched off has no part in the plan."""
    for name in setup.chips.keys() - setup.backends:
        setup = setup.deleting(name) if is_own(name) else setup.resetting(name)
    return setup.replace(parked=())
