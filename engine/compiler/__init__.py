"""From a graph and some options to every decision about how it runs."""
