"""Runs a compiled model, and records a Trace."""
