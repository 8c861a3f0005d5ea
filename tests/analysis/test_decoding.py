"""A decoder's costs against context, on a chip whose figures can be worked out by hand."""

import pytest

import engine
from engine.analysis.decoding import Limit, demands, first_token_time, footprint, longest_context, token_time
from engine.errors import OptionError
from engine.examples.decoder import decoder as tiny_decoder
from engine.timing import ExecTime, Source

GRAPH = tiny_decoder(layers=1)
CACHE_A_TOKEN = 2 * 2 * 16 * 4  # keys and values, of two heads of 16 floats
MATRICES = 64 * (64 + 32 + 32 + 64) + 3 * 64 * 128 + 64 * 32  # elements


def on_chip(folder, gflops=100, memory_gbps=1):
    types = {operation.type for operation in GRAPH.operations.values()}
    lines = ['version = 2\nname = "chip"', 'dtypes = ["float32", "int64", "bool"]', f"gflops = {gflops}"]
    lines += [f"memory_gbps = {memory_gbps}", "launch_us = 0\nlink_gbps = 1000\nlink_us = 0\n[operations]"]
    (folder / "chip.toml").write_text("\n".join([*lines, *(f"{name} = {{}}" for name in types)]))
    return engine.decoder(GRAPH, 512, backends=[str(folder / "chip.toml")], times=ExecTime(), scheduler="chip")


def test_a_token_reads_the_weights_and_the_cache_once(tmp_path):
    decoder = on_chip(tmp_path)
    empty, full = token_time(decoder, 1), token_time(decoder, 512)
    assert full.source is Source.DESCRIBED
    assert 1 <= empty.us / (4 * MATRICES / 1000) < 1.25
    assert 1 <= (full.us - empty.us) / (511 * CACHE_A_TOKEN / 1000) < 4
    assert demands(decoder.decode, {}).limit is Limit.BANDWIDTH
    with pytest.raises(OptionError, match="from 1 to 512 tokens, not 513"):
        token_time(decoder, 513)


def test_slow_arithmetic_is_the_limit_and_a_prompt_costs_the_sum_of_its_chunks(tmp_path):
    decoder = on_chip(tmp_path, gflops=1, memory_gbps=100)
    assert demands(decoder.decode, {}).limit is Limit.ARITHMETIC
    runs = [(128, 0), (128, 128), (128, 256), (16, 384)]
    each = [decoder.prefill.at({"sequence_length": new, "past_sequence_length": past}) for new, past in runs]
    assert first_token_time(decoder, 400).us == pytest.approx(sum(plan.predicted_us for plan in each))


@pytest.mark.parametrize("budget", [300_000, 3_000_000])
def test_the_longest_context_fits_and_one_token_more_does_not(budget):
    decoder = engine.decoder(GRAPH, 512, backends=["numpy"], times=ExecTime())
    longest = longest_context(decoder, budget)
    assert longest.cache == CACHE_A_TOKEN * longest.context
    assert longest.total <= budget < footprint(decoder.with_context(longest.context + 1)).total
    assert longest_context(decoder, longest.weights + 10) is None
