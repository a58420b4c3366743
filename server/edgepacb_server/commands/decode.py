"""Answer the packets in a file from `edgepacb encode`. A damaged record is reported, and loses only itself."""

import argparse
import hashlib
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgpack

from edgepacb.cli import values
from edgepacb.errors import DecodeError, InputError
from edgepacb.packets.packet import OtherPolicyError
from edgepacb.packets.packet_file import Damage, StoredPacket, read_packets
from edgepacb.protocol.answers import Answer
from edgepacb.protocol.messages import STREAM_ID_BYTES
from edgepacb.result import json_line, text_line
from edgepacb.sources.base import unicode_name
from edgepacb.storage.files import check_outputs
from edgepacb.system.logs import discard_output
from edgepacb.text import printable
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.receiving import OpenFrame
from edgepacb_server.inference.replay import batch_size
from edgepacb_server.serving.results.outputs import answered_row
from edgepacb_server.serving.results.store import ResultRow, ResultStore
from edgepacb_server.serving.sessions.batch import each_alone
from edgepacb_server.serving.sessions.session import Identity

logger = logging.getLogger(__name__)


class _Answered(NamedTuple):
    """A record, its decoded frame, and the answer that users get."""

    record: StoredPacket
    frame: OpenFrame
    answer: Answer


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("bundle", metavar="BUNDLE", help="the one that the sensor's policy was exported from")
    add("file", metavar="FILE", type=values.file, help="a file from `edgepacb encode`")
    add("--json", action="store_true", help="print a line of JSON for each frame")
    add("--results", type=Path, metavar="FILE", help="also record each frame, once, in this SQLite file")
    add("--name", help="the sensor's name in the results; default: the file's")


def run(args: argparse.Namespace) -> int:
    check_outputs([args.results] if args.results else [], [args.bundle, args.file])
    bundle = Bundle.load(args.bundle)
    bundle.require_packets()
    if bundle.estimate:
        logger.warning("this bundle's flip rate is only an estimate, and packets have no ledger to enforce it")
    reader, line = _FileAnswers(bundle, args.file), json_line if args.json else text_line
    with ExitStack() as stack:
        store = args.results and stack.enter_context(closing(ResultStore(args.results)))
        for batch in reader.batches():
            if store:
                store.record(bundle, [_row(bundle, args, *each) for each in batch], [])
            try:
                for (position, captured_ms, name, *_), frame, answer in batch:
                    print(end=line(bundle.packet_result(frame, answer, position, name, captured_ms / 1000)))
            except BrokenPipeError:  # as under `| head`, which must not cut the results short
                if not store:
                    raise
                discard_output()
    logger.info("%s frames answered", f"{reader.answered:,}")
    if reader.strangers:
        raise InputError(
            f"{reader.strangers:,} packets of {args.file} were made under another policy, and have no answer; decode "
            "them with the bundle that their policy was exported from"
        )
    return int(reader.lost)


class _FileAnswers:
    """The answers to a file's packets. What gets none is logged and counted."""

    def __init__(self, bundle: Bundle, path: Path) -> None:
        self._bundle, self._path = bundle, path
        self.answered = self.strangers = 0
        self.lost = False

    def batches(self) -> Iterator[list[_Answered]]:
        bundle, decoded = self._bundle, self._decoded()
        while read := list(islice(decoded, batch_size(bundle.policy.spec))):
            verdicts, batch = each_alone(bundle.predictor, bundle.judge, [frame for _, frame in read]), []
            for (record, frame), verdict in zip(read, verdicts, strict=True):
                if isinstance(verdict, str):
                    self._fail(record, verdict)
                else:
                    batch.append(_Answered(record, frame, bundle.predictor.served(verdict.answer, record.size)))
            self.answered += len(batch)
            yield batch

    def _decoded(self) -> Iterator[tuple[StoredPacket, OpenFrame]]:
        for record in read_packets(self._path):
            if isinstance(record, Damage):
                self.lost = True
                logger.warning("bytes %d to %d of %s are torn or damaged, and were skipped", *record, self._path)
                continue
            try:
                yield record, OpenFrame.of_packet(self._bundle.policy, record.packet)
            except OtherPolicyError:
                self.strangers += 1
            except DecodeError as error:
                self._fail(record, str(error))

    def _fail(self, record: StoredPacket, reason: str) -> None:
        self.lost = True
        logger.warning("%s", printable(f"{record.name or f'frame {record.position}'} has no answer: {reason}"))


def _row(bundle: Bundle, args: argparse.Namespace, record: StoredPacket, frame: OpenFrame, answer: Answer) -> ResultRow:
    """The stream is a hash of the record, so a file that has grown, or was copied or joined, adds only what is new."""
    stream = hashlib.sha256(msgpack.packb(record)).digest()[:STREAM_ID_BYTES]
    identity, in_force = Identity(f"file:{unicode_name(args.name or '')}", stream, record.position), "certificate"
    if bundle.estimate or not bundle.certificate:
        in_force = "none" if bundle.estimate else "exact"
    about = unicode_name(args.name or args.file.name), record.name, record.captured_ms / 1000
    return answered_row(bundle, in_force, identity, *about, frame, answer)
