"""A node that wakes to send one frame does not fetch the policy again, and its copy can do no harm."""

import shutil

import numpy as np
import pytest

from edgepacb import Agent
from edgepacb.sensor.policy_cache import PolicyCache
from edgepacb_server import Bundle
from tests import toy
from tests.live import serving
from tests.processes import ROOT
from tests.relay import Relay

FRAME = toy.frames(1, seed=2)[0]
FROZEN = ROOT / "tests" / "frozen" / "policy-cache-1"


def wake(url, spool, **options):
    """The result, and the bytes that came down and went up besides its payload."""
    with Relay(url) as relay:
        with Agent(relay.url, spool=spool, **options) as agent:
            result = agent.classify(FRAME)
        return result, relay.down, relay.up - result.code_length


def test_a_second_wake_moves_little_besides_its_payload(toy_bundle, keyring, tmp_path):
    keys = {"key": keyring / "sensor.key", "server_key": keyring / "server.pub"}
    options = "--key", keyring / "server.key", "--allow", keyring / "allowed", "--audit-rate", 0
    with serving(toy_bundle, *options) as live:
        first, first_down, _ = wake(live.url, tmp_path / "spool", **keys)
        written = (tmp_path / "spool" / "policy.cache").stat().st_ino
        second, down, up = wake(live.url, tmp_path / "spool", **keys)
    assert (second.label, second.code_length) == (first.label, first.code_length)
    assert first_down - down > len(Bundle.load(toy_bundle).policy.params)
    assert down + up <= 1500
    assert (tmp_path / "spool" / "policy.cache").stat().st_ino == written


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: shutil.copy(FROZEN / "policy.cache", path),
        lambda path: path.write_bytes(path.read_bytes()[:-40]),
        lambda path: path.write_bytes(path.read_bytes().replace(b"cache 1", b"cache 9", 1)),
        lambda path: path.write_bytes(np.random.default_rng(0).bytes(300)),
    ],
    ids=["stale", "torn", "newer", "noise"],
)
def test_a_bad_copy_is_replaced(toy_bundle, tmp_path, spoil):
    with serving(toy_bundle) as live:
        first, *_ = wake(live.url, tmp_path)
        spoil(tmp_path / "policy.cache")
        second, *_ = wake(live.url, tmp_path)
    assert (second.label, second.code_length) == (first.label, first.code_length)
    assert PolicyCache(tmp_path).policy == Bundle.load(toy_bundle).policy


def test_a_copy_that_cannot_be_written_holds_no_frame_back(toy_bundle, tmp_path, caplog):
    (tmp_path / "policy.cache").mkdir()
    with serving(toy_bundle) as live:
        assert wake(live.url, tmp_path)[0].class_name
    assert "will fetch the policy again" in caplog.text


def test_version_1_still_opens():
    policy = PolicyCache(FROZEN).policy
    assert (policy.spec.shape, policy.codec_name, policy.ladder) == ((8, 8), "embedded", (50.0, 2.0))
