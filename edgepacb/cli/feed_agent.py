"""The work of the `agent` command, apart from the command so that --help loads neither numba nor ZeroMQ."""

import json
import logging
import os
import signal
import sys
import threading
import time
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import ExitStack, suppress
from pathlib import Path

from edgepacb.cli.feeds import FeedPlan
from edgepacb.codecs.video import warm_up
from edgepacb.errors import FrameError, InputError
from edgepacb.net.billing import MONTH_SECONDS, in_words
from edgepacb.result import Result, as_json, text_line
from edgepacb.sensor.agent import Agent
from edgepacb.sensor.entry import Entry
from edgepacb.sensor.originals import Originals
from edgepacb.sensor.queue import Outcome, failure
from edgepacb.sources import Source
from edgepacb.storage.archive import Archive
from edgepacb.system import systemd
from edgepacb.system.background import in_background
from edgepacb.text import printable

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0

_SHARED = ("model", "arrays", "key", "server_key", "policy", "one_way", "name", "threads", "when_full")
_OF_THE_LINK = ("spool", "spool_limit", "spool_after", "budget", "ignore")
_PRINTING = threading.Lock()


def run_feeds(feeds: list[FeedPlan]) -> int:
    """Send all feeds side by side, until each has ended or SIGTERM comes. One that fails does not stop the others."""
    with ExitStack() as stack:
        agents: list[FeedAgent] = []
        for feed in feeds:
            agents.append(FeedAgent(feed, several=len(feeds) > 1))
            stack.callback(agents[-1].abandon)

        def terminate(*_: object) -> None:
            systemd.notify("STOPPING=1")
            for agent in agents:
                agent.terminate()

        signal.signal(signal.SIGTERM, terminate)
        systemd.notify("READY=1")
        runs, watchdog = {in_background(agent.run): agent for agent in agents}, systemd.Watchdog()
        running = set(runs)
        while running:
            ended, running = wait(running, 0.5, FIRST_EXCEPTION)
            for run in ended:
                if running and (error := run.exception()):
                    logger.error("%sthis feed has stopped: %s", runs[run].prefix, error)
            for run in running:
                runs[run].write_clips()
            if all(runs[run].has_turned() for run in running):
                watchdog.feed()
    return max(run.result() for run in runs)


class FeedAgent(Agent):
    """An agent that reads one source, prints the results, and keeps some originals."""

    def __init__(self, feed: FeedPlan, *, several: bool) -> None:
        self._feed, args = feed, feed.options
        self.prefix = f"{printable(feed.name)}: " if several and feed.name else ""  # of its lines in the log
        self._column = f"{printable(feed.name)}\t" if several else ""
        self._lines: list[str] = []
        self._answered = self._failed = self._kept = self._bytes = 0
        self._originals = Originals(Archive(args.keep_dir, args.keep_limit, rotate=True)) if args.keep else None
        self._output_error: OSError | None = None
        self._leave_at = 0.0
        # A daemon outlives a rejection, since its key may be admitted later. A one-off run says why, and ends.
        self._heeds_rejection = not ((feed.source and feed.source.live) or args.watch or systemd.supervised())
        self._thins, self._keeps = bool(feed.source and feed.source.live), bool(args.keep)
        self._wants_answers = self._keeps or not _output_is_discarded()
        self._budget_folder, self._began = args.budget_folder, time.monotonic()
        options = {name: getattr(args, name) for name in _SHARED + _OF_THE_LINK}
        super().__init__(args.server, feed=feed.name, timeout=args.timeout or None, **options)
        self._sender.originals = self._originals

    def run(self) -> int:
        """The exit status: 1 if any frame failed or was dropped."""
        try:
            if self._feed.source:
                self._read_source(self._feed.source)
            self._drain()
        except InputError:
            self._drain()  # the frames before the bad one are still owed their answers
            raise
        finally:
            self.abandon()
            if self._output_error:  # the cause of whatever else was raised
                raise self._output_error
        return self._summarise()

    def write_clips(self, *, closing: bool = False) -> None:
        if self._originals:
            self._originals.poll(closing=closing)

    def has_turned(self) -> bool:
        """Whether the sender's loop has gone round lately."""
        return time.monotonic() - self._sender.turned_at < DRAIN_SECONDS

    def terminate(self) -> None:
        if not self._ending:
            self._leave_at, self._ending = time.monotonic() + DRAIN_SECONDS, True
        if self._feed.source:
            self._feed.source.close()

    def abandon(self) -> None:
        self.terminate()
        self._abandon()
        self.write_clips(closing=True)

    def _read_source(self, source: Source) -> None:
        repeats, skipped, last_at = 0, 0, None
        if source.live:
            warm_up()  # or the camera's first frames would be dropped while kernels load
            self._queue.expect_frames(1 / source.options.fps if source.options.fps else 0.0)
        for item in source:
            if source.live and source.skipped > skipped and last_at and item.captured_at:
                self._queue.note_gap(last_at, item.captured_at, "frames dropped")
            skipped, last_at = source.skipped, item.captured_at
            with self._lock:
                if item.was_taken(self._queue.spool.has_taken):
                    repeats += 1
                    continue
            try:
                about = item.index, item.name, item.captured_at, item.rate, item.names, item.shot
                entry = self._entry(item.content, *about, of_file=not source.live)
                self._put(entry, origin=item.origin)
                self._pace(entry, lambda: 0 if self._gathers else self._queue.unsettled - self._queue.resting)
            except InputError as error:
                self._fail(failure(item.index, item.name, str(error)))
            if self._ending:
                break
        with self._lock:
            self._queue.gaps.expect_no_more()
        if repeats:
            self._say(f"skipped {repeats:,} frames that this spool took before; a new spool sends them again")

    def _hear(self, entry: Entry, outcome: Outcome) -> None:
        if isinstance(outcome, FrameError):
            self._fail(outcome)
            return
        self._answered += 1
        self._bytes += outcome.code_length
        self._lines.append(self._line(outcome))
        if self._originals:
            watched = not _classes_of(outcome).isdisjoint(self._feed.options.keep)
            self._kept += watched
            self._originals.hear(entry, watched=watched)

    def _line(self, result: Result) -> str:
        if self._feed.options.json:
            return json.dumps({"feed": self._feed.name, **as_json(result)}) + "\n"
        if self._feed.options.one_way:
            return f"{self._column}{printable(result.name or str(result.index))}\tsent\t{result.code_length} bytes\n"
        return self._column + text_line(result)

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        try:
            with _PRINTING:
                print(end="".join(lines), flush=True)
        except OSError as error:  # no one hears of these answers, so the frames must not leave the spool
            self._output_error = error
            self.terminate()
            self._leave_at = 0.0
            raise SystemExit from None

    def _fail(self, error: FrameError) -> None:
        self._failed += 1
        self._say(str(error), logging.WARNING)

    def _may_leave(self) -> bool:
        return self._ending and (super()._may_leave() or time.monotonic() > self._leave_at)

    def _summarise(self) -> int:
        options, source, spool = self._feed.options, self._feed.source, self._queue.spool
        if self._answered:
            done = "sent" if options.one_way else "labelled"
            self._say(f"{self._answered:,} frames {done}, {self._bytes / self._answered:.1f} payload bytes a frame")
            billed, seconds = self.billed_bytes, time.monotonic() - self._began
            forecast = f"; at this rate, {in_words(billed / seconds * MONTH_SECONDS)} a month" * self._thins
            self._say(f"billed {billed:,} bytes, {billed / self._answered:.1f} a frame{forecast}")
        if options.keep and self._answered and not self._kept:
            missing = " or ".join(options.keep)
            self._say(f"no frame was labelled {missing}, so none was kept; check --keep", logging.WARNING)
        skipped = source.skipped if source else 0
        self._failed += self._originals.failures if self._originals else 0
        dropped = self._queue.dropped + (spool.lost if spool.durable else self._queue.unsettled)
        if skipped or self._failed or dropped:
            self._say(f"{skipped} skipped by the source, {self._failed} failed, {dropped} dropped", logging.WARNING)
        return int(bool(self._failed or dropped or (source and source.live and skipped)))

    def _say(self, text: str, level: int = logging.INFO) -> None:
        logger.log(level, "%s%s", self.prefix, text)


def _output_is_discarded() -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return os.path.samestat(os.fstat(sys.stdout.fileno()), Path(os.devnull).stat())
    return False


def _classes_of(result: Result) -> set[str]:
    """The names and values of the classes that its answer names."""
    named: list[object] = [result.label, result.class_name, *(result.labels or ()), *(result.class_names or ())]
    named += [each for found in result.detections or () for each in (found.label, found.class_name)]
    return {str(each) for each in named if each is not None}
