"""Where measurements and caches are kept."""

import os
from pathlib import Path

import platformdirs


def home() -> Path:
    """`GLASSRUN_HOME`, or the user's data folder. It may not exist yet."""
    return Path(os.environ.get("GLASSRUN_HOME") or platformdirs.user_data_path("glassrun")).expanduser()
