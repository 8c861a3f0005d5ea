"""Fetches conda-forge's PoCL into a folder, with the user's own conda settings.

It runs as a script in a child process, which can be stopped at once and can have its own environment. Each line that
it prints is a fraction done and what is happening.
"""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import rattler
import yaml
from rattler.exceptions import SolverError
from rattler.install import InstallerReporter

CHANNEL = "conda-forge"
PACKAGE = "pocl-cpu <8"
LONGEST_COMPLAINT = 500  # the solver's go on for pages, and their start says the most
STALLED_SECONDS = 600  # for one file
CONDARC_FILES = (  # later ones take precedence
    "/etc/conda/.condarc",
    "$CONDA_PREFIX/.condarc",
    "~/.config/conda/.condarc",
    "~/.conda/.condarc",
    "~/.condarc",
    "~/.mambarc",
    "$CONDARC",
)


def conda_settings() -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for path in (Path(os.path.expandvars(name)).expanduser() for name in CONDARC_FILES):
        if path.is_file():
            try:
                settings |= yaml.safe_load(os.path.expandvars(path.read_bytes())) or {}
            except (yaml.YAMLError, ValueError, TypeError) as error:
                raise ValueError(f"{path} is not a valid conda settings file: {error}") from error
    for name in ("channel_alias", "ssl_verify"):
        settings[name] = os.environ.get(f"CONDA_{name.upper()}", settings.get(name))
    return settings


def channel(conda: dict[str, Any]) -> str:
    """Where conda itself would look for conda-forge, unless GLASSRUN_CHANNEL says otherwise."""
    mirrors = (conda.get("mirrored_channels") or {}).get(CHANNEL) or []
    listed = [name for name in conda.get("channels") or [] if name.rstrip("/").endswith(f"/{CHANNEL}")]
    server = (conda.get("custom_channels") or {}).get(CHANNEL) or conda["channel_alias"]
    default = f"{server.rstrip('/')}/{CHANNEL}" if server else CHANNEL
    return os.environ.get("GLASSRUN_CHANNEL") or next(iter([*mirrors, *listed]), default)


def network_config(conda: dict[str, Any]) -> rattler.Config:
    """Rattler reads its own and pixi's settings. Conda's reach it through the usual environment variables."""
    config = rattler.Config.load_from_default_locations("pixi")
    for scheme, proxy in (conda.get("proxy_servers") or {}).items():
        if scheme in ("http", "https") and proxy:
            os.environ[f"{scheme.upper()}_PROXY"] = proxy
    verify = str(conda["ssl_verify"])
    if verify.lower() in ("false", "no", "off", "0"):
        config.set("tls-no-verify", "true")
    for bundle in (verify, os.environ.get("SSL_CERT_FILE", ""), os.environ.get("REQUESTS_CA_BUNDLE", "")):
        if os.path.isfile(os.path.expanduser(bundle)):
            os.environ["SSL_CERT_FILE"] = os.path.expanduser(bundle)
            break
    return config


def report(fraction: float, doing: str) -> None:
    try:
        os.write(sys.stdout.fileno(), json.dumps([fraction, doing]).encode() + b"\n")
    except OSError:  # the parent was killed, so nobody wants the files
        os._exit(1)


class Reporter(InstallerReporter):
    def __init__(self, records: Sequence[rattler.RepoDataRecord]) -> None:
        self._sizes = {record.name.normalized: record.size or 0 for record in records}
        self._names: dict[int, str] = {}
        self._received = dict.fromkeys(self._sizes, 0)
        self._shown = ""
        self._show()

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        self._names[operation] = package_name
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[self._names[download_idx]] = progress
        self._show()

    def on_populate_cache_complete(self, cache_entry: int) -> None:
        self.on_download_progress(cache_entry, self._sizes[self._names[cache_entry]], None)

    def _show(self) -> None:
        received, size = sum(self._received.values()), sum(self._sizes.values())
        doing = f"Downloading PoCL: {received / 1e6:.0f} of {size / 1e6:.0f} MB"
        if doing != self._shown:
            self._shown = doing
            report(received / max(size, 1), doing)


async def download(prefix: Path, final_prefix: Path, cache: Path) -> None:
    conda = conda_settings()
    config = network_config(conda)
    client = rattler.Client.from_config(config, timeout=STALLED_SECONDS)
    report(0, f"Looking up PoCL for {rattler.Subdir.current()}")
    records = await rattler.solve(
        [channel(conda)],
        [PACKAGE],
        gateway=rattler.Gateway.from_config(config, cache / "index", client),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records,
        prefix,
        cache / "packages",
        client=client,
        execute_link_scripts=False,  # they would register the driver with the whole system
        reporter=Reporter(records),  # type: ignore[abstract]  # the methods that it inherits rightly do nothing
        alternative_target_prefix=final_prefix,
    )


if __name__ == "__main__":
    complaint = ""
    try:
        asyncio.run(download(*map(Path, sys.argv[1:])))
    except SolverError as error:
        complaint = f"the channel has no PoCL that suits this machine ({rattler.Subdir.current()}): {error}"
    except Exception as error:
        complaint = str(error) or type(error).__name__
    print(complaint[:LONGEST_COMPLAINT], file=sys.stderr, flush=True)
    os._exit(bool(complaint))  # rattler's threads are still running, and can crash the interpreter's shutdown
