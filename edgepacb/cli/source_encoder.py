"""The work of the `encode` command, apart from the command so that --help does not load numba."""

import argparse
import hashlib
import logging
import signal
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import msgpack

from edgepacb.errors import InputError
from edgepacb.frames import FloatScale, Frame
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.fitting import fit
from edgepacb.frames.placement import size_of
from edgepacb.packets.encoder import PacketEncoder
from edgepacb.packets.packet_file import Damage, PacketFileWriter, StoredPacket, check_target, read_packets
from edgepacb.sensor.entry import checked_name, checked_time
from edgepacb.sources import Item, Source
from edgepacb.system.logs import ThrottledLog
from edgepacb.system.workers import Workers
from edgepacb.text import printable

logger = logging.getLogger(__name__)

_Read: TypeAlias = tuple[Item, Frame | Decoded, int]  # with its frame in plain form, and its time in milliseconds

_FAILURES_NAMED = 20  # after these, one is logged now and then


class SourceEncoder:
    """Reads one source into a file of packets, until it ends or SIGTERM comes. Text stands for a frame that failed."""

    def __init__(self, args: argparse.Namespace, source: Source) -> None:
        check_target(args.output)
        self._source, self._output = source, args.output
        self._held: set[bytes] = set()  # so that a run which is repeated doubles nothing
        if args.output.is_file() and not (args.append or source.live):
            with suppress(InputError):  # its title is torn, and it holds nothing yet
                self._held = set(map(_digest, read_packets(args.output)))
        self._encoder, self._workers = PacketEncoder(args.policy), Workers(args.threads)
        self._spec = self._encoder.policy.spec
        self._failed = self._repeats = 0
        self._written_at: float | None = None  # a file's frames that have no time of their own take the file's
        with suppress(OSError):
            if Path(args.source).is_file() and not (source.live or args.watch):
                self._written_at = Path(args.source).stat().st_mtime

    def run(self) -> int:
        signal.signal(signal.SIGTERM, lambda *_: self._source.close())
        packets = size = 0
        with closing(self._workers), closing(self._source):
            records = self._successes(self._workers.map(self._code, self._read(), self._spec.size))
            if first := next(records, None):
                with PacketFileWriter(self._output) as writer:
                    for record in chain([first], records):
                        writer.write(record)
                        packets, size = packets + 1, size + len(record.packet)
                logger.info("wrote %s packets of %.1f bytes each to %s", f"{packets:,}", size / packets, self._output)
        if self._repeats:
            logger.info("skipped %s packets that %s holds already", f"{self._repeats:,}", self._output)
        if self._source.skipped or self._failed:
            logger.warning("%d skipped by the source, %d failed", self._source.skipped, self._failed)
        return int(bool(self._failed or (self._source.live and self._source.skipped)))

    def _read(self) -> Iterator[_Read | str]:
        """The part of a frame's way that depends on the order or the time of reading."""
        floats = FloatScale()
        for item in self._source:
            try:
                at = checked_time(self._written_at if item.captured_at is None else item.captured_at)
                yield item, floats.take(item.content), round(at * 1000)
            except InputError as error:
                yield _failure(item, error)

    def _code(self, read: _Read | str) -> StoredPacket | str:
        if isinstance(read, str):
            return read
        item, frame, captured_ms = read
        try:
            packet = self._encoder.code(fit(frame, self._spec, item.names, item.rate)).packet
            size = size_of(frame.shape, self._spec)
            return StoredPacket(item.index, captured_ms, checked_name(item.name), size, packet)
        except InputError as error:
            return _failure(item, error)

    def _successes(self, outcomes: Iterator[StoredPacket | str]) -> Iterator[StoredPacket]:
        throttled = ThrottledLog(logger)
        for outcome in outcomes:
            if isinstance(outcome, str):
                self._failed += 1
                (logger.warning if self._failed <= _FAILURES_NAMED else throttled.warn)(outcome)
            elif self._held and _digest(outcome) in self._held:
                self._repeats += 1
            else:
                yield outcome


def _digest(record: StoredPacket | Damage) -> bytes:
    return hashlib.blake2b(msgpack.packb(record), digest_size=16).digest()


def _failure(item: Item, error: InputError) -> str:
    return printable(f"frame {item.index}{f' ({item.name})' if item.name else ''} has no packet: {error}")
