import time

import pytest


@pytest.fixture
def clock(monkeypatch):
    """Sets the time of day, as a Timestamp in UTC."""
    return lambda moment: monkeypatch.setattr(time, "time_ns", lambda: moment.value)
