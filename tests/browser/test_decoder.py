from playwright.sync_api import expect

import engine
from engine.decoding.text import tokenizer_of


def test_a_prompt_is_answered_and_the_other_pages_show_the_decode_plan(app):
    graph = engine.example("decoder")
    tokenizer = tokenizer_of(graph)
    tokens = engine.decoder(graph, backends=["numpy"]).generate(tokenizer.encode("a <b>").ids, 48)
    app.open("Decoder?model=decoder")
    app.switch("opencl")
    app.page.get_by_role("textbox", name="Prompt").fill("a <b>")
    app.press("Generate")
    expect(app.page.locator(".answer")).to_have_text(f"a <b>{tokenizer.decode(tokens)}")
    expect(app.page.get_by_text("48 tokens, measured on this computer")).to_be_visible()
    expect(app.page.get_by_text("measured in your answer")).to_be_visible()
    expect(app.panel("A token's time")).to_contain_text("attention")
    app.choose("Which plan?", "Decode")
    app.visit("Memory")
    expect(app.panel("Lifespans")).to_contain_text("a cache outlives the run")
