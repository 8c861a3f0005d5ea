"""Installing PoCL, from channels that the tests make."""

import os
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from engine.backends.opencl import devices, download, install
from engine.errors import BackendError
from tests.browser.app import free_port
from tests.channel import machine_without_a_driver, make_channel


@pytest.fixture
def drivers(tmp_path, monkeypatch):
    """The folder to install into. A stand-in for the trial passes a library that says `sound`."""
    trial = tmp_path / "trial.py"
    trial.write_text("import sys\nsys.exit(None if open(sys.argv[3]).read() == 'sound' else 'bad driver')")
    monkeypatch.setattr(devices, "TRIAL", trial)
    monkeypatch.setattr(devices, "look_again", lambda: None)
    monkeypatch.setenv("GLASSRUN_DRIVERS", str(tmp_path / "my drîvers"))
    monkeypatch.setenv("GLASSRUN_CHANNEL", str(make_channel(tmp_path / "conda-forge", b"sound")))
    monkeypatch.setenv("CONDARC", str(tmp_path / "condarc"))
    return tmp_path / "my drîvers"


@pytest.fixture
def web_server(tmp_path):
    """Serves the test's folder, and as a proxy serves the same files for any address."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            requests.append(path)
            return super().translate_path(path[path.index("/conda-forge") :])

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def contents(drivers):
    return [path.name for path in drivers.glob("*") if path.suffix != ".lock"]


def test_a_driver_is_installed_once_and_again_when_it_is_damaged(drivers):
    (drivers / "pocl.partial" / "new").mkdir(parents=True)  # as a killed install leaves it
    steps = []
    assert install.install_driver(lambda *step: steps.append(step))
    assert (0, "Downloading PoCL: 0 of 0 MB") in steps
    assert [fraction for fraction, _ in steps] == sorted(fraction for fraction, _ in steps)
    assert not install.install_driver()
    (drivers / "pocl/lib/libpocl.so").write_text("sou")
    assert install.install_driver()
    assert (contents(drivers), (drivers / "pocl/lib/libpocl.so").read_text()) == (["pocl"], "sound")


@pytest.mark.parametrize("step", ["Downloading", "Finishing"])
def test_an_interrupted_install_leaves_nothing(drivers, step):
    def interrupt(fraction, doing):
        if doing.startswith(step):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        install.install_driver(interrupt)
    assert contents(drivers) == []


def test_an_unreachable_channel_leaves_nothing_and_says_what_to_do(drivers, monkeypatch, web_server):
    monkeypatch.setenv("GLASSRUN_CHANNEL", f"{web_server[0]}/conda-forge/gone")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(BackendError, match=r"could not be downloaded: .*gone.*Check the network.*GLASSRUN_CHANNEL"):
        install.install_driver()
    assert contents(drivers) == []


def test_a_driver_that_fails_its_trial_is_not_kept(drivers, monkeypatch, tmp_path):
    monkeypatch.setenv("GLASSRUN_CHANNEL", str(make_channel(tmp_path / "other", b"unsound")))
    with pytest.raises(BackendError, match="not installed, because it failed a trial launch: bad driver"):
        install.install_driver()
    assert contents(drivers) == []


def test_a_platform_without_pocl_is_named(drivers, tmp_path):
    (tmp_path / "conda-forge/noarch/repodata.json").write_text('{"packages": {}}')
    with pytest.raises(BackendError, match=r"no PoCL that suits this machine \(\w+-\w+\)"):
        install.install_driver()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's package needs the system's linker")
def test_a_missing_linker_is_named_before_anything_is_downloaded(drivers, monkeypatch):
    monkeypatch.setenv("PATH", str(drivers))
    with pytest.raises(BackendError, match=r"needs the system linker.*binutils"):
        install.install_driver()
    assert not drivers.exists()


def test_conda_s_channel_and_proxy_are_used(drivers, monkeypatch, tmp_path, web_server):
    proxy, requests = web_server
    alias = f"http://127.0.0.1:{free_port()}"
    for name in ("GLASSRUN_CHANNEL", "CONDA_CHANNEL_ALIAS", "NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "condarc").write_text(f"channel_alias: {alias}\nproxy_servers:\n  http: {proxy}\n")
    assert install.install_driver()
    assert f"{alias}/conda-forge/noarch/pocl-cpu-7.1-0.tar.bz2" in requests


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"channels": ["defaults"]}, "conda-forge"),
        ({"channels": ["defaults", "file:///a/conda-forge/"]}, "file:///a/conda-forge/"),
        ({"custom_channels": {"conda-forge": "file:///a/"}, "channel_alias": "file:///b"}, "file:///a/conda-forge"),
        ({"mirrored_channels": {"conda-forge": ["file:///a", "file:///b"]}}, "file:///a"),
    ],
)
def test_each_way_to_name_a_mirror(monkeypatch, settings, expected):
    monkeypatch.delenv("GLASSRUN_CHANNEL", raising=False)
    assert download.channel({"channel_alias": None} | settings) == expected


def test_conda_s_certificates_are_used(monkeypatch, tmp_path):
    (bundle := tmp_path / "company.pem").touch()
    monkeypatch.setenv("SSL_CERT_FILE", "")
    assert not download.network_config({"ssl_verify": str(bundle)}).tls_no_verify
    assert os.environ["SSL_CERT_FILE"] == str(bundle)
    assert download.network_config({"ssl_verify": False}).tls_no_verify


def test_make_s_command_installs_when_and_only_when_no_device_works(opencl, tmp_path):
    def glassrun(flag, environment):
        command = [sys.executable, "-m", "engine", "devices", flag]
        return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout

    machine = machine_without_a_driver(opencl, tmp_path)
    assert glassrun("--install-if-needed", {"GLASSRUN_CHANNEL": str(tmp_path / "nowhere")}) == ""
    assert "PoCL is installed" in glassrun("--install-if-needed", machine)
    assert glassrun("--install-if-needed", machine) == ""
    assert re.search(r"opencl +yes", glassrun("--install", machine))
