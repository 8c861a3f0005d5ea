"""A second tab or a second person takes nothing away, and gets nothing that was not shared."""

import io
import zlib
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser.app import App, chromium, serving_app
from tests.browser.test_setup import file, headline
from tests.workbench.people import onnx_file

CLASSROOM = "classroom.test"


@pytest.fixture
def classroom(browser, tmp_path):
    """Gives browsers of a shared server. They reach it on loopback by another name, so its pages are not secure."""
    options = [f"--host-resolver-rules=MAP {CLASSROOM} 127.0.0.1", "--no-proxy-server"]
    remote, people = browser.browser_type.launch(executable_path=chromium(), args=options), []
    with serving_app(tmp_path, GLASSRUN_SHARED="1") as address:

        def person():
            people.append(App(remote, address.replace("localhost", CLASSROOM)))
            return people[-1]

        yield person
        remote.close()
    assert [problem for app in people for problem in app.problems] == []
    assert "Traceback" not in (tmp_path / "server.log").read_text()


def copied_link(app):
    """It pastes, as a person would."""
    app.press("Copy link")
    app.page.evaluate("document.body.prepend(Object.assign(document.createElement('input'), { id: 'pasted' }))")
    field = app.page.locator("#pasted")
    field.focus()
    app.page.keyboard.press("ControlOrMeta+v")
    link = field.input_value()
    field.evaluate("field => field.remove()")
    return link


def text_of(link):
    return zlib.decompress(urlsafe_b64decode(parse_qs(urlsplit(link).query)["setup"][0] + "==")).decode()


def follow(app, link):
    app.page.goto(link)
    return app.settle()


def shares(app):
    return app.page.locator("p.shares")


def test_a_link_lists_its_files_and_one_to_an_example_has_none(app):
    app.open("Compare").upload(file("first.onnx", onnx_file(11)))
    expect(headline(app)).to_contain_text("first")
    app.settle().press("Two models")
    app.page.locator(".st-key-second-model input[type=file]").set_input_files(file("second.onnx", onnx_file(12)))
    app.press("Inputs")
    np.save(sample := io.BytesIO(), np.ones((1, 4), np.float32))
    app.page.locator(".st-key-samples input[type=file]").set_input_files(file("sample.npy", sample.getvalue()))
    expect(shares(app)).to_have_text("The link shares first.onnx, second.onnx, sample.npy.")
    app.page.keyboard.press("Escape")
    app.visit("Memory")
    expect(shares(app)).to_have_text("The link shares first.onnx.")
    assert "second" not in text_of(copied_link(app)) + text_of(app.page.url)
    app.page.reload()
    app.settle().visit("Compare")
    expect(shares(app)).to_contain_text("second.onnx")

    app.choose("Open an example", "Diamond")
    expect(shares(app)).to_have_text("")
    for link in (copied_link(app), app.page.url):
        assert not [name for name in ("first", "second", "sample.npy") if name in text_of(link)]


def test_on_a_shared_server_forget_takes_nothing_from_anybody_else(classroom, tmp_path):
    teacher, student, twin = classroom().open("Model"), classroom(), classroom().open("Model")
    assert teacher.page.evaluate("[isSecureContext, 'clipboard' in navigator]") == [False, False]
    expect(teacher.page.get_by_role("textbox", name="Path")).to_have_count(0)
    for app, name in ((teacher, "handout"), (twin, "mine")):
        app.upload(file(f"{name}.onnx", onnx_file(1)))
        expect(headline(app)).to_contain_text(name)
    link = copied_link(teacher.settle())
    assert "tab=" not in link

    for app in (twin.settle(), follow(student, link)):
        app.press("Forget")
        expect(app.page.get_by_text("The file stays for its other owners.")).to_be_visible()
    twin.page.reload()
    expect(twin.page.get_by_role("alert")).to_contain_text("mine.onnx is not on this server")
    teacher.page.reload()
    expect(teacher.settle().figure("Predicted")).to_be_visible()
    expect(follow(student, link).figure("Predicted")).to_be_visible()

    teacher.press("Forget")
    student.press("Forget")
    expect(student.page.get_by_text("The file is gone from the server.")).to_be_visible()
    assert list(tmp_path.glob("uploads/[!.]*")) == []


def test_a_link_leaves_the_lessons_and_the_playground_alone(app, browser):
    teacher = App(browser, app.address)
    for person, operator in ((teacher, "Tanh"), (app, "Sigmoid")):
        person.open("Lessons").press("Playground")
        person.page.get_by_role("textbox", name="The graph").fill(f"input x: float32[4]\ny = {operator}(x)\noutput y")
        person.page.keyboard.press("Control+Enter")
        expect(person.node("@0")).to_contain_text(operator)
    app.press("4. HEFT")
    app.press("task 3")
    link = copied_link(teacher)
    teacher.page.context.close()
    assert "y = Tanh" not in text_of(link)  # the server's measurements may have a Tanh too
    expect(follow(app, link).node("@0")).to_contain_text("Sigmoid")
    app.press("4. HEFT")
    expect(app.page.get_by_text("Right.")).to_be_visible()


def test_a_click_in_an_older_tab_leaves_a_newer_tabs_chip_and_lesson(app):
    def new_tab(path):
        app.page = app.page.context.new_page()
        return app.open(path).page

    older = app.open("?model=diamond").page
    new_tab("Backends")
    app.press("New")
    expect(headline(app)).to_contain_text("add a chip")
    app.visit("Lessons")
    app.press("4. HEFT")
    app.press("task 3")
    app.page.close()
    app.page = older
    app.node("@1").click()
    expect(app.inspector.locator("h3")).to_contain_text("@1")
    app.settle()
    new_tab("")
    expect(headline(app)).to_contain_text("add a chip")
    app.visit("Lessons")
    expect(app.page.get_by_text("Right.")).to_be_visible()
    app.page = older
    app.choose("Open an example", "Reflect padding")
    app.switch("chip")
    expect(headline(app)).to_contain_text("switch chip on")
