"""Who gets the page's pictures."""

import pytest

from edgepacb import Agent
from edgepacb.cli import main
from edgepacb.net.endpoints import Endpoint
from tests.live import serving
from tests.visits import get, play, site

PRIVATE = ("/", "/site", "/events", "/gaps", "/feed?feed=gate", "/feed/latest.jpg?feed=gate", "/static/main.js")


@pytest.fixture
def live(tmp_path):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "1.....1")
        yield live


def statuses(live, paths=PRIVATE, **headers):
    return {get(live, path, **headers).status for path in paths}


def test_on_loopback_it_needs_no_login_but_a_local_host(live):
    port = Endpoint.parse(live.metrics).port
    assert {*(s for host in ("localhost", "127.0.0.1", "[::1]") for s in statuses(live, Host=f"{host}:{port}"))} == {
        200
    }
    for host in ("example.org", "localhost.example.org", "127.0.0.1.example.org", "["):
        assert statuses(live, (*PRIVATE, "/status"), Host=host) <= {400, 403}
    assert statuses(live, ("/health", "/metrics"), Host="scraper") == {200}


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://example.org"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_other_sites_are_refused(live, headers):
    event = get(live, "/events").json()[0]["id"]
    assert statuses(live, **headers) == {403}
    assert get(live, f"/events/{event}/fetch", "POST", **headers).status == 403


def test_a_link_from_another_site_opens_the_page(live):
    response = get(live, "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert (response.status, "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]) == (200, True)


def test_elsewhere_it_needs_the_token_and_a_pictures_key_opens_only_that(tmp_path, beyond_loopback, capsys):
    with serving(*site(tmp_path)) as live, Agent(live.url, feed="gate") as agent:
        play(agent, "1.....1")
        token = (file := tmp_path / "state" / "page.token").read_text().strip()
        assert (live.page.endswith(f"/?token={token}"), file.stat().st_mode & 0o077) == (True, 0)
        assert statuses(live) == statuses(live, Authorization="Bearer wrong") == statuses(live, ["/?token="]) == {401}
        assert (
            statuses(live, Authorization=f"Bearer {token}")
            == statuses(live, ("/health", "/metrics", "/status"))
            == {200}
        )
        cookie = get(live, live.page).headers["Set-Cookie"]
        assert ("HttpOnly" in cookie, statuses(live, Cookie=cookie.partition(";")[0])) == (True, {200})
        one, other = get(live, "/events", Authorization=f"Bearer {token}").json()
        assert get(live, one["picture"], Sec_Fetch_Site="cross-site").status == 200
        assert get(live, one["picture"].replace(one["id"], other["id"])).status == 401
        assert main(["fetch", one["id"], "-o", str(tmp_path / "clip"), "--metrics", live.metrics]) == 1
    assert "EDGEPACB_FETCH_TOKEN" in capsys.readouterr().err
