"""Run as a script. It answers each JSON line of DOT and a format with Graphviz's output, and ends at the first error.

Graphviz holds the GIL and cannot be interrupted, so it gets a process of its own.
"""

import json
import sys


def serve() -> None:
    import pygraphviz  # here, so that a broken installation is reported like any other error

    for request in sys.stdin:
        dot, format = json.loads(request)
        output = pygraphviz.AGraph(string=dot).draw(format=format, prog="dot")
        print(json.dumps({"output": output.decode(errors="replace")}), flush=True)


if __name__ == "__main__":
    try:
        serve()
    except Exception as error:
        print(json.dumps({"error": str(error).strip() or type(error).__name__}))
