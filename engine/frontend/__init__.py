"""The ways to get a graph: from a file, from the builder, or from the text form."""
