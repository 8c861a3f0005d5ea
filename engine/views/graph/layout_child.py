"""Run as a script: DOT on stdin, Graphviz's output in the format of the first argument on stdout.

Graphviz holds the GIL and cannot be interrupted, so it gets a process of its own.
"""

import sys

import pygraphviz

if __name__ == "__main__":
    graph = pygraphviz.AGraph(string=sys.stdin.buffer.read().decode())
    sys.stdout.buffer.write(graph.draw(format=sys.argv[1], prog="dot"))
