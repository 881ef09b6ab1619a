"""Fixtures for the recorder's tests."""

import platform
import sys

import pytest

from tests.helpers.commands import skip_or_fail
from tests.helpers.recording import Recorder
from tests.helpers.sysprof import sysprof  # noqa: F401


@pytest.fixture(scope="package", autouse=True)
def require_supported_platform():
    if sys.platform != "linux" or platform.machine() != "x86_64":
        skip_or_fail("recording needs Linux on x86-64")


@pytest.fixture
def recorder(request):
    """Yield a Recorder. An indirect parameter selects its privilege mode."""
    recorder = Recorder(getattr(request, "param", "self"))
    yield recorder
    recorder.close()
