"""Compiles a graph and some options into a Blueprint: every decision about how the model runs."""
