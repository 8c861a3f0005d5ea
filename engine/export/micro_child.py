"""The child process of `micro_measure`. It is run as a script, so that it starts without importing Glassrun.

It reads a model and sets of inputs from stdin, and prints the sizes of the arena and a digest of the outputs.
"""

import hashlib
import pickle
import sys

from tflite_micro.python.tflite_micro import runtime


def main() -> None:
    data, arena_bytes, runs, output_count = pickle.load(sys.stdin.buffer)  # written by the parent alone
    interpreter = runtime.Interpreter.from_bytes(data, arena_size=arena_bytes)
    interpreter.print_allocations()
    print("Invoking", file=sys.stderr, flush=True)
    digest = hashlib.sha256()
    for inputs in runs:
        for position, array in enumerate(inputs):
            interpreter.set_input(array, position)
        if status := interpreter.invoke():
            sys.exit(f"Invoke returned the status {status}")
        for position in range(output_count):
            digest.update(interpreter.get_output(position).tobytes())
    print("Outputs", digest.hexdigest())


if __name__ == "__main__":
    main()
