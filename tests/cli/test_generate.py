import json

import pytest

import engine


def test_generate_gives_the_decoders_tokens_as_text_and_as_json(glassrun):
    tokens = engine.decoder(engine.example("decoder"), backends=["numpy"]).generate([8, 9], 5)
    command = "generate example:decoder --backends numpy --new-tokens 5 --context 16"
    result = json.loads(glassrun(f"{command} --tokens 8,9 --executor parallel --json").out)
    assert (result["tokens"], result["cache_bytes"], len(result["text"])) == (tokens, 4 * 2 * 16 * 16 * 4, 5)
    assert min(result["first_token_us"], result["token_us"]) > 0
    assert glassrun(f"{command} --prompt Hi").out == result["text"] + "\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("example:decoder", "Give either --prompt"),
        ("example:decoder --tokens 1,x", "'x' is not one"),
        ("example:decoder --tokens 99", "outside the vocabulary"),
        ("example:decoder --tokens 1,2 --context 8", "context of 8 tokens is full"),
        ("model.txt --prompt hello", "is not a decoder"),
    ],
)
def test_mistakes(glassrun, arguments, message):
    result = glassrun(f"generate {arguments} --backends numpy")
    assert (result.status, result.out) == (1, "")
    assert message in result.err


def test_bound(glassrun):
    plan = json.loads(glassrun("plan model.txt --backends numpy --bound n=64 --shape n=3 --json").out)
    assert plan["bounds"] == {"n": {"bound": 64, "size": 3}}
    assert plan["operands"][0]["shape"] == [64, 4]
    assert "[3, 4]" in glassrun("run model.txt --backends numpy --bound n=64 --shape n=3").out
    bounds = "--bound sequence_length=4 --bound past_sequence_length=9"
    assert glassrun(f"verify example:decoder {bounds} --backends numpy,gpu").status == 0
    assert "'many' is not one" in glassrun("plan model.txt --bound n=many").err
    assert "no such free dimension. Choose from n." in glassrun("plan model.txt --bound m=4").err
