import numpy as np
from PIL import Image
from playwright.sync_api import expect

import engine
from tests.diffing.damage import damaged_onnx, residual_onnx
from tests.diffing.models import OnnxModel, detector
from tests.diffing.quantising import quantised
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


def test_a_model_is_mended_on_request_and_another_copy_is_chosen_on_the_curve(app, tmp_path):
    model = tmp_path / "net.tflite"
    model.write_bytes(bottlenecks(32, np.uint8))
    app.open("Fit?model=diamond")
    app.upload(model)
    expect(app.page.get_by_text("The uint8 tensors become int8")).to_be_visible()
    app.press("Make these changes")
    smallest = app.download("Download the model")
    app.page.locator(".st-key-fit-curve .point").first.click(force=True)
    expect(app.page.get_by_text("0.0% more instructions")).to_be_visible()
    assert len(app.download("Download the model")) < len(smallest)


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


def test_the_repair_is_shown_and_a_pair_can_be_changed_and_removed(app, tmp_path):
    data, samples = detector()
    (tmp_path / "float.onnx").write_bytes(data)
    (tmp_path / "int8.onnx").write_bytes(quantised(data, samples))
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)).save(tmp_path / "noise.png")
    app.open("Compare?model=diamond").upload(tmp_path / "float.onnx")
    expect(app.page.get_by_text("onnx, 9 operations")).to_be_visible()
    app.press("Two models")
    app.page.locator(".st-key-second-model input[type=file]").set_input_files(tmp_path / "int8.onnx")
    expect(app.inspector).to_contain_text("Keep 'scores_out' and 'boxes_out' apart")
    listed = app.page.locator(".node", has_text="keep float")
    expect(listed).to_have_count(2)
    app.press("Repair")
    expect(app.page.get_by_text("nodes_to_exclude=['join']")).to_be_visible()

    def summary():
        app.press("Export")
        text = app.download("Markdown summary").decode()
        app.page.keyboard.press("Escape")
        return text

    app.press("Inputs")
    app.page.locator(".st-key-samples input[type=file]").set_input_files(tmp_path / "noise.png")
    expect(app.inspector).to_contain_text("noise.png")
    app.page.keyboard.press("Escape")
    usual = summary()
    app.press("Inputs")
    app.choose("Pixel scaling", "raw")
    app.page.keyboard.press("Escape")
    assert summary() != usual

    app.inspector.get_by_role("cell", name="Concat").click()
    expect(app.inspector).to_contain_text("The match")
    app.press("Swap A and B")
    expect(app.inspector).to_contain_text("What the change did")
    app.press("Second model")
    app.press("Remove the second model")
    expect(app.page.get_by_text("Open a second model")).to_be_visible()


def test_verify_names_and_selects_the_culprit_also_after_a_reload(app, tmp_path):
    net = OnnxModel(x=(4, 16))
    (tmp_path / "net.onnx").write_bytes(net.file(net.dense("last", net.node("Log", "log", net.dense("first", "x")))))
    app.open("Verify?model=diamond").upload(tmp_path / "net.onnx")
    expect(app.page.get_by_text("onnx, 3 operations")).to_be_visible()
    app.press("Verify")
    for _ in range(2):
        expect(app.page.get_by_role("alert")).to_contain_text("@1 Log on numpy is the first that goes wrong")
        expect(app.page.locator(".node.selected")).to_contain_text("Log")
        app.settle().page.reload()
