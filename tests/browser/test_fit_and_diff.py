import numpy as np
from playwright.sync_api import expect

import engine
from tests.diffing.damage import damaged_onnx, residual_onnx
from tests.rewrites.networks import bottlenecks, require_same_outputs


def test_a_model_that_is_too_big_is_made_to_fit_and_downloaded(app, tmp_path):
    model = tmp_path / "net.tflite"
    model.write_bytes(bottlenecks())
    kib = engine.fit(model, search=False).arena_bytes * 9 // 10 // 1024
    app.open("Fit?model=diamond")
    expect(app.page.get_by_text("TFLite Micro runs only .tflite files")).to_be_visible()
    app.upload(model)
    app.page.get_by_role("textbox", name="RAM").fill(f"{kib}k")
    app.page.keyboard.press("Enter")
    expect(app.page.get_by_text(f"more than {kib * 1024:,} of RAM")).to_be_visible()
    app.press("Make it fit")
    copy = app.download("Download the model")
    assert engine.fit(copy, kib * 1024, search=False).fits
    require_same_outputs(model.read_bytes(), copy)
    assert b"kArenaSize" in app.download("Download the header")
    app.page.reload()
    assert app.download("Download the model") == copy


def damaged_pair(folder):
    copy, layer = damaged_onnx(residual_onnx(), np.random.default_rng(0))
    (folder / "good.onnx").write_bytes(residual_onnx())
    (folder / "damaged.onnx").write_bytes(copy)
    return folder / "good.onnx", folder / "damaged.onnx", f"The worst layer is @{layer} Conv"


def test_a_second_model_is_opened_and_its_damaged_layer_is_named(app, tmp_path):
    good, damaged, layer = damaged_pair(tmp_path)
    app.open("Compare?model=diamond")
    app.upload(good)
    expect(app.page.get_by_text("onnx, 15 operations")).to_be_visible()
    app.press("Two models")
    app.page.locator(".st-key-second-model input[type=file]").set_input_files(damaged)
    expect(app.inspector).to_contain_text(layer)
    app.page.reload()
    expect(app.inspector).to_contain_text(layer)
    app.press("Export")
    assert "15 operations matched, 1 of them changed" in app.download("Markdown summary").decode()


def test_a_notebook_draws_the_comparison_offline(app, tmp_path):
    good, damaged, layer = damaged_pair(tmp_path)
    app.page.set_content(engine.diff(good, damaged)._repr_html_())
    expect(app.page.frame_locator("iframe").get_by_role("complementary", name="Inspector")).to_contain_text(layer)
