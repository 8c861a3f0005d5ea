import pytest

from tests.views.models import split_plan


@pytest.fixture(scope="package")
def plan():
    return split_plan()
