"""What needs no browser. Streamlit's own test driver runs a page's script."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

from pages.common import streamlit_internals

APP = str(Path(__file__).resolve().parents[2] / "app.py")


@pytest.mark.parametrize(
    ("address", "offered"),
    [("localhost", True), ("::1", True), ("0.0.0.0", False), ("classroom", False), (None, False)],
)
def test_server_paths_are_offered_only_on_loopback(monkeypatch, address, offered):
    real = st.get_option
    monkeypatch.setattr(st, "get_option", lambda name: address if name == "server.address" else real(name))
    app = AppTest.from_file(APP, default_timeout=120).run()
    assert not app.exception
    assert ("Path" in [field.label for field in app.sidebar.text_input]) == offered


@pytest.mark.parametrize("page", sorted(path.name for path in Path(APP).with_name("pages").glob("[A-Z]*.py")))
@pytest.mark.parametrize("model", ["diamond", "keypoints_int8"])  # the second opens on an Ethos-U
def test_every_page_opens_without_an_error(page, model):
    app = AppTest.from_file(APP, default_timeout=120)
    app.query_params["model"] = model
    app.switch_page(f"pages/{page}").run()
    assert not app.exception
    assert not [element.proto.body for element in app.get("html") if 'role="alert"' in element.proto.body]


@pytest.mark.parametrize("name", ["get_widget_states", "_yield_callback"])
def test_a_streamlit_without_the_parts_that_we_use_is_refused(monkeypatch, name):
    parts = {"get_widget_states": list, "_yield_callback": print}
    del parts[name]
    monkeypatch.setattr(streamlit_internals, "_session_state", lambda: SimpleNamespace(**parts))
    app = AppTest.from_file(APP, default_timeout=120).run()
    assert not app.exception
    assert f"would lose clicks with Streamlit {st.__version__}" in app.error[0].value
    assert not app.button
