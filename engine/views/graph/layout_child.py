"""Run as a script. It answers each JSON line of DOT and a format with a JSON line of Graphviz's output.

Graphviz holds the GIL and cannot be interrupted, so it gets a process of its own.
"""

import json
import sys

import pygraphviz

REFUSAL_STATUS = 65

if __name__ == "__main__":
    for request in sys.stdin:
        dot, format = json.loads(request)
        try:
            output = pygraphviz.AGraph(string=dot).draw(format=format, prog="dot")
        except (ValueError, RuntimeError) as error:
            print(error, file=sys.stderr)
            sys.exit(REFUSAL_STATUS)
        print(json.dumps(output.decode(errors="replace")), flush=True)
