"""A conda channel in a folder, and a machine that has no OpenCL driver until it installs one from there."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
from pathlib import Path

import pytest


def make_channel(folder, library):
    """Its pocl-cpu package has the bytes `library` for a driver."""
    index = {"name": "pocl-cpu", "version": "7.1", "build": "0", "build_number": 0, "depends": [], "subdir": "noarch"}
    paths = {"paths_version": 1, "paths": [{"_path": "lib/libpocl.so", "path_type": "hardlink"}]}
    files = {
        "info/index.json": json.dumps(index).encode(),
        "info/paths.json": json.dumps(paths).encode(),
        "lib/libpocl.so": library,
    }
    package = folder / "noarch" / "pocl-cpu-7.1-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    record = index | {"size": package.stat().st_size, "sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (package.parent / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    return folder


def machine_without_a_driver(opencl, folder):
    """Its environment. The package is a tiny library that depends on the PoCL which these tests run on."""
    maps = Path("/proc/self/maps")
    address = opencl.device.handle.platform.int_ptr  # PoCL's platform is a static object in its library
    regions = re.findall(r"^(\w+)-(\w+) [^/\n]*(/.*/libpocl.*)", maps.read_text() if maps.exists() else "", re.M)
    real = next((Path(path) for start, end, path in regions if int(start, 16) <= address < int(end, 16)), None)
    if real is None:
        pytest.skip("the stand-in for conda-forge's package is made from a PoCL on Linux")
    subprocess.run(["ld", "-shared", "-o", folder / "stand-in.so", real, "-rpath", real.parent], check=True)
    return {
        "OCL_ICD_VENDORS": str(folder / "none.icd"),
        "GLASSRUN_DEVICE": "",
        "GLASSRUN_DRIVERS": str(folder / "drivers"),
        "GLASSRUN_CHANNEL": str(make_channel(folder / "channel", (folder / "stand-in.so").read_bytes())),
    }
