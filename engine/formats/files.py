from engine.common.files import opened  # noqa: F401
