"""An Ethos-U plan is an ordinary plan: a backend answers for the model, and the arenas are the device's."""

import json
from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.backends.compilation import DeviceMemory
from engine.backends.ethos_u import EthosU
from engine.backends.micro.head import current_head
from engine.errors import BackendError, BudgetError, OptionError
from engine.formats.tflite.records import Operator, Subgraph
from engine.memory import Arena, Buffer, Memory, buffers_csv, read_buffers
from engine.plan.saving import plan_text
from engine.views.panels.headline import headline
from engine.views.panels.inspector import inspect
from engine.views.panels.memory_panels import arena_sheets
from engine.views.parts.frames import operands_frame
from engine.views.parts.memory_charts import plan_arena_charts
from engine.views.parts.subject import Subject
from engine.views.viewer.scene import to_json
from tests.plans import Chip
from tests.tflite_models import tensor


def test_only_the_backend_for_a_model_answers(keypoints, plan):
    chip, nodes = EthosU("ethos-u55-128"), list(keypoints.nodes())
    with pytest.raises(BackendError, match="for_model"):
        chip.refusal(nodes[0])
    answering = chip.for_model(keypoints)
    assert {node.index for node in nodes if answering.refusal(node)} == set(plan.vela.refused)


def test_the_plan_has_velas_arena_and_its_session_has_another(plan, vela_itself):
    (arena,) = plan.memory.arenas
    assert (arena.memory.name, arena.nbytes, arena.source) == ("SRAM", vela_itself.nbytes["sram"], plan.vela.version)
    assert [each.memory.name for each in plan.session.memory.arenas] == ["numpy"]
    reopened = engine.open_plan(plan_text(plan).encode(), plan.model)
    assert (reopened.memory.arenas, reopened.model.notes) == ((arena,), plan.model.notes)
    written = read_buffers(buffers_csv(arena.buffers, arena.allocation.offsets).encode())
    assert tuple(buffer.fixed_offset for buffer in written) == arena.allocation.offsets


def test_a_planner_that_vela_makes_unnecessary_is_still_checked(plan):
    with pytest.raises(OptionError, match="no planner 'tidy'"):
        plan.replan(planner="tidy")


@pytest.mark.parametrize("compiled", [False, True])
def test_every_memory_view_shows_the_devices_arena(plan, vela_itself, compiled):
    if compiled:
        plan = engine.compile(engine.load(vela_itself.compiled), ["ethos-u55-128"])
    (arena,), subject = plan.memory.arenas, Subject.of(plan)
    sheets = {index: to_json(inspect(subject, str(index))) for index in plan.graph.operands}
    placed = {index: at for index, at in arena.tensor_offsets.items() if index in sheets}
    assert len(placed) > 3
    assert all(f"{at:,} to " in sheets[index] and arena.source in sheets[index] for index, at in placed.items())
    assert dict(operands_frame(plan)[["operand", "offset"]].dropna().to_numpy()) == placed
    (written,) = plan.to_dict()["arenas"]
    assert (written["planner"], written["optimal"], written["lower_bound"]) == (arena.source, False, None)
    (chart,) = plan_arena_charts(plan)
    assert (max(bar.high for bar in chart.bars), chart.x_unit) == (arena.nbytes, "number")
    shown = to_json([chart, *arena_sheets(plan, arena, []), *headline(plan)])
    assert not any(claim in shown for claim in ("lower bound", "smallest", "No arena can be smaller"))


def test_any_backend_can_lay_out_the_memory():
    class Vendor(Chip):
        def for_model(self, graph, pin_of=None):
            buffers = [Buffer("in", 100, 0, 1, 28, tensor=graph.inputs[0])]
            arena = Arena.laid_out_by("Acme", Memory("TCM"), buffers, own_steps=True)
            answering = Chip()
            answering.device_memory = DeviceMemory("Acme", (arena,), {"TCM": 128}, "TCM", "Buy more than {budget}.")
            return answering

    plan = engine.compile(engine.example("diamond"), [Vendor()])
    assert plan.arena_sizes == {"TCM": 128}
    assert list(headline(plan))[-1].note == "TCM, by Acme"
    assert json.loads(json.dumps(plan.to_dict()))["arenas"][0]["fixed_buffers"][0]["offset"] == 28
    inputs = engine.random_inputs(plan.model)
    expected = engine.compile(plan.model, ["numpy"]).run(inputs)["y"]
    np.testing.assert_allclose(plan.run(inputs, poison=True)["y"], expected, rtol=1e-5, atol=1e-6)
    with pytest.raises(BudgetError, match=r"By Acme, the TCM takes 128 bytes, 28 more .* Buy more than 100\."):
        plan.replan(budgets={"chip": 100})


def test_a_state_is_in_the_head_only_if_the_file_gives_it_an_offset():
    tensors = [tensor((16,), np.int8), replace(tensor((16,), np.int8), variable=True), tensor((16,), np.int8)]
    graph = Subgraph("main", tensors, [Operator("ADD", (0, 1), (2,))], (0,), (2,))
    assert current_head(graph, {0: 0, 2: 16}).nbytes == 32
    head = current_head(graph, {0: 0, 1: 64, 2: 16})
    assert (head.nbytes, [buffer.kind for buffer in head.buffers]) == (80, ["tensor", "state", "tensor"])
