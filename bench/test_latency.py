"""Latency of each step, beside its peer: `pytest bench/test_latency.py`.

EDGEPACB_DIGITS and EDGEPACB_PHOTOS name the data, as --digits and --photos do. `--benchmark-autosave` keeps a run,
and `--benchmark-compare --benchmark-compare-fail=min:10%` holds a later one to it.
"""

import os
import timeit
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from bench import data, peers
from edgepacb import compress, decompress
from edgepacb.codecs.noise import sigma2
from edgepacb.frames import FrameSpec


class Batch(NamedTuple):
    name: str
    frames: np.ndarray
    target: float

    def run(self, encode):
        return [encode(frame, self.target) for frame in self.frames]

    def jpeg(self):
        """Bisection of the quality. In colour it is 4:2:0, the quickest."""
        spec = FrameSpec.of(self.frames[0])
        return peers.bisecting(peers.jpegs(colour=spec.channels == 3)[0], spec)


@pytest.fixture(scope="module", params=["digits", "photos"])
def batch(request):
    load, count, target = {"digits": (data.digits, 100, 300), "photos": (data.photos, 12, 40)}[request.param]
    path = os.environ.get(f"EDGEPACB_{request.param.upper()}")
    batch = Batch(f"{count} {request.param}", load(Path(path) if path else None, count), target)
    decompress(batch.run(compress)[0])
    return batch


@pytest.mark.parametrize("by", ["edgepacb", "numpy"])
def test_sigma2(benchmark, batch, by):
    benchmark.group = f"σ_c² of {batch.name}"
    spec, pairs = (
        FrameSpec.of(batch.frames[0]),
        list(zip(batch.frames, map(decompress, batch.run(compress)), strict=True)),
    )

    def by_numpy(original, decoded, _):
        errors = np.subtract(original, decoded, dtype=np.int16).ravel()
        return np.einsum("i,i", errors, errors, dtype=np.int64) / errors.size

    measure = sigma2 if by == "edgepacb" else by_numpy
    assert max(benchmark(lambda: [measure(*pair, spec) for pair in pairs])) <= batch.target


@pytest.mark.parametrize("by", ["edgepacb", "jpeg"])
def test_search(benchmark, batch, by):
    benchmark.group = f"search and encode {batch.name}"
    assert len(benchmark(batch.run, compress if by == "edgepacb" else batch.jpeg().encode)) == len(batch.frames)


@pytest.mark.parametrize("by", ["edgepacb", "jpeg"])
def test_decode(benchmark, batch, by):
    benchmark.group = f"decode {batch.name}"
    _, encode, decode, _ = batch.jpeg() if by == "jpeg" else (by, compress, lambda code, _: decompress(code), len)
    files = batch.run(encode)
    assert np.shape(benchmark(lambda: list(map(decode, files, batch.frames)))) == batch.frames.shape


def test_the_search_beats_jpeg_bisection_and_decoding_beats_the_search(batch):
    codes, jpeg = batch.run(compress), batch.jpeg().encode
    steps = (lambda: list(map(decompress, codes)), lambda: batch.run(compress), lambda: batch.run(jpeg))
    decoding, searching, bisecting = np.min(
        [[timeit.timeit(step, number=1) for step in steps] for _ in range(9)], axis=0
    )
    assert decoding <= searching <= bisecting
