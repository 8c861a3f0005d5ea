"""Described backends. A TOML file says what a chip supports and costs, so planning needs no hardware."""

from engine.backends.described.backend import (
    EXAMPLES,
    SHIPPED,
    DescribedBackend,
    described_among,
    parse_description,
    read_description,
)
