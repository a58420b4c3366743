"""The agent that the `agent` command runs, apart from the command so that --help loads neither numba nor ZeroMQ."""

import argparse
import logging
import signal
import time

from edgepacb.errors import FrameError, InputError, StorageError
from edgepacb.frames import as_frame
from edgepacb.result import Result, json_line, text_line
from edgepacb.sensor.agent import Agent
from edgepacb.sensor.entry import Entry
from edgepacb.sensor.queue import Outcome, WhenFull, failure
from edgepacb.sources import Source
from edgepacb.storage.archive import Archive
from edgepacb.system import systemd
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0


class SourceAgent(Agent):
    """An agent that reads one source until it ends or SIGTERM comes, prints the results, and keeps some originals."""

    def __init__(self, args: argparse.Namespace, source: Source) -> None:
        self._source = source
        self._format = json_line if args.json else _sent_line if args.one_way else text_line
        self._done = "sent" if args.one_way else "labelled"
        self._lines: list[str] = []
        self._labelled = self._failed = self._kept = self._bytes = 0
        self._classes: list[str] = args.keep
        self._archive = Archive(args.keep_dir, args.keep_limit, rotate=True) if args.keep else None
        self._keeping = ThrottledLog(logger)
        self._output_error: OSError | None = None
        self._leave_at = 0.0
        # A daemon outlives a rejection, since its key may be admitted later. A one-off run says why, and ends.
        self._heeds_rejection = not (source.live or args.watch or systemd.supervised())
        shared = ("key", "server_key", "policy", "one_way", "spool", "spool_limit", "spool_after", "name", "threads")
        options = {name: getattr(args, name) for name in shared}
        when_full: WhenFull = args.when_full or ("drop" if source.live else "wait")
        super().__init__(args.server, timeout=args.timeout or None, when_full=when_full, **options)

    def run(self) -> int:
        signal.signal(signal.SIGTERM, self._terminate)
        self._sender.on_turn = systemd.Watchdog().feed
        systemd.notify("READY=1")
        try:
            self._feed()
            self._drain()
        except InputError:
            self._drain()  # the frames before the bad one are still owed their labels
            raise
        finally:
            self._abandon()
            if self._output_error:  # the cause of whatever else was raised
                raise self._output_error
        self._summarise()
        return int(bool(self._failed or (self._queue.unsettled and not self._queue.spool.durable)))

    def _feed(self) -> None:
        repeats = 0
        for item in self._source:
            with self._lock:
                if item.was_taken(self._queue.spool.has_taken):
                    repeats += 1
                    continue
            try:
                frame = as_frame(item.frame)
                frame = frame if frame.flags.owndata else frame.copy()  # a view would hold a larger array
                self._accept(frame, item.index, item.name, item.captured_at, None, item.names, item.origin, item.rate)
                self._pace(frame, lambda: 0 if self._gathers else self._queue.unsettled)
            except InputError as error:
                self._fail(failure(item.index, item.name, str(error)))
            if self._ending:
                break
        if repeats:
            logger.info("skipped %s frames that this spool took before; a new spool sends them again", f"{repeats:,}")

    def _hear(self, entry: Entry, outcome: Outcome) -> None:
        if isinstance(outcome, FrameError):
            self._fail(outcome)
            return
        self._labelled += 1
        self._bytes += outcome.code_length
        self._lines.append(self._format(outcome))
        if self._archive and not _classes_of(outcome).isdisjoint(self._classes):
            self._kept += 1
            try:
                self._archive.add(entry.stream, entry.seq, entry.frame)
            except StorageError as error:
                self._keeping.warn(f"an original was not kept: {error}")

    def _flush(self) -> None:
        lines, self._lines = self._lines, []
        try:
            print(end="".join(lines), flush=True)
        except OSError as error:  # no one hears of these labels, so the frames must not leave the spool
            self._output_error, self._ending = error, True
            self._source.close()
            raise SystemExit from None

    def _fail(self, error: FrameError) -> None:
        self._failed += 1
        logger.warning("%s", error)

    def _may_leave(self) -> bool:
        return self._ending and (super()._may_leave() or time.monotonic() > self._leave_at)

    def _terminate(self, *_: object) -> None:
        if not self._ending:
            self._leave_at, self._ending = time.monotonic() + DRAIN_SECONDS, True
        systemd.notify("STOPPING=1")
        self._source.close()

    def _summarise(self) -> None:
        if self._labelled:
            logger.info(
                "%s frames %s, %.1f bytes a frame", f"{self._labelled:,}", self._done, self._bytes / self._labelled
            )
        if self._classes and self._labelled and not self._kept:
            logger.warning("no frame was labelled %s, so none was kept; check --keep", " or ".join(self._classes))
        if any(losses := (self._source.skipped, self._failed, self._queue.dropped)):
            logger.warning("%d skipped by the source, %d failed, %d dropped", *losses)


def _classes_of(result: Result) -> set[str]:
    """The names and values of the classes that its answer names."""
    named: list[object] = [result.label, result.class_name, *(result.labels or ()), *(result.class_names or ())]
    named += [each for found in result.detections or () for each in (found.label, found.class_name)]
    return {str(each) for each in named if each is not None}


def _sent_line(result: Result) -> str:
    return f"{printable(result.name or str(result.index))}\tsent\t{result.code_length} bytes\n"
