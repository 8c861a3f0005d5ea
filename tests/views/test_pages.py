"""What needs no browser. Streamlit's own test driver runs a page's script."""

from pathlib import Path

import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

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
