import tomllib

import pytest

from engine.backends.described import SHIPPED
from engine.errors import OptionError
from engine.workbench import describing
from engine.workbench.chip_form import operations_of, other_limits, with_operations, with_value
from tests.workbench.people import opened, settled

pytestmark = pytest.mark.usefixtures("empty_home")


@pytest.mark.parametrize("name", SHIPPED)
def test_the_form_changes_one_key_and_keeps_every_limit_and_comment(name):
    text = SHIPPED[name].read_text()
    before = tomllib.loads(text)
    runs = [type for type, limits in before["operations"].items() if limits is not False]
    edited = with_value(with_operations(text, runs[-1:], {}), "max_rank", 3)
    assert [type for type, limits in operations_of(edited).items() if limits is not False] == runs[-1:]
    edited = with_operations(edited, [*runs, "Einsum"], operations_of(text))
    assert tomllib.loads(edited) == before | {"max_rank": 3, "operations": before["operations"] | {"Einsum": {}}}
    assert edited.startswith(text.splitlines()[0])
    shown = tomllib.loads(other_limits(text, ["name"]))
    assert all(shown[type] == limits for type, limits in before["operations"].items() if limits != {})


def test_the_form_reads_what_people_type():
    text = 'Link-US = 3\noperations = ["Conv", "Relu"]\nname = "a"\n'
    edited = with_operations(with_value(text, "link_us", 4.0), ["Conv"], {})
    assert tomllib.loads(edited) == {"Link-US": 4, "name": "a", "operations": {"Conv": {}}}


def test_a_chip_is_copied_renamed_with_its_pins_and_deleted():
    describing.add_chip(space := opened("reflect_padding"), "gpu")
    describing.apply_draft(settled(space), "gpu-copy")
    settled(space).change("pin", pins={"Conv": "gpu-copy"})
    describing.rename_chip(settled(space), "gpu-copy", "mine")
    assert settled(space).plan.options.pins == {"Conv": "mine"}
    assert (space.setup.backends, list(space.setup.chips)) == (("numpy", "gpu", "mine"), ["mine"])
    describing.remove_chip(space, "mine")
    assert (settled(space).setup.backends, space.setup.chips, space.setup.pins) == (("numpy", "gpu"), {}, {})


def test_no_control_overwrites_another_chip():
    describing.add_chip(space := opened("diamond"))
    describing.add_chip(settled(space))
    before, draft = settled(space).setup, describing.chip_draft(space, "chip-2")
    draft.write(with_value(draft.text, "name", "chip"))
    with pytest.raises(OptionError, match="called chip already"):
        describing.apply_draft(space, "chip-2")
    with pytest.raises(OptionError, match="called npu already"):
        describing.rename_chip(space, "chip", "npu")
    with pytest.raises(OptionError, match="called chip already"):
        describing.upload_chip(space, "other.toml", with_value(draft.text, "gflops", 7).encode())
    assert settled(space).setup == before
    assert "gflops = 7" in describing.chip_draft(space, "chip").text


def test_a_pin_that_an_edited_chip_refuses_waits_and_says_so():
    space = opened("reflect_padding")
    conv = next(node.index for node in space.plan.model.nodes() if node.type == "Conv")
    space.change("pin", pins={conv: "gpu", "Pad": "numpy"})
    draft = describing.chip_draft(settled(space), "gpu")
    draft.write(with_operations(draft.text, ["Relu"], {}))
    describing.apply_draft(space, "gpu")
    assert settled(space).plan.options.pins == {"Pad": "numpy"}
    assert "gpu has no Conv" in space.built.refused_pins[str(conv)]
    describing.remove_chip(space, "gpu")
    assert settled(space).plan.options.pins == {conv: "gpu", "Pad": "numpy"}


def test_a_chip_cannot_take_the_name_of_an_ethos_u():
    describing.add_chip(space := opened("diamond"))
    with pytest.raises(OptionError, match="Arm's own NPU"):
        describing.rename_chip(settled(space), "chip", "ethos-u55-128")
    with pytest.raises(OptionError, match="Arm's own NPU"):
        describing.upload_chip(space, "a.toml", with_value(describing.BLANK, "name", "ethos-u55-128").encode())
    assert list(settled(space).chips) == ["chip"]
