"""A broker's address, its password, and the topics under it."""

import sys

import pytest

from edgepacb.errors import EdgepacbError, UsageError
from edgepacb.net.broker import PASSWORD_VARIABLE, Broker
from edgepacb.net.endpoints import Endpoint
from edgepacb.net.topics import Topics


@pytest.mark.parametrize(
    ("written", "url", "user", "password"),
    [
        ("mqtt://localhost/a/b/", "mqtt://localhost:1883/a/b", None, None),
        (" MQTTS://[::1]/a\n", "mqtts://[::1]:8883/a", None, None),
        ("mqtt://me:p@s:s#?%2F@localhost:7/a/#", "mqtt://localhost:7/a/#", "me", "p@s:s#?/"),
        ("mqtt://app@ttn@localhost/v3/app%40ttn/+/up", "mqtt://localhost:1883/v3/app@ttn/+/up", "app@ttn", "from env"),
    ],
)
def test_addresses(monkeypatch, written, url, user, password):
    monkeypatch.setenv(PASSWORD_VARIABLE, "from env")
    broker = Broker.parse(written, wildcards=True)
    assert (broker.url, broker.user, broker.password) == (url, user, password)
    assert str(password) not in repr(broker) or password is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_password_file_as_people_save_it(tmp_path, encoding):
    (tmp_path / "p").write_bytes("sésame ouvre \r\n".encode(encoding))
    assert Broker.parse(f"mqtt://me@localhost/a?password-file={tmp_path / 'p'}").password == "sésame ouvre "


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("mqtt://me:sesame@localhost", "HOST:PORT/TOPIC"),
        ("mqtt://me:1/sesame@localhost/a", "%2F"),
        ("mqtt://me:a@b/sesame@localhost/a", "%2F"),
        ("mqtt://me:sesame@localhost:70000/a", "HOST:PORT/TOPIC"),
        ("mqtt://me:sesame@localhost/a/+", "one topic"),
        ("mqtt://me:sesame@localhost/#/a", "comes last"),
        ("mqtt://me:sesame@localhost/a%00", "malformed"),
        ("mqtt://me@localhost/a?password=sesame", "takes only"),
        ("mqtt://me:sesame@localhost/a?ca=x", "mqtts://"),
        ("mqtts://me:sesame@localhost/a?ca=/nonexistent", "CA file"),
        ("mqtt://me@localhost/a?password-file=/nonexistent", "password file"),
        ("mqtt://localhost/a?password-file=x", "needs a user"),
    ],
)
def test_no_error_shows_the_password(url, words):
    with pytest.raises(UsageError, match=words) as caught:
        Broker.parse(url)
    assert "sesame" not in str(caught.value)


def test_nor_does_a_mistyped_scheme():
    with pytest.raises(UsageError, match="not an address") as caught:
        Endpoint.parse("mqt://me:sesame@localhost/a")
    assert "sesame" not in str(caught.value)


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "paho", None)
    with pytest.raises(EdgepacbError, match=r'pip install ".\[mqtt\]"'):
        Broker.parse("mqtt://localhost/a")


def test_a_name_is_one_harmless_level():
    assert Topics("site").results("../+/#\0$é") == "site/results/..%2F%2B%2F%23%00%24%C3%A9"
