"""Each browser's own workspace."""

import ipaddress
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import streamlit as st

from engine.examples import DEFAULT, EXAMPLES
from engine.workbench.jobs import message_for
from engine.workbench.sources import from_example, from_path
from engine.workbench.workspace import Workspace

FIRST_WAIT = 20  # seconds for the model that a link or the command line names


def workspace() -> Workspace:
    if "workspace" not in st.session_state:
        with st.spinner("Opening the model…"):
            st.session_state["workspace"] = _first_workspace()
    return st.session_state["workspace"]


def _first_workspace() -> Workspace:
    """A link may name an example and a selection: `?model=resnet50&select=@12`."""
    space = Workspace(from_example(DEFAULT))
    name, path = st.query_params.get("model"), os.environ.get("GLASSRUN_MODEL")
    if name and name not in EXAMPLES:
        space.error = f"The link names an example that does not exist. Choose from {', '.join(EXAMPLES)}."
    elif name and name != DEFAULT:
        space.open(name, partial(from_example, name))
    elif path and not name:
        space.open(Path(path).name, partial(from_path, path))
    space.settle(FIRST_WAIT)
    space.focus.select(st.query_params.get("select"), space.plan.graph)
    return space


def on_loopback() -> bool:
    """Whether only this machine can reach the server, so that a path typed into it comes from its own user."""
    address = st.get_option("server.address") or ""
    try:
        return address == "localhost" or ipaddress.ip_address(address).is_loopback
    except ValueError:
        return False


@contextmanager
def reporting(space: Workspace) -> Iterator[None]:
    """Use this in a widget's callback. It shows any error as the message at the top of the page."""
    space.error = None
    try:
        yield
    except Exception as error:
        space.error = message_for(error)
