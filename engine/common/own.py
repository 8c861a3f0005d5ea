"""The name under which a user's own scheduler or planner stands beside the built-in ones."""

from collections.abc import Callable

SUFFIX = " (yours)"


def name_of(algorithm: str | Callable[..., object]) -> str:
    """A function called `heft` must not be taken for the built-in one, in a table or in a saved plan."""
    if not callable(algorithm):
        return str(algorithm)
    return getattr(algorithm, "__name__", type(algorithm).__name__) + SUFFIX


def is_function_name(name: str) -> bool:
    return name.endswith(SUFFIX)
