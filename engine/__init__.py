"""Glassrun: an inference runtime that you can see through."""
