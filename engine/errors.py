"""The errors that a user can cause. Each message names the cause and the next step."""


class GlassrunError(Exception):
    """The base of every error that Glassrun raises on purpose."""


class ModelError(GlassrunError):
    """A model file cannot be read, or what it says makes no sense."""


class GraphError(ModelError):
    """A graph breaks a rule: it has a cycle, a dangling operand or shapes that do not fit."""


class LimitError(ModelError):
    """A model asks for more than one of the limits in `engine.common.limits`."""


class PhaseError(GlassrunError):
    """A graph was used in the wrong phase."""


class FileFormatError(GlassrunError):
    """A table, description or other file beside the model cannot be read or written."""


class OptionError(GlassrunError):
    """An argument names something that does not exist, or asks for what cannot be done."""

    @classmethod
    def for_broken_rules(cls, who: str, broken: list[str]) -> "OptionError":
        """`broken` holds a validator's sentences on the answer of a user's own function."""
        more = f"; and {len(broken) - 3:,} more" if len(broken) > 3 else ""
        return cls(f"{who} gave an answer that breaks the rules: {'; '.join(broken[:3])}{more}. Correct the function.")


class InputError(GlassrunError):
    """The tensors given to a run are not the ones that the model takes."""


class BackendError(GlassrunError):
    """A backend or its device cannot be used."""


class UnimplementedError(GlassrunError):
    """No backend can run an operation."""


class RunError(GlassrunError):
    """A kernel failed during a run."""


class BudgetError(GlassrunError):
    """A plan does not fit the memory that it was given."""


class PoolError(GlassrunError):
    """A TensorPool was asked for what it cannot do. The pool is as it was before the call."""
