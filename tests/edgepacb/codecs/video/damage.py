"""Feeds mutated packets to the video decoders: `python -m tests.edgepacb.codecs.video.damage COUNT`."""

import random
import resource
import sys
from collections import Counter

import numpy as np

from edgepacb.codecs import VIDEO_CODECS
from edgepacb.errors import DecodeError
from tests.edgepacb.codecs.video.scenes import receive, send, video_codec, walk


def mutate(payload, others, rng):
    """Never empty, since that is a frame which the gate held back."""
    at = rng.randrange(min(len(payload), rng.choice((16, 96, len(payload)))))  # often in the headers
    start, rest, other = payload[:at], payload[at + 1 :], rng.choice(others)
    return rng.choice(
        [
            start + bytes([payload[at] ^ 1 << rng.randrange(8)]) + rest,
            start + rng.randbytes(rng.randint(1, 9)) + rest,
            start + rng.choice((b"\0\0\1", b"\0\0\0", b"\xff\xff\xff")) + rest[2:],
            start + rest,
            payload[: at + 1],
            start + other[rng.randrange(len(other) - 4) : -4] + payload[-4:],
            payload[:-4] + payload,
        ]
    )


def attack(count, seed=0):
    """How many mutants were refused, and how many gave the right picture. Anything else fails an assertion."""
    rng, frames, outcomes = random.Random(seed), walk(4), Counter()
    codecs = [video_codec(name, frames[0], sampling) for name in VIDEO_CODECS for sampling in ("420", "444")]
    clips = [(codec, pieces := send(codec, frames), receive(codec.stream(), pieces)) for codec in codecs]
    payloads = [piece.payload for _, pieces, _ in clips for piece in pieces]
    for _ in range(count):
        (codec, pieces, pictures), victim = rng.choice(clips), rng.randrange(len(frames) - 1)
        receive(stream := codec.stream(), pieces[:victim])
        mutant = pieces[victim]._replace(payload=mutate(pieces[victim].payload, payloads, rng))
        try:
            for piece, picture in zip([mutant, pieces[victim + 1]], pictures[victim:], strict=False):
                assert np.array_equal(*receive(stream, [piece]), picture)
            outcomes["harmless"] += 1
        except DecodeError:
            assert stream.broken
            outcomes["refused"] += 1
    return outcomes


if __name__ == "__main__":
    for tenth in range(10):
        outcomes = attack(int(sys.argv[1]) // 10, tenth)
        print(dict(outcomes), f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB", flush=True)
