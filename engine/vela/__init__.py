"""Asks Vela, Arm's compiler for the Ethos-U NPUs, where a model's operations run and what they cost."""

from engine.vela.backend import CompiledEthosU, for_model
from engine.vela.memory import FixedBuffer, FixedMemory, file_memory
from engine.vela.report import Report, ask_vela

__all__ = ["CompiledEthosU", "FixedBuffer", "FixedMemory", "Report", "ask_vela", "file_memory", "for_model"]
