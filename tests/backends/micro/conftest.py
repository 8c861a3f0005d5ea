from tests.fitting.conftest import without_micro  # noqa: F401
