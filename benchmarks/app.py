"""How quickly the app answers, in a real browser, beside Netron on the same files.

python -m benchmarks.app [opening] [clicks] [modules] [huge] [--decoder FILE]

The decoder is SmolLM2-135M in int4, as `python -m onnxruntime_genai.models.builder -p int4 -e cpu` writes it.

Each server is running and has been visited before, so its code is loaded and the browser has its scripts. Ours has
never seen the model that is timed, since it keeps layouts. Netron's cookie dialog is answered beforehand.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter

import onnx
from onnx import helper
from playwright.sync_api import Browser, Locator, Page, sync_playwright

from engine.examples import architecture_model
from tests.browser.app import App, chromium, free_port, serving, serving_app

LIGHT = Path(onnx.__file__).parent / "backend" / "test" / "data" / "light"
# Netron asks other hosts for the reader's country and for analytics. No name but localhost resolves.
OFFLINE = ["--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost"]
OPENINGS = 3  # each with new servers
REPEATS = 5

# Seconds from a press on the element until the viewer shows what is awaited, on the browser's own clock.
# A closed module gets a double click.
_TIME_PRESS = """(element, [selector, text]) => new Promise((done) => {
  const root = element.getRootNode();
  const start = performance.now();
  const watcher = new MutationObserver(() => {
    if (![...root.querySelectorAll(selector)].some((found) => found.textContent.includes(text))) return;
    watcher.disconnect();
    requestAnimationFrame(() => done((performance.now() - start) / 1000));
  });
  watcher.observe(root, { childList: true, subtree: true });
  for (const type of element.dataset.opens ? ["dblclick"] : ["pointerdown", "pointerup", "click"]) {
    element.dispatchEvent(new PointerEvent(type, { bubbles: true, composed: true }));
  }
})"""

Result = tuple[str, float, str]  # what was timed, our seconds, and what they stand against


def opening(browser: Browser, home: Path, decoder: Path | None) -> Iterator[Result]:
    # A light file makes its weights with operations, which Glassrun evaluates and Netron only draws.
    files = {f"{name}, light": LIGHT / f"light_{name}.onnx" for name in ("resnet50", "densenet121")}
    files["resnet50, with weights"] = home / "resnet50.onnx"
    onnx.save(architecture_model("resnet50"), home / "resnet50.onnx")
    if decoder:
        files["the decoder"] = decoder.resolve()
    for name, file in files.items():
        rounds = [(_glassrun(browser, home, file), _netron(browser, home, file)) for _ in range(OPENINGS)]
        ours, theirs = map(median, zip(*rounds, strict=True))
        yield f"{name}: page opened to graph drawn", ours, f"Netron {theirs:.2f} s, ratio {ours / theirs:.2f}"


def _glassrun(browser: Browser, home: Path, file: Path) -> float:
    with serving_app(home, GLASSRUN_MODEL=str(file)) as address:
        app = App(browser, address).open("?model=residual_block")
        seconds = _opening_time(app.page, address, ".node")
    app.page.context.close()
    return seconds


def _netron(browser: Browser, home: Path, file: Path) -> float:
    page, port = browser.new_page(viewport={"width": 1280, "height": 720}), free_port()
    script = f"import netron; netron.start({str(file)!r}, ('localhost', {port}), False); netron.wait()"
    with serving([sys.executable, "-c", script], port, home) as address:
        page.goto(address)
        page.locator("#message-button").click()
        page.wait_for_selector("body.default .node")
        seconds = _opening_time(page, address, "body.default .node")
    page.close()
    return seconds


def clicks(browser: Browser, home: Path) -> Iterator[Result]:
    """On ResNet-50, drawn flat, with numpy and opencl."""
    with serving_app(home) as address:
        app = App(browser, address).open("Graph?model=resnet50")
        app.press("Flat")
        app.visit("Overview")
        nodes = app.page.locator(".node.operation", has_text="Conv").filter(has_text="opencl").all()
        inspecting, pinning = [], []
        for key in [node.get_attribute("data-key") or "" for node in nodes[: 2 * REPEATS : 2]]:
            inspecting.append(app.node(key).evaluate(_TIME_PRESS, [".inspector h3", f"{key} "]))
            app.settle()
            pin = app.inspector.get_by_title("Pin to numpy")
            pinning.append(pin.evaluate(_TIME_PRESS, [".node.operation", f"{key} · numpy"]))
            app.settle()
    yield "resnet50: click to inspector", median(inspecting), f"target 0.3 s; slowest {max(inspecting):.2f} s"
    yield "resnet50: pin to redrawn plan", median(pinning), f"target 1.5 s; slowest {max(pinning):.2f} s"


def modules(browser: Browser, home: Path, decoder: Path | None) -> Iterator[Result]:
    """Opens the layers, and then each closed module of several layers. None of them has been drawn before."""
    file = decoder.resolve() if decoder else home / "layers.onnx"
    if not decoder:
        onnx.save(_transformer(layers=30), file)
    with serving_app(home, GLASSRUN_MODEL=str(file)) as address:
        app = App(browser, address).open()

        def opened(box: Locator, title: str) -> float:
            seconds = box.evaluate(_TIME_PRESS, [".place b", title])
            app.settle()
            return seconds

        times = [opened(app.page.locator(".node.group.stack").first, "")]
        for layer in range(1, REPEATS):
            times.append(opened(app.page.locator(".siblings button").nth(layer), str(layer)))
            for title in app.page.locator(".node.group:not(.outside) > text:not(.fact)").all_text_contents():
                times.append(opened(app.page.locator(".node.group:not(.outside)", has_text=title).first, title))
                app.page.keyboard.press("Escape")
                app.settle()
    what = "the decoder" if decoder else "transformer of 30 layers"
    yield f"{what}: opening a module to redrawn", median(times), f"target 0.3 s; slowest {max(times):.2f} s"


def huge(browser: Browser, home: Path) -> Iterator[Result]:
    file = home / "transformer.onnx"
    model = _transformer(layers=500)
    onnx.save(model, file)
    with serving_app(home) as address:
        app = App(browser, address).open()
        start = perf_counter()
        app.upload(file)
        app.page.wait_for_selector(".node.group")
        drawn = perf_counter() - start
        app.search("layer400/weights")
        app.page.wait_for_selector(".node.selected")
        found = perf_counter() - start
    what = f"transformer of {len(model.graph.node):,} operations"
    yield f"{what}: upload to drawn", drawn, ""
    yield f"{what}: and searched, its module opened", found, "target 15 s"


def _transformer(layers: int) -> onnx.ModelProto:
    """Twenty operations a layer, and every layer reads the one mask."""
    nodes = []

    def op(name: str, type: str, *inputs: str, **attributes: object) -> str:
        nodes.append(helper.make_node(type, inputs, [f"layer{layer}/{name}"], f"layer{layer}/{name}", **attributes))  # type: ignore[arg-type]
        return nodes[-1].output[0]

    def dense(name: str, x: str) -> str:
        return op(name, "Add", op(f"{name}/product", "MatMul", x, "w"), "b")

    x = "x"
    for layer in range(layers):  # noqa: B007
        query, key, value = (dense(name, x) for name in ("query", "key", "value"))
        scores = op("scores", "MatMul", query, op("keys", "Transpose", key, perm=[0, 2, 1]))
        weights = op("weights", "Softmax", op("masked", "Add", scores, "mask"))
        attended = op("skip", "Add", x, dense("out", op("context", "MatMul", weights, value)))
        x = op("norm", "LayerNormalization", attended, "b")
        x = op("skip2", "Add", x, op("down", "MatMul", op("relu", "Relu", op("up", "MatMul", x, "w")), "w"))
        x = op("norm2", "LayerNormalization", x, "b")
    shapes = {"x": [1, 16, 32], "mask": [1, 1, 16], x: [1, 16, 32]}
    ports = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    sizes = {"w": [32, 32], "b": [32]}
    constants = [helper.make_tensor(n, onnx.TensorProto.FLOAT, s, [0.1] * 32 ** len(s)) for n, s in sizes.items()]
    return helper.make_model(helper.make_graph(nodes, "transformer", ports[:2], ports[2:], constants))


def _opening_time(page: Page, address: str, drawn: str) -> float:
    page.goto("about:blank")
    start = perf_counter()
    page.goto(address, wait_until="commit")
    while not page.locator(drawn).count():  # Playwright's own wait backs off to half a second
        page.wait_for_timeout(25)
    return perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="opening, clicks, modules, huge")
    parser.add_argument("--decoder", type=Path, help="a language model's .onnx file")
    arguments = parser.parse_args()
    parts: dict[str, Callable[[Browser, Path], Iterator[Result]]] = {
        "opening": partial(opening, decoder=arguments.decoder),
        "clicks": clicks,
        "modules": partial(modules, decoder=arguments.decoder),
        "huge": huge,
    }
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as home:
        browser = playwright.chromium.launch(executable_path=chromium(), args=OFFLINE)
        for name in arguments.parts or parts:
            for what, seconds, against in parts[name](browser, Path(home)):
                print(f"{what:<72}{seconds:6.2f} s   {against}", flush=True)


if __name__ == "__main__":
    main()
