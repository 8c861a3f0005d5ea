import re

from playwright.sync_api import expect

import engine
from tests.views.models import branching_model

# Holds the updates of every component, as a slow import of its module does. `newestFirst()` then makes them.
SLOW_MODULES = """
window.updates = [];
window.newestFirst = () => updates.reverse().forEach((update) => update());
const holding = "export default (given) => { updates.push(() => update(given)); }; function update";
window.Blob = class extends Blob {
  constructor(parts, options) {
    const isModule = options?.type === "text/javascript";
    super(isModule ? [parts[0].replace("export default function", holding)] : parts, options);
  }
};"""


def test_updates_that_waited_for_the_viewers_module_end_on_the_newest(app):
    app.page.add_init_script(SLOW_MODULES)
    app.open("?model=mobilenet_int8")
    app.switch("npu")
    expect(app.page.locator(".headline")).to_contain_text("npu off")
    app.settle().page.evaluate("newestFirst()")
    for part in (app.panel("Timeline"), app.inspector):
        expect(part).to_contain_text("numpy")
        expect(part).not_to_contain_text(re.compile(r"npu(?!t)"))


def test_one_selection_lights_up_in_every_view(app):
    app.open("?model=mobilenet_int8")
    app.panel("Timeline").locator('.bar[data-key="@20"]').click()
    expect(app.inspector.locator("h3")).to_contain_text("@20")
    expect(app.node("@20")).to_have_class(re.compile("selected"))
    expect(app.node("@20")).to_be_in_viewport()
    output = app.inspector.locator("tr", has_text="defines").get_by_role("link")
    key = output.inner_text()
    for title in ("Lifespans", "npu arena"):
        app.press(title)
        expect(app.panel(title).locator(f'.bar.lit[data-key="{key}"]')).to_have_count(1)

    output.click()
    expect(app.inspector.locator("h3")).to_contain_text(key)
    app.press("Timeline")
    expect(app.panel("Timeline").locator(".bar.lit")).to_have_attribute("data-key", "@20")

    app.page.get_by_role("slider", name="Execution step").fill("6")
    app.press("Next step")  # the first Pad, which falls back to numpy
    expect(app.inspector.locator("h3")).to_contain_text("@5 Pad")
    expect(app.node("@6")).to_have_class(re.compile("dim"))
    app.press("numpy arena")
    expect(app.panel("numpy arena").locator(".bar:not(.dim, .lit)")).to_have_count(2)


def test_a_deep_link_works_and_zoom_and_selection_outlive_a_pin_and_a_change_of_page(app):
    app.open("Graph?model=mobilenet_int8&select=@1")
    expect(app.inspector.locator("h3")).to_contain_text("@1")
    app.press("Zoom in")
    before = app.node("@1").bounding_box()
    app.inspector.get_by_title("Pin to npu").click()
    expect(app.page.locator(".node.permute").first).to_be_attached()
    app.visit("Memory")
    app.visit("Graph")
    expect(app.node("@1")).to_have_class(re.compile("selected"))
    after = app.node("@1").bounding_box()
    assert abs(after["height"] - before["height"]) < 2
    assert abs(after["y"] - before["y"]) < 2

    app.press("Partitions")
    app.press("Show all")
    app.page.locator(".node.group", has_text="npu").first.dblclick()
    expect(app.page.get_by_role("navigation", name="Open modules")).to_contain_text("Partition")
    app.press("Flat")
    expect(app.node("@1")).to_be_visible()


def test_the_passes_and_the_schedulers_decisions_can_be_stepped_through(app):
    app.open("Graph?model=residual_block")
    app.choose("Stage", "fold batch-norm")
    app.panel("This stage").get_by_text("BatchNormalization").first.click()
    expect(app.inspector).to_contain_text("runs as part of")

    app.visit("Schedule")
    app.choose("Scheduler", "heft")
    app.press("Decisions")
    app.press("Next decision")
    expect(app.page.locator('[data-panel^="Decision 2 of"]')).to_contain_text("chosen")


def test_a_body_is_opened_from_its_operation_or_by_a_search(app, tmp_path):
    (tmp_path / "if.onnx").write_bytes(branching_model().SerializeToString())
    app.open().upload(tmp_path / "if.onnx")
    app.page.locator(".node", has_text="then_branch").click()
    app.press("Open then_branch")
    expect(app.page).to_have_title("Graph · Glassrun")
    expect(app.page.locator(".node.operation")).to_contain_text(["Cos"])
    app.press("◀ Back out")
    expect(app.page.locator(".node.operation")).to_contain_text(["If"])

    app.search("sin")
    expect(app.page.locator(".node.selected")).to_contain_text("Sin")
    app.settle().page.reload()
    expect(app.page.locator(".node.selected")).to_contain_text("Sin")


def test_a_notebook_shows_two_plans_offline_each_with_its_own_selection(app, tmp_path):
    cells = [engine.compile(engine.example("diamond"), [name])._repr_html_() for name in ("numpy", "gpu")]
    (tmp_path / "notebook.html").write_text('<meta charset="utf-8">' + "".join(cells), encoding="utf-8")
    app.address = tmp_path.as_uri()
    app.page.context.set_offline(True)
    app.page.goto(f"{app.address}/notebook.html")
    first, second = (frame.content_frame for frame in app.page.locator("iframe").all())
    first.get_by_role("searchbox").fill("relu")
    first.get_by_role("option").first.click()
    expect(first.locator(".inspector h3")).to_contain_text("Relu")
    expect(first.locator(".node.selected")).to_contain_text("Relu")
    expect(second.locator(".node.operation").first).to_be_attached()
    expect(second.locator(".node.selected")).to_have_count(0)
