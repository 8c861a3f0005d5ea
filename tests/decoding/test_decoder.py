"""A decoder gives another runtime's logits, keeps its cache in place, and plans nothing after its first token."""

import gc
import json
import tracemalloc

import numpy as np
import onnx
import pytest

import engine
from engine.backends.numpy.backend import NumpyBackend
from engine.decoding.text import pieces, tokenizer_of
from engine.errors import FileFormatError, InputError, ModelError, OptionError
from engine.memory import BufferKind
from tests.decoding.models import (
    FORMS,
    ROOM,
    VOCABULARY,
    LitertDecoder,
    OnnxruntimeDecoder,
    onnx_decoder,
    tflite_decoder,
)
from tests.onnx_models import operand
from tests.plans import Chip

TURNS = (21, *[1] * 100, 37, 2, *[1] * 96)  # a prompt, an answer, a second turn, and tokens until the context is full
EXECUTORS = ("linear", "dataflow", "parallel")


@pytest.fixture(params=["numpy", "opencl"])
def backend(request):
    return request.getfixturevalue("opencl") if request.param == "opencl" else "numpy"


def assert_same_logits(decoder, rival, turns, poison=False, relative=1e-4):
    random = np.random.default_rng(len(turns))
    decoder.reset()
    rival.reset()
    for count in turns:
        ids = random.integers(0, VOCABULARY, count).tolist()
        expected = rival.feed(ids)
        found = decoder.feed(ids, poison=poison)
        np.testing.assert_allclose(found, expected, rtol=0, atol=relative * np.abs(expected).max())
    assert decoder.length == sum(turns)


def pair(form, backends=("numpy",), **options):
    proto = onnx_decoder(form)
    graph = engine.load(proto)
    return engine.decoder(graph, backends=backends, chunk=16, **options), OnnxruntimeDecoder(proto, graph)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_onnxruntimes_logits(form, backend):
    decoder, rival = pair(form, [backend])
    assert decoder.context == ROOM == sum(TURNS)  # its table of positions has no more rows
    assert decoder.cache_bytes == 2 * 2 * ROOM * 8 * 4
    assert decoder.carried == (("past_k", "past_v") if form == "negated keys" else ())
    assert_same_logits(decoder, rival, TURNS)
    assert_same_logits(decoder, rival, (1, 17, 1, 5), poison=True)
    for plan in (decoder.prefill, decoder.decode):
        assert {plan.lowered.backends[index].name for index in plan.lowered.units} == {
            getattr(backend, "name", backend)
        }


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("form", ["written out", "TensorScatter"])
def test_the_cache_may_live_on_another_backend_than_its_readers(form, executor):
    pins = {"Concat" if form == "written out" else form: "chip", "Softmax" if form == "written out" else "Add": "numpy"}
    decoder, rival = pair(form, ["numpy", Chip("chip")], executor=executor, pins=pins)
    for plan in (decoder.prefill, decoder.decode):
        assert {plan.lowered.homes[past].name for past in plan.lowered.caches} == {"chip"}
    assert_same_logits(decoder, rival, (19, 1, 1, 4))
    assert_same_logits(decoder, rival, (3, 1, 18), poison=True)


@pytest.mark.parametrize("options", [{"policy": "debug"}, {"views": False}, {"reorder": True}, {"context": 1}])
def test_other_options(options):
    decoder, rival = pair("written out", **options)
    assert_same_logits(decoder, rival, (1, 20, 1)[: decoder.context], poison=True)


@pytest.mark.parametrize("name", ["dynamo", "torchscript", "genai_int4"])
def test_real_exports(name, backend, shared_data):
    path = shared_data / "decoders" / f"llama_{name}.onnx"
    graph = engine.load(path)
    # Its file lets a runtime round the activations to int8, and a value near a step may go either way.
    relative = 0.03 if "int4" in name else 1e-4
    for executor, turns in zip(EXECUTORS, (TURNS, (40, 1, 1), (3, 1, 1)), strict=True):
        decoder = engine.decoder(graph, 256, backends=[backend], executor=executor, chunk=32)
        assert not decoder.carried
        assert len(decoder.decode.lowered.permutes) <= 4  # the ids, the mask, the positions and the logits
        assert_same_logits(decoder, OnnxruntimeDecoder(path, graph), turns, executor == "dataflow", relative)


@pytest.mark.parametrize("variable", [False, True])
def test_tflite_signatures_share_a_cache(variable, backend):
    decoder = engine.decoder(engine.load(tflite_decoder(variable)), backends=[backend])
    assert (decoder.context, decoder.cache_bytes, decoder.carried) == (48, 48 * 8 * 4, ())
    assert len(decoder.prefill.lowered.caches) == len(decoder.decode.lowered.caches) == 1
    weights = [
        [x.original for x in plan.model.operands.values() if x.shape == (8, 8)]
        for plan in (decoder.prefill, decoder.decode)
    ]
    assert weights[0] == weights[1] != []
    assert_same_logits(decoder, LitertDecoder(), (20, 1, 3, 1, 17, 6))
    assert_same_logits(decoder, LitertDecoder(), (9, 1, 2), poison=True)
    assert [plan for plan, _ in decoder.trace([1] * 9)] == [decoder.prefill, decoder.decode]


def test_the_plans_share_weights_and_caches_and_only_the_last_position_gets_logits(opencl):
    decoder, _ = pair("written out", [opencl])
    plans = decoder.prefill, decoder.decode
    states = [
        [(x.size, at) for x, at in p.memory.largest_first["opencl"].placed() if x.kind is BufferKind.STATE]
        for p in plans
    ]
    assert states[0] == states[1] == [(16384, 0), (16384, 16384)]
    for plan in plans:
        assert [plan.graph.operands[index].shape for index in plan.graph.outputs] == [(1, 1, VOCABULARY)]
    assert [operand(plan.model, "input_ids").type_text for plan in plans] == ["int64[1,≤16]", "int64[1,1]"]
    decoder.prepare()
    weights = [x for x in decoder.decode.candidates.units.source.operands.values() if x.name in ("wq", "wk", "head")]
    assert [len(opencl._tables._by_operand[weight]) for weight in weights] == [1, 1, 1]


def test_after_the_first_token_nothing_is_planned_or_compiled_and_memory_is_flat(monkeypatch):
    decoder, _ = pair("written out")
    decoder.feed([1, 2, 3])
    for name in ("compile", "allocate", "refusal"):
        monkeypatch.setattr(NumpyBackend, name, lambda *_, name=name: pytest.fail(f"{name} was called"))
    tracemalloc.start()
    try:
        decoder.generate([4], 20)
        gc.collect()
        early = tracemalloc.get_traced_memory()[0]
        decoder.generate([5] * 30, 120)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] - early < decoder.cache_bytes / 4
    finally:
        tracemalloc.stop()


def test_generating_is_greedy_and_a_second_turn_follows_the_whole_answer():
    decoder, rival = pair("Attention")
    tokens = decoder.generate([3, 7], 6)
    assert tokens == [int(rival.feed(ids).argmax()) for ids in ([3, 7], *([token] for token in tokens[:-1]))]
    assert decoder.length == 8
    np.testing.assert_allclose(decoder.feed([9]), rival.feed([tokens[-1], 9]), atol=1e-4)


def test_a_plan_of_a_decoder_runs_on_caches_of_the_callers_own():
    decoder, rival = pair("Attention")
    decoder.feed([1, 2])
    inputs = engine.random_inputs(decoder.decode.model)
    np.testing.assert_allclose(decoder.decode.run(inputs)["logits"], rival.run(inputs)["logits"], atol=1e-4)
    np.testing.assert_allclose(decoder.feed([3]), rival.feed([1, 2, 3]), atol=1e-4)


def test_a_tokens_time_grows_with_the_context():
    decode = pair("written out", ["npu", "numpy"])[0].decode
    short, long = (decode.at({"past_sequence_length": past}).predicted_us for past in (0, ROOM - 1))
    assert short < long == decode.predicted_us
    with pytest.raises(OptionError, match=r"cannot be 256 in this plan. Choose from 0 to 255"):
        decode.at({"past_sequence_length": ROOM})


@pytest.mark.parametrize(
    ("ids", "new_tokens", "message"),
    [
        ([1] * 8, None, "context of 10 tokens is full: it holds 3, and 8 more"),
        ([1], 7, "context of 10 tokens is full"),
        ([1, VOCABULARY], None, "id 40 is outside the vocabulary, whose ids go from 0 to 39"),
        ([-1], 1, "id -1 is outside the vocabulary"),
        ([], None, "no tokens to read"),
        ("hello", None, "list of whole numbers"),
        ([1.5], 1, "list of whole numbers"),
    ],
)
def test_a_mistake_leaves_the_cache_as_it_was(ids, new_tokens, message):
    decoder, rival = pair("written out", context=10)
    decoder.feed([4, 5, 6])
    with pytest.raises(InputError, match=message):
        decoder.feed(ids) if new_tokens is None else decoder.generate(ids, new_tokens)
    np.testing.assert_allclose(decoder.feed([7] * 7), rival.feed([4, 5, 6] + [7] * 7), atol=1e-4)


def test_what_cannot_be_a_decoder_says_why():
    with pytest.raises(ModelError, match=r"diamond is not a decoder .* it takes no token ids"):
        engine.decoder(engine.example("diamond"))
    encoder = engine.GraphBuilder("encoder")
    words = encoder.op("Gather", encoder.weights(9, 4), encoder.input("ids", (1, "seq"), np.int64))
    with pytest.raises(ModelError, match="it has no KV cache"):
        engine.decoder(encoder.finish(words))
    with pytest.raises(OptionError, match="has room for 256 tokens, so its context cannot be 257"):
        pair("TensorScatter", context=257)
    with pytest.raises(OptionError, match="The context must be a whole number from 1"):
        pair("Attention", context=0)


def saved(folder, **files):
    onnx.save(onnx_decoder("Attention"), folder / "model.onnx")
    for name, content in files.items():
        (folder / f"{name}.json").write_text(content if isinstance(content, str) else json.dumps(content))
    return engine.load(folder / "model.onnx")


@pytest.mark.parametrize("file", ["generation_config", "genai_config", "tokenizer_config"])
def test_it_stops_at_the_end_token(file, tmp_path):
    tokenizer = engine.example("decoder").tokenizer
    tokens = engine.decoder(saved(tmp_path, tokenizer=tokenizer), backends=["numpy"]).generate([3], 20)
    end = next(token for token in tokens[1:] if token < 31)
    settings = {
        "generation_config": {"eos_token_id": [999, end]},
        "genai_config": {"model": {"eos_token_id": end}},
        "tokenizer_config": {"eos_token": tokenizer_of(engine.example("decoder")).id_to_token(end)},
    }
    decoder = engine.decoder(saved(tmp_path, **{file: settings[file]}), backends=["numpy"])
    assert decoder.generate([3], 20) == tokens[: tokens.index(end) + 1] != tokens


def test_text_needs_a_tokenizer(tmp_path):
    with pytest.raises(FileFormatError, match=r"There is no tokenizer.json in .* or give token ids"):
        tokenizer_of(saved(tmp_path))
    with pytest.raises(FileFormatError, match=r"tokenizer.json is not a tokenizer"):
        tokenizer_of(saved(tmp_path, tokenizer="<html>"))
    tokenizer = tokenizer_of(saved(tmp_path, tokenizer=engine.example("decoder").tokenizer))
    assert list(pieces(tokenizer, tokenizer.encode("Hi!").ids, [1])) == ["h", "i", "!"]
