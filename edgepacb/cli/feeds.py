"""The feeds that the `agent` command was given, each with its name, its source, its folders and its defaults."""

import argparse
import hashlib
import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from edgepacb.cli.settings import each_named
from edgepacb.errors import UsageError
from edgepacb.net.broker import is_broker
from edgepacb.sources import Source, open_source
from edgepacb.sources.base import unicode_name
from edgepacb.sources.options import source_options
from edgepacb.storage.files import state_folder
from edgepacb.system import systemd

_OFF = ("off", "false")
_LIVE_SPOOL_AFTER = 5.0
_SECRET = re.compile(r"(?i)(pass|pwd|token|key|auth|sig|user)\w*=[^&/]*")


class FeedPlan(NamedTuple):
    """One source, and the options under which it is sent."""

    name: str
    source: Source | None  # None sends only what its spool holds
    options: argparse.Namespace


def plan_feeds(args: argparse.Namespace) -> list[FeedPlan]:
    given = each_named(args)
    several = len(given) > 1
    if args.feed and several:
        raise UsageError("--feed names one source; name several as NAME=SOURCE")
    feeds: dict[str, FeedPlan] = {}
    for typed, options in given:
        _check(options)
        if options.budget != args.budget:
            raise UsageError("a budget covers all feeds; move it to the [agent] table")
        options.budget_folder = (
            Path(args.spool)
            if args.spool and args.spool.lower() not in _OFF
            else state_folder()
            if args.budget
            else None
        )
        source = open_source(options.source, source_options(options))
        name = options.feed or typed or _default_name(options.source, source)
        if name in feeds:
            raise UsageError(f"two sources would both be the feed {name}; name them, as in a=SOURCE b=SOURCE")
        options.spool = _spool(options.spool, name, source, shared=several and options.spool == args.spool)
        if several and options.keep_dir and options.keep_dir == args.keep_dir:
            options.keep_dir /= _folder_name(name)
        if options.keep and not options.keep_dir:
            options.keep_dir = state_folder() / "kept" / _folder_name(name)
        if options.spool_after is None:
            options.spool_after = _LIVE_SPOOL_AFTER if source.live and options.spool else 0.0
        options.when_full = options.when_full or ("drop" if source.live else "wait")
        if not (options.key or options.server_key or is_broker(options.server)):
            options.key, options.server_key = systemd.credential("sensor.key"), systemd.credential("server.pub")
        feeds[name] = FeedPlan(name, source, options)
    planned = list(feeds.values())
    if several and args.spool and Path(args.spool, "spool.db").exists():  # from when there was one source
        leftovers = argparse.Namespace(**{**vars(planned[0].options), "spool": Path(args.spool), "keep": []})
        planned.append(FeedPlan("", None, leftovers))
    return planned


def _check(options: argparse.Namespace) -> None:
    if options.keep_dir and not options.keep:
        raise UsageError("--keep-dir needs --keep; name the classes whose originals to keep")
    if options.keep and options.one_way:
        raise UsageError("with --one-way the agent hears no labels, so it cannot --keep a class; drop one of the two")


def _default_name(text: str, source: Source) -> str:
    """A file's or a device's name. For a URL, its host and a tag that tells that host's cameras apart."""
    if "://" not in text:
        path = Path(text).absolute()
        return "stdin" if text == "-" else unicode_name(path.name if path.is_dir() else path.stem)
    host = re.sub(r"^\w+://|:\d+$|[^\w.:-]", "", source.title) or "camera"  # the title holds no password
    place = _SECRET.sub("", re.sub(r"^\w+://([^/]*@)?", "", text))
    return f"{host}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:4]}"


def _spool(given: str | None, name: str, source: Source, *, shared: bool) -> Path | None:
    if given is None:
        return state_folder() / "feeds" / _folder_name(name) if source.live else None
    if given.lower() in _OFF:
        return None
    return Path(given, "feeds", _folder_name(name)) if shared else Path(given)


def _folder_name(feed: str) -> str:
    return re.sub(r"^\.", "%2E", quote(feed, safe="", errors="backslashreplace"))
