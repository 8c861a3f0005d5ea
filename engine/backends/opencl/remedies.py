"""Why there is no OpenCL device, and what to do about it on this machine."""

import shlex
import shutil
import sys

from engine.errors import BackendError

NO_LINKER = "PoCL needs the system linker, ld, which is not on the PATH"
OLD_COMPILER = "its compiler is older than this processor"
INSTALL_LINKER = "Install the binutils package (on Debian, `apt install binutils`), and start Glassrun again."


class NoDevice(BackendError):
    """No device works, and installing PoCL would give one."""

    def __init__(self, reason: str) -> None:
        program = "glassrun" if shutil.which("glassrun") else f"{shlex.quote(sys.executable)} -m engine"
        super().__init__(f"{reason} Install a driver for the CPU with `{program} devices --install`; it needs no root.")
        self.reason = reason


def linker_is_missing() -> bool:
    return sys.platform == "linux" and shutil.which("ld") is None


def no_device(reason: str, names_linker: bool = False) -> BackendError:
    if not linker_is_missing():
        return NoDevice(reason)
    cause = "" if names_linker else f" Glassrun can install a driver for the CPU, but {NO_LINKER}."
    return BackendError(f"{reason}{cause} {INSTALL_LINKER}")
