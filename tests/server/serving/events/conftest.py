import pytest

from edgepacb_server.serving import server
from edgepacb_server.serving.events import alerts, tracker


@pytest.fixture(autouse=True)
def _quick_timers(monkeypatch):
    monkeypatch.setattr(server, "_PERIODIC_SECONDS", 0.02)
    monkeypatch.setattr(tracker, "_SETTLE_SECONDS", 0.05)
    monkeypatch.setattr(alerts, "FIRST_PAUSE", 0.05)
    monkeypatch.setattr(alerts, "LONGEST_PAUSE", 0.1)
