"""A graph as a diagram, with its layout."""
