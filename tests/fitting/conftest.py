import pytest

from tests.micro_oracle import HAS_MICRO


@pytest.fixture
def micro():
    if not HAS_MICRO:
        pytest.skip("the tflite-micro package does not exist for this platform")


@pytest.fixture
def without_micro(monkeypatch):
    monkeypatch.setattr("engine.backends.micro.trials.find_spec", lambda _: None)
