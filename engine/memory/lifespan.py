"""Why a tensor is kept: the parts of a training step that need it. The values are nntrainer's."""

from enum import IntFlag

_ACROSS_ITERATIONS = 16 | 32 | 64


class Lifespan(IntFlag):
    UNMANAGED = 0  # its memory comes from outside the pool
    FORWARD_FUNC = 1
    CALC_DERIV = 2
    CALC_GRAD = 4
    CALC_AGRAD = 8  # applying the gradient
    FORWARD_INFER = 32

    FORWARD_DERIV = 3
    FORWARD_GRAD = 5
    CALC_GRAD_DERIV = 6
    FORWARD_GRAD_AGRAD = 13
    BACKWARD_FUNC = 14
    ITERATION = 15
    EPOCH = 31
    MAX = 127

    @property
    def long_term(self) -> bool:
        """Whether it outlives an iteration. This tests bits, so that growing a lifespan can never shorten it."""
        return bool(self.value & _ACROSS_ITERATIONS)
