"""Each tab's own workspace, and the address that stands for it."""

import ipaddress
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import streamlit as st

from engine.workbench.jobs import message_for
from engine.workbench.links import KEPT
from engine.workbench.sharing import shared_names
from engine.workbench.visits import Visitor, address
from engine.workbench.workspace import Workspace

COOKIE = "glassrun_visitor"
BUTTON = """button { width: 100%; height: 30px; font: inherit; color: inherit; background: var(--st-background-color);
  border: 1px solid var(--st-border-color); border-radius: 0.4rem; cursor: pointer; }
button:hover { border-color: var(--st-primary-color); }
p { margin: 4px 0 0; font-size: 0.85rem; opacity: 0.75; overflow-wrap: anywhere; max-height: 6em; overflow-y: auto; }
p:empty { display: none; }
input { width: 100%; box-sizing: border-box; margin-top: 4px; font: inherit; }"""
_HTML = """<button>Copy link</button><input readonly hidden aria-label="The link">
<p class="shares"></p>"""
_SCRIPT = Path(__file__).with_name("address.js").read_text(encoding="utf-8")


def workspace() -> Workspace:
    if "workspace" not in st.session_state:
        with st.spinner("Opening the model…"):
            st.session_state["visitor"] = visitor = Visitor(st.context.cookies.get(COOKIE))
            st.session_state["workspace"] = visitor.arrive(st.query_params.to_dict(), is_private(), _page())
    return st.session_state["workspace"]


def keep_address(space: Workspace) -> None:
    """Writes the work into the address bar and to disk. Call it after anything that may have changed the view."""
    with reporting(space, clear=False):
        visitor = st.session_state["visitor"]
        try:
            visitor.save(space)
        finally:
            # Until address.js has run, a new query would add an entry to the browser's history.
            query = visitor.own_address(space, _page())
            if "has link button" in st.session_state and query != st.query_params.to_dict():
                st.query_params.from_dict(query)


def tab_query() -> dict[str, str]:
    """For a link to another page. It shares nothing, and the page then writes its own address."""
    return {"tab": st.session_state["visitor"].tab}


def shared_setup(space: Workspace) -> str:
    """The `setup` of the link that Copy link gives."""
    with reporting(space, clear=False):
        return address(space, _page(), with_tables=True)["setup"]
    return ""


def copy_link(space: Workspace) -> None:
    """The button, and under it what the link will share."""
    link, model = shared_setup(space), space.setup.model
    names = shared_names(space.history.setup, space.written_view(), _page())
    portable = (model.example or model.text) and not link.startswith(KEPT)
    hint = f"A link to this very view. Whoever opens it works on a copy, on {'any' if portable else 'this'} server."
    shares = f"The link shares {', '.join(names)}." if names else ""
    button = st.components.v2.component("glassrun_link", html=_HTML, css=BUTTON, js=_SCRIPT)
    button(
        key="link", data={"setup": link, "hint": hint, "shares": shares, "cookie": COOKIE, "visitor": space.person.id}
    )
    st.session_state["has link button"] = True


def _page() -> str:
    return st.session_state["page"]


def is_private() -> bool:
    """Whether only this machine can reach the server, so that a path typed into it comes from its own user."""
    if os.environ.get("GLASSRUN_SHARED"):  # a proxy on this machine passes other people's requests on
        return False
    host = st.get_option("server.address") or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@contextmanager
def reporting(space: Workspace, clear: bool = True) -> Iterator[None]:
    """Use this in a widget's callback. It shows any error as the message at the top of the page."""
    if clear:
        space.error = None
    try:
        yield
    except Exception as error:
        space.error = message_for(error)


def reported(action: Callable[..., object], *arguments: Any) -> Callable[[], None]:
    """A button's callback, inside `reporting`."""

    def callback() -> None:
        with reporting(workspace()):
            action(*arguments)

    return callback
