"""Measurements of real runs: times, numerical errors and hardware peaks."""
