"""Finds Vela, and reads the .ini file that describes a board to it."""

import configparser
import re
import sys
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.resources import files

from engine.common.schema import suggestion
from engine.errors import BackendError, FileFormatError

SECTIONS = {"system_config": "System_Config.", "memory_mode": "Memory_Mode."}
BUNDLED_CONFIG = "Arm/vela.ini"
MEMORIES = ("Sram", "Dram", "OnChipFlash", "OffChipFlash")
MEMORY_KEYS = ("clock_scale", "burst_length", "read_latency", "write_latency", "max_reads", "max_writes", "ports_used")
# What each area of a memory mode holds, and the memories in which it may lie.
AREAS = {
    "const_mem_area": ("the weights", ("Dram", "OnChipFlash", "OffChipFlash")),
    "arena_mem_area": ("the tensors", ("Sram", "Dram")),
    "cache_mem_area": ("its cache", ("Sram",)),
}
NUMBER = r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
# For each kind of section, its keys with the words that they take. None stands for a number.
KEYS: dict[str, dict[str, tuple[str, ...] | None]] = {
    "System_Config.": {
        "core_clock": None,
        **dict.fromkeys(("axi0_port", "axi1_port"), MEMORIES),
        **{f"{memory}_{key}": None for memory in MEMORIES for key in MEMORY_KEYS},
    },
    "Memory_Mode.": {
        "arena_cache_size": None,
        **dict.fromkeys(AREAS, ("Axi0", "Axi1")),
    },
}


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
    prefix = SECTIONS[setting]
    return [name.removeprefix(prefix) for name in _parsed(config).sections() if name.startswith(prefix)]


def mismatch(config: str | None, system: str, mode: str) -> str | None:
    """Why a system configuration lacks the memories that a memory mode needs, if it does. The rules are Vela's."""
    parser = _parsed(config)
    ports = {area: _value(parser, f"Memory_Mode.{mode}", area) or "Axi0" for area in AREAS}
    if len(set(ports.values())) == 1:  # Vela then takes the weights' part of the SRAM for on-chip flash
        del ports["const_mem_area"]
    for area, port in ports.items():
        memory = _value(parser, f"System_Config.{system}", f"{port.lower()}_port") or "Sram"
        contents, allowed = AREAS[area]
        if memory not in allowed:
            return f"{mode} would keep {contents} in the {memory} of {system}, and Vela needs {' or '.join(allowed)}"
    return None


def _value(parser: configparser.ConfigParser, section: str, key: str) -> str | None:
    """A section may inherit it from another."""
    for _ in parser.sections():  # a longer chain would be a loop
        if parser.has_option(section, key):
            return parser.get(section, key)
        section = parser.get(section, "inherit", fallback="")
    return None


def plain(config: str) -> str:
    """The same settings without comments, at whose accents Vela stops. Raises for a line that Vela would skip."""
    parser, lines = _parsed(config), []
    for section in parser.sections():
        lines.append(f"[{section}]")
        for key, value in parser.items(section):
            _check(section, key, value)
            lines.append(f"{key}={value}")
    return "\n".join([*lines, ""])


def respelt(config: str) -> str:
    """For a stored file. Version 0.1.0 took keys and memories in any case, and gave them to Vela in its own."""
    words = {
        word.lower(): word
        for keys in KEYS.values()
        for key, choices in keys.items()
        for word in (key, *(choices or ()))
    }
    words["inherit"] = "inherit"

    def respell(line: re.Match[str]) -> str:
        return re.sub(r"\w+", lambda word: words.get(word[0].lower(), word[0]), line[0])

    return re.sub(r"(?m)^[ \t]*\w+[ \t]*[=:][ \t]*\w*", respell, config)


def _parsed(config: str | None) -> configparser.ConfigParser:
    if config is None:
        vela_version()
        config = (files("ethosu") / "config_files" / BUNDLED_CONFIG).read_text(encoding="utf-8")
    parser = configparser.ConfigParser(inline_comment_prefixes=(";", "#"), interpolation=None)
    parser.optionxform = str  # type: ignore[assignment, method-assign]  # its documented way to keep the keys' case
    try:
        parser.read_string(config, "the .ini file")
    except configparser.Error as error:
        raise FileFormatError(f"Vela cannot use this .ini file. {' '.join(error.message.split())[:200]}") from None
    return parser


def _check(section: str, key: str, value: str) -> None:
    keys = next((keys for prefix, keys in KEYS.items() if section.startswith(prefix)), None)
    if keys is None or key == "inherit":
        return
    place = f"In [{section}] of the .ini file"
    if key not in keys:
        right = next((known for known in (*keys, "inherit") if known.lower() == key.lower()), None)
        hint = f"Write it as {right}." if right else suggestion(key, keys)
        raise FileFormatError(f"{place}, the key {key:.60} is unknown, and Vela would skip it. {hint}")
    choices = keys[key]
    if choices and value not in choices:
        raise FileFormatError(f"{place}, {key} must be one of {', '.join(choices)}, not {value!r:.60}.")
    if not choices and not re.fullmatch(NUMBER, value, re.ASCII):
        raise FileFormatError(f"{place}, {key} must be a number such as 500e6 or 0.125, not {value!r:.60}.")
