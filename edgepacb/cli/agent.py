"""Stream frames to a server, and print each one's label. It reconnects for ever unless given --timeout."""

import argparse
import ctypes
import json
import logging
import signal
import sys
import time
from pathlib import Path

from edgepacb.cli import values
from edgepacb.errors import FrameDroppedError, FrameError, InputError, StorageError, UsageError
from edgepacb.net.endpoints import DEFAULT_SERVER
from edgepacb.result import Result
from edgepacb.sensor.outbox import READ_AHEAD, Outbox, WhenFull, checked, failure
from edgepacb.sensor.spool import Entry
from edgepacb.sources import Item, Source, open_source
from edgepacb.sources.options import add_source_arguments, source_options
from edgepacb.storage.archive import Archive
from edgepacb.system import systemd
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import printable

logger = logging.getLogger(__name__)

DRAIN_SECONDS = 20.0
_M_MMAP_THRESHOLD = -3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a folder, an array or CSV file, a video, a camera, or - for standard input")
    add("--server", default=DEFAULT_SERVER, metavar="tcp://HOST:PORT", help="default: %(default)s")
    add("--key", type=Path, metavar="FILE", help="this sensor's .key file")
    add("--server-key", type=Path, metavar="FILE", help="the server's .pub file")
    add("--name", help="what a server without keys calls this sensor; default: the host's name")
    add("--spool", type=Path, metavar="DIR", help="keep frames on disk until the server has recorded their labels")
    add("--spool-limit", type=values.size, metavar="SIZE", help="default: 1GiB on disk, 64MiB in memory")
    add("--when-full", choices=("wait", "drop"), help="default: cameras drop their oldest frame, and the rest wait")
    add("--keep", action="append", default=[], metavar="CLASS", help="keep this class's originals; may be repeated")
    add("--keep-dir", type=Path, metavar="DIR", help="where to keep them")
    add("--keep-limit", type=values.size, default=1 << 30, metavar="SIZE", help="then the oldest go; default: 1GiB")
    add("--timeout", type=values.seconds, metavar="SECONDS", help="give up after this long without a label")
    add("--json", action="store_true", help="print a line of JSON for each frame")
    add_source_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if bool(args.keep) != bool(args.keep_dir):
        raise UsageError("--keep and --keep-dir go together; name the classes and the folder")
    _stay_small()
    source = open_source(args.source, source_options(args))
    output = _Output(args, source)
    outbox = Outbox(
        args.server,
        output.take,
        key=args.key,
        server_key=args.server_key,
        spool=args.spool,
        limit=args.spool_limit,
        name=args.name,
    )
    try:
        _Daemon(args, source, outbox, output).run()
    finally:
        outbox.close()
    if output.error:
        raise output.error
    if output.labelled:
        logger.info("%s frames labelled, %.1f bytes a frame", f"{output.labelled:,}", output.bytes / output.labelled)
    if args.keep and output.labelled and not output.kept:
        logger.warning("no frame was labelled %s, so none was kept; check --keep", " or ".join(args.keep))
    if source.skipped or output.failed or outbox.backlog.dropped:
        logger.warning(
            "%d skipped by the source, %d failed, %d dropped", source.skipped, output.failed, outbox.backlog.dropped
        )
    return int(bool(output.failed or (outbox.backlog.unsettled and not args.spool)))


def _stay_small() -> None:
    """Settings for a whole process, which is why the command makes them and the library does not."""
    # Where SciPy is installed, numba loads it for linear algebra that no kernel uses.
    sys.modules.setdefault("scipy.linalg", None)  # type: ignore[arg-type]
    # Left to itself, glibc keeps each thread's freed frames for that thread, and never gives them back.
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 1 << 20)


class _Output:
    """Prints results and keeps originals, on the courier's thread."""

    def __init__(self, args: argparse.Namespace, source: Source) -> None:
        self.labelled = self.failed = self.kept = self.bytes = 0
        self.error: OSError | None = None
        self._source = source
        self._format = _as_json if args.json else _as_text
        self._classes = set(args.keep)
        self._archive = Archive(args.keep_dir, args.keep_limit, rotate=True) if args.keep else None
        self._keeping = ThrottledLog(logger)

    def take(self, outcomes: list[tuple[Entry, Result | FrameError]]) -> None:
        lines = []
        for entry, outcome in outcomes:
            if isinstance(outcome, Result):
                self.labelled += 1
                self.bytes += outcome.code_length
                self._keep(entry, outcome)
                lines.append(self._format(outcome))
            elif not isinstance(outcome, FrameDroppedError):
                self.fail(outcome)
        try:
            sys.stdout.write("".join(lines))
            sys.stdout.flush()
        except OSError as error:  # no one hears of these labels, so the frames must not leave the spool
            self.error = error
            self._source.close()
            raise SystemExit from None

    def fail(self, error: FrameError) -> None:
        self.failed += 1
        logger.warning("%s", error)

    def _keep(self, entry: Entry, result: Result) -> None:
        if self._archive and not self._classes.isdisjoint((result.class_name, str(result.label))):
            self.kept += 1
            try:
                self._archive.add(entry.stream, entry.seq, entry.frame)
            except StorageError as error:
                self._keeping.warn(f"an original was not kept: {error}")


class _Daemon:
    """Feeds the source to the outbox on the main thread, until the source ends or SIGTERM comes."""

    def __init__(self, args: argparse.Namespace, source: Source, outbox: Outbox, output: _Output) -> None:
        self._source, self._outbox, self._output = source, outbox, output
        self._timeout: float | None = args.timeout or None
        self._when_full: WhenFull = args.when_full or ("drop" if source.live else "wait")
        self._gathers = args.spool is not None or self._when_full == "drop"
        # A daemon outlives a rejection, since its key may be admitted later. A one-off run says why, and ends.
        self._heed_rejection = not (source.live or args.watch or systemd.supervised())
        self._terminated_at: float | None = None

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._terminate)
        self._outbox.courier.on_turn = systemd.Watchdog().feed
        self._outbox.courier.start()
        systemd.notify("READY=1")
        try:
            self._feed()
        except InputError:
            self._drain()  # the frames before the bad one are still owed their labels
            raise
        self._drain()

    def _feed(self) -> None:
        backlog = self._outbox.backlog
        repeats = 0
        for item in self._source:
            with backlog.changed:
                if item.origin and backlog.spool.has_taken(item.origin):
                    repeats += 1
                    continue
            try:
                self._put(item)
            except InputError as error:
                self._output.fail(failure(item.index, item.name, str(error)))
            if self._ending():
                break
        if repeats:
            logger.info("skipped %s frames that this spool took before; a new spool sends them again", f"{repeats:,}")

    def _put(self, item: Item) -> None:
        outbox = self._outbox
        item = checked(*item[:4], lent=False)._replace(origin=item.origin, names=item.names)

        def placed() -> bool:
            return bool(outbox.put(item, self._when_full)) or self._when_full == "drop" or self._ending()

        def hungry() -> bool:
            """Asked before the next frame is read, so that none is decoded only to wait."""
            backlog = outbox.backlog
            return self._gathers or backlog.unsettled < 2 or backlog.fits(item.frame, READ_AHEAD) or self._ending()

        for ready in (placed, hungry):
            outbox.wait(ready, self._timeout, heed_rejection=self._heed_rejection)

    def _drain(self) -> None:
        backlog, courier = self._outbox.backlog, self._outbox.courier

        def done() -> bool:
            if self._terminated_at is not None:
                safe = backlog.spool.durable and courier.trouble
                if safe or time.monotonic() > self._terminated_at + DRAIN_SECONDS:
                    return True
            return not backlog.unsettled or self._output.error is not None

        self._outbox.wait(done, self._timeout, heed_rejection=self._heed_rejection)

    def _ending(self) -> bool:
        return self._terminated_at is not None or self._output.error is not None

    def _terminate(self, *_: object) -> None:
        self._terminated_at = self._terminated_at or time.monotonic()
        systemd.notify("STOPPING=1")
        self._source.close()


def _as_json(result: Result) -> str:
    return json.dumps({field: getattr(result, field) for field in Result.__slots__}) + "\n"


def _as_text(result: Result) -> str:
    return (
        f"{printable(result.name or str(result.index))}\t{printable(result.class_name)}\t{result.score:.3f}\t"
        f"{result.code_length} bytes{'' if result.certified else ' (uncertified)'}\n"
    )
