import argparse

import pytest

from edgepacb.cli import agent
from edgepacb.cli.settings import parse_with_settings
from edgepacb.errors import UsageError

FILE = """
[serve]
bind = "ignored by the agent"

[agent]
source = "frames.npz"
server = "from-file:1"
name = "from file"
spool_limit = "2GiB"
timeout = 5
keep = ["fire", 3]
json = true
"""


def parse(tmp_path, text, *arguments):
    (tmp_path / "e.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    parser = argparse.ArgumentParser()
    agent.add_arguments(parser)
    return parse_with_settings(parser, "agent", ["--config", str(tmp_path / "e.toml"), *arguments])


def test_a_file_can_give_every_kind_of_option(tmp_path):
    args = parse(tmp_path, FILE)
    assert (args.source, args.spool_limit, args.timeout) == (["frames.npz"], 2 << 30, 5.0)
    assert (args.keep, args.json, args.bgr) == (["fire", "3"], True, False)


def test_the_command_line_beats_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    for option, value in {"SERVER": "from-env:1", "NAME": "from env", "JSON": "no"}.items():
        monkeypatch.setenv(f"EDGEPACB_AGENT_{option}", value)
    args = parse(tmp_path, FILE, "other.npz", "--name", "typed", "--keep", "smoke")
    assert (args.source, args.name, args.keep) == (["other.npz"], "typed", ["smoke"])
    assert (args.server, args.json) == ("from-env:1", False)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[agent]\nspoool = 'x'", "did you mean spool"),
        ("server = 'x'", r"under \[agent\]"),
        ("[agnet]\nserver = 'x'", "agnet"),
        ("[agent]\nspool-limit = 'lots'", "not a size"),
        ("[agent]\nwhen-full = 'panic'", "wait, drop"),
        ("[agent]\njson = 'perhaps'", "true or false"),
        ("[agent", "TOML"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, text, words):
    with pytest.raises(UsageError, match=words):
        parse(tmp_path, text, "frames.npz")
