"""Backends that are a file: what a chip supports and costs, for planning with hardware that is not at hand."""

from engine.backends.described.backend import (
    EXAMPLES,
    DescribedBackend,
    described_among,
    parse_description,
    read_description,
)

__all__ = ["EXAMPLES", "DescribedBackend", "described_among", "parse_description", "read_description"]
