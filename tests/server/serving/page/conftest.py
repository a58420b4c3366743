import pytest

from edgepacb.net.endpoints import Endpoint
from edgepacb_server.serving.page import web
from edgepacb_server.serving.page.access import Access


@pytest.fixture
def beyond_loopback(monkeypatch):
    """The page takes itself to be on a public address, though the tests bind none."""

    class Public(Endpoint):
        loopback = False

    monkeypatch.setattr(web, "Access", lambda address, token: Access(Public(*address), token))
