"""`engine.fit` on a file as it is, held to the real TFLite Micro."""

import numpy as np
import pytest

import engine
from engine.errors import ModelError, OptionError
from tests.micro_oracle import micro_outputs
from tests.rewrites.networks import Network, bottlenecks
from tests.tflite_models import file_of, running_sum, single, tensor


def long_and_thin():
    """Its tensors are so small that the runtime needs more to plan them than to hold them."""
    net = Network((1, 2, 2, 1))
    x = net.input
    for _ in range(40):
        x = net.op("LEAKY_RELU", (x,), alpha=0.5)
    return net.file(x)


MODELS = {"int8": bottlenecks, "float": lambda: bottlenecks(24, np.float32), "thin": long_and_thin}
NO_KERNEL = file_of(single("SIGN", [tensor((4,))], [tensor((4,))]))


@pytest.mark.parametrize("name", MODELS)
def test_the_model_runs_in_the_arena_and_not_in_a_twentieth_less(micro, name):
    data = MODELS[name]()
    verdict = engine.fit(data, cpu="host")
    assert verdict.arena_source.startswith("measured by tflite-micro")
    assert micro_outputs(data, verdict.arena_bytes) == micro_outputs(data) is not None
    assert micro_outputs(data, int(0.95 * verdict.arena_bytes)) is None
    assert (verdict.planning_bytes > 1000) == (name == "thin")


@pytest.mark.parametrize("name", MODELS)
def test_without_the_runtime_the_arena_is_computed_closely_and_says_so(micro, request, name):
    measured = engine.fit(MODELS[name](), cpu="host")
    request.getfixturevalue("without_micro")
    computed = engine.fit(MODELS[name](), cpu="host")
    assert computed.arena_source == "computed"
    assert "not tried: the tflite-micro package" in computed.notes[0]
    assert computed.head_bytes == measured.head_bytes
    assert computed.tail_bytes == pytest.approx(measured.tail_bytes, rel=0.05)
    assert computed.arena_bytes == pytest.approx(measured.arena_bytes, rel=0.05)


def test_the_verdict_turns_at_the_byte_for_ram_and_for_flash():
    data = bottlenecks()
    arena = engine.fit(data).arena_bytes
    assert engine.fit(data, arena, len(data)).fits
    for ram, flash, what in (arena - 1, len(data), "RAM"), (arena, len(data) - 1, "flash"):
        verdict = engine.fit(data, ram, flash)
        assert not verdict.fits
        assert verdict.summary.startswith("The model does not fit: it needs 1 byte")
        assert verdict.summary.endswith(f"of {what}.")


def test_flash_is_the_file_and_weights_are_its_constants():
    net = Network((1, 8, 8, 3))
    data = net.file(net.conv(net.input, 4))
    verdict = engine.fit(data)
    assert (verdict.flash_bytes, verdict.weight_bytes) == (len(data), 4 * 3 * 3 * 3 + 4 * 4)


def test_a_missing_kernel_is_named_and_nothing_is_made_for_it(tmp_path):
    verdict = engine.fit(NO_KERNEL, "1MiB", output=tmp_path / "copy.tflite")
    assert (verdict.fits, verdict.missing_kernels) == (False, ("SIGN",))
    assert not (tmp_path / "copy.tflite").exists()
    with pytest.raises(ModelError, match=r"There is no header.*no kernel for SIGN"):
        verdict.header()


def test_a_type_that_a_kernel_lacks_is_named(micro):
    verdict = engine.fit(bottlenecks(16, np.uint8))
    assert not verdict.fits
    assert any("CONV_2D" in each and "uint8" in each for each in verdict.missing_kernels)


def test_a_model_with_state_gets_its_verdict(micro):
    verdict = engine.fit(running_sum())
    assert verdict.fits
    assert "MicroResourceVariables::Create(allocator, 1)" in verdict.header()
    assert micro_outputs(running_sum(), verdict.arena_bytes) is not None


def test_an_onnx_file_is_refused_with_what_to_do():
    data = b"\x08\x09\x12\x04onnx" + bytes(64)
    with pytest.raises(ModelError, match=r"runs only .tflite files.*plan --budget"):
        engine.fit(data)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"ram": "plenty"}, "--ram"),
        ({"flash": -1}, "--flash"),
        ({"max_extra_compute": float("nan")}, "most extra compute"),
        ({"strip": True}, "need --output"),
    ],
)
def test_a_bad_option_is_named(options, cause):
    with pytest.raises(OptionError, match=cause):
        engine.fit(bottlenecks(8), **options)
