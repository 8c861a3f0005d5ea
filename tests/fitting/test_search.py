"""`engine.fit` with an output: the copies that it makes, held to the real TFLite Micro and to LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

import engine
from engine.errors import GlassrunError, OptionError, RunError
from engine.examples import EXAMPLES
from engine.fitting import shrinking
from engine.formats.tflite.parse import parse
from engine.formats.tflite.records import Operator, Subgraph
from engine.ir import Quantization
from tests.micro_oracle import micro_outputs
from tests.rewrites.networks import Network, bottlenecks, require_same_outputs
from tests.tflite_models import file_of, tensor


def multiplications(data):
    graph = parse(data).subgraphs[0]
    convolutions = (each for each in graph.operators if each.type.endswith("CONV_2D"))
    shapes = ([graph.tensors[n].shape for n in (each.inputs[1], *each.outputs)] for each in convolutions)
    return sum(np.prod(weights) * np.prod(output[:3]) for weights, output in shapes)


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_a_copy_goes_below_the_largest_tensor_with_the_same_outputs(micro, tmp_path, dtype):
    data, output = bottlenecks(96, dtype), tmp_path / "copy.tflite"
    largest = 48 * 48 * 48 * np.dtype(dtype).itemsize
    result = engine.fit(data, largest, output=output)
    copy = output.read_bytes()
    assert result.fits
    assert result.arena_bytes <= largest < result.original.arena_bytes
    assert micro_outputs(copy, result.arena_bytes) == micro_outputs(data) is not None
    assert micro_outputs(copy, int(0.95 * result.arena_bytes)) is None
    assert require_same_outputs(data, copy)
    assert result.extra_compute == pytest.approx(multiplications(copy) / multiplications(data) - 1, abs=0.01)


def test_more_room_never_costs_more_instructions(without_micro):
    data = bottlenecks(48)
    smallest = engine.fit(data, cpu="cortex-m55", search=True)
    rooms = np.linspace(smallest.arena_bytes, smallest.original.arena_bytes, 3).astype(int).tolist()
    copies = [engine.fit(data, room, cpu="cortex-m55", search=True) for room in rooms]
    assert all(copy.fits for copy in copies)
    assert copies[0].extra_instructions >= copies[1].extra_instructions >= copies[2].extra_instructions == 0
    assert copies[0].extra_compute <= 0.15


def test_any_copy_that_was_found_can_be_chosen_and_costs_what_it_was_priced_at(without_micro):
    data = bottlenecks(48)
    found = engine.fit(data, cpu="cortex-m55", search=True)
    assert len(found.curve) > 3
    for number in (1, len(found.curve) // 2):
        point, chosen = found.curve[number], found.choose(number)
        assert chosen.instructions == pytest.approx(point.instructions, rel=0.01)
        assert chosen.arena_bytes == pytest.approx(point.arena_bytes, rel=0.03)
        assert chosen.extra_instructions == pytest.approx(chosen.instructions / found.original.instructions - 1)
        assert require_same_outputs(data, chosen.data)
        assert not chosen.floor
    assert "The head is set by operation" in found.floor
    with pytest.raises(OptionError, match="There is no copy 99"):
        found.choose(99)


def test_where_only_the_flash_is_exceeded_a_slower_copy_with_less_code_is_taken(without_micro):
    net = Network((1, 32, 32, 4), np.int16)  # GATHER does not take int16
    data = net.file(net.pool(net.pad(net.input, (0, 0), (0, 0), (0, 28)), kernel=(4, 4), stride=(4, 4)))
    quickest = engine.fit(data, "48k", cpu="cortex-m4", search=True)
    leanest = engine.fit(data, "48k", quickest.flash_bytes + quickest.code_bytes - 5000, cpu="cortex-m4", search=True)
    assert (quickest.fits, leanest.fits) == (True, True)
    assert leanest.instructions > quickest.instructions


def test_channels_are_split_when_no_extra_arithmetic_is_allowed():
    data = bottlenecks(96)
    result = engine.fit(data, search=True, max_extra_compute=0)
    assert "split-channels" in [change.name for change in result.rewrites]
    assert multiplications(result.data) <= multiplications(data)
    assert result.arena_bytes < 0.7 * result.original.arena_bytes


@pytest.mark.parametrize("seed", range(4))
def test_no_random_network_gets_worse(seed):
    net = Network((1, 37, 30, 3), seed=seed)
    x = net.conv(net.input, 12)
    for _ in range(5):
        x = net.random_layer(x)
    data = net.file(net.conv(x, 1, stride=(2, 2)))
    result = engine.fit(data, search=True)
    assert result.arena_bytes <= result.original.arena_bytes
    require_same_outputs(data, result.data)


def test_a_float_input_is_named_as_the_floor_and_integer_io_removes_it():
    net = Network((1, 64, 64, 3))
    output = net.conv(net.input, 2, stride=(4, 4))
    net.graph.inputs = (net.graph.add(tensor((1, 64, 64, 3))),)
    net.graph.operators.insert(0, Operator("QUANTIZE", net.graph.inputs, (net.input,)))
    data = net.file(output)
    stuck = engine.fit(data, 20_000, search=True)
    assert not stuck.fits
    assert "the input float32[1, 64, 64, 3] (49,152 bytes)" in stuck.floor
    assert "--integer-io" in stuck.floor
    assert engine.fit(data, 20_000, search=True, integer_io=True).fits


def test_an_operation_that_cannot_be_tiled_is_named_as_the_floor():
    net = Network((1, 32, 32, 8))
    data = net.file(net.op("TRANSPOSE", (net.input, net.constant([0, 2, 1, 3])), like=net.input))
    floor = engine.fit(data, search=True).floor
    assert "operation 0, TRANSPOSE" in floor
    assert "cannot tile this operation" in floor


def test_the_example_in_the_manual_is_made_to_fit_through_its_mirrored_borders():
    data = EXAMPLES["mobilenet_int8"].file()
    result = engine.fit(data, 72 * 1024, search=True)
    assert result.fits
    assert [each.type for each in parse(result.data).subgraphs[0].operators].count("MIRROR_PAD") > 6
    require_same_outputs(data, result.data)


def test_without_the_runtime_a_copy_is_still_made_and_checked(without_micro):
    data = bottlenecks(64)
    result = engine.fit(data, search=True)
    assert (result.arena_source, result.comparison.runtime) == ("computed", "Glassrun's numpy backend")
    assert result.arena_bytes < result.original.arena_bytes
    assert require_same_outputs(data, result.data)


def test_a_copy_with_other_outputs_is_not_written(tmp_path, monkeypatch):
    def with_a_wrong_scale(model, _):
        model, last = model.copy(), model.operators[-1].inputs[0]
        model.tensors[last] = replace(model.tensors[last], quantization=Quantization((0.5,), (0,)))
        return model.changed("reorder", "")

    monkeypatch.setattr(shrinking, "reorder", with_a_wrong_scale)
    with pytest.raises(RunError, match=r"No copy was written. The outputs differ"):
        engine.fit(bottlenecks(96), output=tmp_path / "copy.tflite")
    assert not (tmp_path / "copy.tflite").exists()


def test_a_model_with_branches_keeps_its_arena_and_is_told_why():
    x = tensor((4,))
    branch = Subgraph("branch", [x, x], [Operator("NEG", (0,), (1,))], (0,), (1,))
    choice = Operator("IF", (0, 1), (2,), {"then_subgraph_index": 1, "else_subgraph_index": 2})
    data = file_of(Subgraph("main", [tensor((1,), bool), x, x], [choice], (0, 1), (2,)), branch, branch)
    result = engine.fit(data, search=True)
    assert result.data == data
    assert any("loops or branches" in note for note in result.notes)


def test_the_input_file_is_never_the_output(tmp_path):
    path = tmp_path / "model.tflite"
    path.write_bytes(bottlenecks())
    (tmp_path / "link.tflite").symlink_to(path)
    with pytest.raises(GlassrunError, match="reads"):
        engine.fit(path, output=tmp_path / "link.tflite")
    assert path.read_bytes() == bottlenecks()
