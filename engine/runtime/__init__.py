"""From a graph to a Plan, and from a Plan to outputs and a Trace."""
