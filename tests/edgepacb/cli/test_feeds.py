"""Several sources in one agent: their names, their own options and their spools."""

import argparse
import json
import os
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from edgepacb.cli import agent, main
from edgepacb.cli.feeds import plan_feeds
from edgepacb.cli.settings import parse_with_settings
from edgepacb.errors import UsageError
from edgepacb.sensor.spool import Spool
from tests import toy
from tests.live import rows, serving
from tests.processes import ROOT, free_port

CAMERA = "rtsp://admin:sesame@127.0.0.1:9/one?token=sesame"
TABLES = f"""
[agent]
fps = 2
[agent.feeds.gate]
source = "{CAMERA}"
model = "people"
[agent.feeds.shed]
source = "/dev/video3"
fps = 5
spool = "off"
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, count in (("a", 3), ("b", 5), ("x=1", 1)):
        np.save(f"{name}.npy", toy.frames(count, seed=count))


def planned(*arguments, config=""):
    Path("e.toml").write_text(config)
    agent.add_arguments(parser := argparse.ArgumentParser())
    return {
        feed.name: feed.options
        for feed in plan_feeds(parse_with_settings(parser, "agent", ["--config", "e.toml", *arguments]))
    }


def test_default_names_are_short_and_stable_and_hold_no_password():
    one, two, *rest = planned(
        CAMERA, CAMERA.replace("one", "two"), "/dev/video1", "--json", "a.npy", "x=1.npy", "y=b.npy"
    )
    assert rest == ["video1", "a", "x=1", "y"]
    assert one[:-4] == two[:-4] == "127.0.0.1-"
    assert list(planned(CAMERA.replace("sesame", "other"))) == [one]


def test_a_table_gives_a_feed_its_own_options_and_a_camera_spools_by_default():
    gate, shed = planned(config=TABLES).values()
    assert [(each.fps, each.model, each.spool_after) for each in (gate, shed)] == [(2, "people", 5), (5, None, 0)]
    assert (gate.spool, shed.spool) == (Path(os.environ["XDG_STATE_HOME"], "edgepacb/feeds/gate"), None)
    (typed,) = planned("shed=/dev/video4", config=TABLES).values()
    assert (typed.source, typed.fps) == ("/dev/video4", 5)


@pytest.mark.parametrize(
    ("arguments", "config", "words"),
    [
        ([], "", "give a SOURCE"),
        (["a.npy", "a=b.npy"], "", "name them"),
        (["a.npy", "b.npy", "--feed", "c"], "", "NAME=SOURCE"),
        ([], "[agent.feeds.a]\nfps = 1", "has no source"),
        ([], "[agent.feeds.a]\nsorce = 'a.npy'", "did you mean source"),
        ([], "[agent.feeds]\na = 'a.npy'", r"\[agent.feeds.NAME\]"),
    ],
)
def test_mistakes_are_named(arguments, config, words):
    with pytest.raises(UsageError, match=words):
        planned(*arguments, config=config)


def test_the_shipped_config_takes_its_keys_from_systemd_unless_it_names_a_broker(monkeypatch):
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", ".")
    Path("sensor.key").touch()
    config = (ROOT / "deploy" / "edgepacb.toml").read_text()
    assert planned(config=config)["porch"].key == Path("sensor.key")
    assert planned("--server", "mqtt://127.0.0.1/site", config=config)["porch"].key is None


def test_two_feeds_are_sent_and_so_is_what_one_left_in_the_spool(toy_bundle, capsys):
    assert main(["agent", "x=1.npy", "--spool", "s", "--server", f"127.0.0.1:{free_port()}", "--timeout", "0.1"]) == 1
    with serving(toy_bundle, "--results", "r.db") as live:
        assert main(["agent", "gate=a.npy", "b.npy", "--spool", "s", "--server", live.url, "--json"]) == 0
    feeds = sorted(json.loads(line)["feed"] for line in capsys.readouterr().out.splitlines())
    assert (feeds, len(rows("r.db"))) == (["", *["b"] * 5, *["gate"] * 3], 9)
    for folder in ("s", "s/feeds/gate", "s/feeds/b"):
        with closing(Spool(Path(folder))) as spool:
            assert (spool.count, spool.next_seq > 0) == (0, True)


def test_an_agent_that_dropped_frames_fails(toy_bundle, caplog):
    with serving(toy_bundle) as live:
        assert main(["agent", "b.npy", "--server", live.url, "--when-full", "drop", "--spool-limit", "1"]) == 1
    assert " 0 failed, " in caplog.text
