"""Finds Vela, and reads the .ini file that describes a board to it."""

import configparser
import re
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files

from engine.errors import BackendError, FileFormatError

SECTIONS = {"system_config": "System_Config.", "memory_mode": "Memory_Mode."}
BUNDLED_CONFIG = "Arm/vela.ini"
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
CHOICES = {r"axi\d_port": MEMORIES, r"\w+_mem_area": ("Axi0", "Axi1")}
NUMERIC = r"core_clock|arena_cache_size|\w+_(clock_scale|burst_length|latency|max_reads|max_writes|ports_used)"


@cache
def vela_version() -> str:
    """Raises BackendError if Vela is not installed."""
    try:
        return f"Vela {version('ethos-u-vela')}"
    except PackageNotFoundError:
        remedy = "Install it with `pip install 'ethos-u-vela~=5.2.0'`."
        if sys.version_info >= (3, 14):
            remedy = "It has no wheel for Python 3.14 or later, so install Glassrun under Python 3.11 to 3.13."
        raise BackendError(f"An Ethos-U needs Arm's compiler, Vela, which is not installed. {remedy}") from None


def sections(config: str | None, setting: str) -> list[str]:
    """The names of the system configurations or the memory modes. With no `config`, those of Vela's own file."""
    if config is None:
        vela_version()
        config = (files("ethosu") / "config_files" / BUNDLED_CONFIG).read_text(encoding="utf-8")
    prefix = SECTIONS[setting]
    return [name.removeprefix(prefix) for name in _parsed(config).sections() if name.startswith(prefix)]


def plain(config: str) -> str:
    """The same settings without comments, and in Vela's spelling.

    Vela's compiler has a parser of its own, which stops at an accent in a comment and skips keys in another case.
    """
    parser, lines = _parsed(config), []
    for section in parser.sections():
        lines.append(f"[{section}]")
        lines += [f"{_key(key)}={_value(section, key, value)}" for key, value in parser.items(section)]
    return "\n".join([*lines, ""])


def _parsed(config: str) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(inline_comment_prefixes=(";", "#"), interpolation=None)
    try:
        parser.read_string(config, "the .ini file")
    except configparser.Error as error:
        raise FileFormatError(f"Vela cannot use this .ini file. {' '.join(error.message.split())[:200]}") from None
    return parser


def _key(key: str) -> str:
    """configparser gives keys in lower case."""
    return next((memory + key[len(memory) :] for memory in MEMORIES if key.startswith(f"{memory.lower()}_")), key)


def _value(section: str, key: str, value: str) -> str:
    for pattern, choices in CHOICES.items():
        if re.fullmatch(pattern, key):
            if spelt := [choice for choice in choices if choice.lower() == value.lower()]:
                return spelt[0]
            raise _mistake(section, key, value, f"one of {', '.join(choices)}")
    if re.fullmatch(NUMERIC, key) and not re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", value, re.ASCII):
        raise _mistake(section, key, value, "a number such as 500e6 or 0.125")
    return value


def _mistake(section: str, key: str, value: str, wanted: str) -> FileFormatError:
    return FileFormatError(f"In [{section}] of the .ini file, {_key(key)} must be {wanted}, not {value!r:.60}.")
