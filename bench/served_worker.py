"""The timed half of bench/served.py. Any checkout's Python runs it, so it uses only names that every release has.

Each line of input names a job and the first frame of a window. The reply is the job's CPU seconds, the bytes coded,
and a digest of what it gave.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import msgpack
import numpy as np

from edgepacb.codecs.base import Piece
from edgepacb.codecs.exact import decode_exact, encode_exact
from edgepacb.policy import Policy

IN_FLIGHT = 8

Sent = list[tuple[int, Piece]]  # each piece with its frame's place in the window, in the order of sending


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def encode(policy: Policy, frames: np.ndarray, stops: Sequence[int]) -> Sent:
    """Round by round, as an agent does whose window is full."""
    pieces, sent = dict(enumerate(map(policy.pieces, frames))), []
    for rounds in range(1, max(stops) + 1):
        for place in list(pieces):
            sent.append((place, piece := next(pieces[place])))
            if piece.exact or rounds == stops[place]:
                del pieces[place]
    return sent


def decode(policy: Policy, sent: Sent, digest: Any) -> float:
    """The CPU seconds that it takes. The decoded frames go into `digest`."""
    decoders, total = {place: policy.codec.decoder() for place, _ in sent}, 0.0
    for place, piece in sent:
        seconds, frame = timed(decoders[place].feed, piece.payload, piece.exact)
        total += seconds
        digest.update(frame)
    return total


def run(job: str, policy: Policy, frames: np.ndarray, stops: Sequence[int]) -> tuple[float, int, str]:
    digest = hashlib.sha256()
    if job in ("exact", "audit"):
        seconds, payloads = timed(lambda: [encode_exact(frame, policy.spec) for frame in frames])
        if job == "audit":
            seconds, _ = timed(lambda: [decode_exact(payload, policy.spec) for payload in payloads])
    else:
        seconds, sent = timed(encode, policy, frames, stops)
        payloads = [piece.payload for _, piece in sent]
        digest.update(msgpack.packb(sent))
        if job == "decode":
            seconds = decode(policy, sent, digest)
    digest.update(msgpack.packb(payloads))
    return seconds, sum(map(len, payloads)), digest.hexdigest()


def main(path: str) -> None:
    with np.load(path) as case:
        frames, stops, packed = case["frames"], case["stops"].tolist(), case["policy"].tobytes()
    policy = Policy.unpack(msgpack.unpackb(packed))
    for job, start in map(str.split, sys.stdin):
        print(json.dumps(run(job, policy, frames[int(start) :][:IN_FLIGHT], stops)), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
