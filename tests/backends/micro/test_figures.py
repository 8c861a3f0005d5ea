"""A core's arena and instructions, held to figures from real firmware."""

import csv
from functools import cache
from pathlib import Path
from statistics import median

import numpy as np
import pytest

import engine
from engine.backends.micro.footprint import code_bytes, footprint_of, graph_instructions
from engine.backends.micro.kernels import RESOLVER_METHODS, known_missing
from engine.backends.micro.needs import scratch_sizes
from engine.backends.micro.tables import kernel_table
from engine.backends.micro.targets import CORES, target_of
from engine.errors import OptionError
from engine.formats.tflite.offline_plan import planned_offsets
from engine.formats.tflite.parse import parse
from tests.backends.micro.random_models import random_model
from tests.formats.tflite.cases import bias, real, weights
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import file_of, running_sum, single

TARGETS = {
    "m4-ref": target_of("cortex-m4", "reference"),
    "m4-cmsis": target_of("cortex-m4"),
    "m55-cmsis": target_of("cortex-m55"),
}


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_random_models_never_get_too_small_an_arena():
    """The figures were recorded under QEMU, from the builds that `figures/README.md` describes."""
    excesses, errors = [], []
    for row in rows(Path(__file__).with_name("firmware.csv")):
        model = parse(random_model(int(row["seed"]), row["dtype"], row["layers"].split()))
        for name, target in TARGETS.items():
            assert not known_missing(model, target), row
            excesses.append(footprint_of(model.subgraphs, {}, target).size.total - int(row[f"{name} arena"]))
            errors.append(abs(graph_instructions(model.subgraphs[0], target) / int(row[f"{name} instructions"]) - 1))
    assert len(excesses) == 600
    assert 0 == min(excesses) == median(excesses) <= max(excesses) <= 256
    assert median(errors) < 0.05


def test_trained_models_and_their_copies_agree_with_the_boards(shared_data):
    @cache
    def opened(model, file):
        data = (shared_data / ("boards/copies" if file == "copy" else "tflite") / f"{model}.tflite").read_bytes()
        return parse(data).subgraphs, planned_offsets(data)

    counts = {}
    for row in rows(shared_data / "boards/arenas.csv"):
        (graphs, offsets), target = opened(row["model"], row["file"]), TARGETS[row["variant"]]
        size = footprint_of(graphs, offsets, target).size
        assert (size.total, size.head, size.tail) == tuple(int(row[n]) for n in ("smallest_arena", "head", "tail")), row
        both = graph_instructions(graphs[0], target), int(row["instructions"])
        counts[row["model"], row["variant"], row["file"]] = np.array(both)
    errors = [abs(ours / theirs - 1) for ours, theirs in counts.values()]
    assert median(errors) < 0.05
    assert max(errors) < 0.25
    for model, variant, _ in counts.keys() & {(*key[:2], "copy") for key in counts}:
        ours, theirs = counts[model, variant, "copy"] / counts[model, variant, "original"]
        assert ours == pytest.approx(theirs, abs=0.03), (model, variant)
    for row in rows(shared_data / "boards/code_size.csv"):
        graphs = opened(row["model"], "original")[0] if row["model"] != "none" else []
        ours = code_bytes((each.type for graph in graphs for each in graph.operators), TARGETS[row["variant"]])
        assert 1 <= ours / int(row["code_and_constants_bytes"]) < 1.25, row


def test_every_operator_has_figures():
    assert kernel_table("reference").keys() == RESOLVER_METHODS.keys()


def test_a_convolution_needs_the_scratch_of_its_library():
    net = Network((1, 8, 8, 24))
    graph = parse(net.file(net.conv(net.input, 4))).subgraphs[0]
    targets = [target_of("cortex-m4", "reference"), target_of("cortex-m4"), target_of("cortex-m55"), target_of()]
    sizes = [scratch_sizes(graph.operators[0], graph.tensors, each) for each in [*targets, target_of("esp32-s3")]]
    padded_twice, weights_twice = 2 * 10 * 10 * 24, 4 * (9 * 32 + 3 * 80)
    assert sizes == [[], [4 * 216], [4 * 224], [4 * 224], [padded_twice + weights_twice + 4 * 4 + 64]]


@pytest.mark.parametrize("data", [bottlenecks(16), running_sum()], ids=["int8", "variables"])
def test_with_no_core_named_the_arena_is_the_largest_and_says_whose(without_micro, data):
    arenas = {cpu: engine.fit(data, cpu=cpu).arena_bytes for cpu in ["host", *CORES] if cpu != "esp32-s3"}
    result = engine.fit(data)
    assert result.arena_bytes == max(arenas.values()) == arenas[result.to_dict()["cpu"]]
    assert "No core was named" in result.basis
    assert "not measured" in engine.fit(data, cpu="esp32-s3").notes[-1]


def test_a_board_leaves_room_counts_the_code_and_uses_its_second_ram(without_micro):
    data = engine.example("mobilenet_int8").file
    result = engine.fit(data, board="NUCLEO L476RG")
    first, second = result.to_dict()["two_arenas"]
    assert (result.fits, result.cpu, result.mhz, result.board.ram) == (True, "cortex-m4", 80, 84 * 1024)
    assert first <= result.board.ram < result.arena_bytes <= first + second
    assert not engine.fit(data, result.board.ram, cpu="cortex-m4").fits
    flash = len(data) + result.code_bytes
    assert [engine.fit(data, flash=n, cpu="cortex-m4").fits for n in (flash - 1, flash)] == [False, True]


def test_a_row_that_helium_cannot_convolve_is_a_missing_kernel(without_micro):
    x, filters = real(np.int8, (1, 1, 32, 8)), weights(np.int8, (4, 1, 3, 8))
    inputs, options = [x, filters, bias(x, filters, 4)], {"stride_h": 3, "stride_w": 3, "padding": 1}
    data = file_of(single("CONV_2D", inputs, [real(np.int8, (1, 1, 10, 4))], **options))
    assert engine.fit(data, cpu="cortex-m4").fits
    assert "on one row with Helium" in engine.fit(data).failure


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"cpu": "cortex-m5"}, "no core 'cortex-m5'.*cortex-m55"),
        ({"cpu": "host", "kernels": "cmsis-nn"}, "no kernels 'cmsis-nn' for host"),
        ({"board": "uno"}, "no board 'uno'.*nucleo-f411re"),
        ({"board": "nucleo-f411re", "cpu": "cortex-m55"}, "has a cortex-m4"),
    ],
)
def test_a_wrong_target_is_named(options, cause):
    with pytest.raises(OptionError, match=cause):
        engine.fit(running_sum(), **options)
