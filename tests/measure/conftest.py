from tests.measure.made_up_clock import backends, clock  # noqa: F401
