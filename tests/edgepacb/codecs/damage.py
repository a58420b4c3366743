"""Runs the kernels on random payloads and under random parameters. test_safety.py runs it with bounds checking on."""

import sys
from contextlib import suppress
from dataclasses import replace

import numpy as np

from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.embedded.coding import EmbeddedDecoder, EmbeddedEncoder
from edgepacb.codecs.embedded.params import MAX_RATE, STRENGTHS, TURN, default_params
from edgepacb.codecs.embedded.plan import Plan
from edgepacb.codecs.exact import decode_exact, encode_exact
from edgepacb.codecs.noise import sigma2
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import DTYPES, FrameSpec
from tests.edgepacb.codecs.frames import STYLES, make

rng = np.random.default_rng(0)


def any_spec():
    sides = [(*rng.choice([1, 2, 3, 5, 8, 19, 47], 2).tolist(), int(rng.integers(1, 5))), "image"]
    lengths = [(int(rng.choice([1, 2, 9, 65, 300])), int(rng.choice([1, 2, 5, 14]))), "window"]
    shape, kind = sides if rng.random() < 0.6 else lengths
    return FrameSpec(shape, str(rng.choice(DTYPES)), kind)


def any_params(spec):
    params = default_params(spec)[0]
    block = int(rng.choice([0, 1, 3, 16, 256])) if spec.kind == "window" else 0
    params = replace(
        params,
        weights=rng.integers(-128, 128, params.weights.size) // rng.choice([1, 8]),
        points=rng.integers(0, 256, params.points.size),
        levels=0 if block else int(rng.integers(9)),
        block=block,
        rate=int(rng.choice([0, MAX_RATE])),
        exponent=int(rng.choice([0, 2**62, -(2**62)])),
        ratio=float(rng.choice([1.0, 1.0, 5e-324, 1e-9, 1e9, 1.7e308])),
        centres=rng.choice([0, 1.7e308, -1.7e308], spec.channels),
    )
    size = Plan(spec, params).coefficients
    if size <= 4096 and rng.random() < 0.4:
        turns = np.array([(*rng.integers(size, size=2), rng.integers(-128, 128)) for _ in range(50)], TURN)
        params = replace(params, mean=rng.normal(0, 1e4, size), strengths=rng.choice(STRENGTHS, size), turns=turns)
    return params.pack()


def any_pieces(spec):
    """Long enough to reach the last plane, sometimes. Runs of one byte keep choosing the same branch."""
    for length in rng.choice([0, 1, 2, 30, 6 * spec.size], 4):
        yield rng.bytes(length) if rng.random() < 0.6 else bytes([rng.choice([0, 255])]) * length


def any_codec(spec):
    """Some have parameters with a few bytes overwritten, where those still pass the codec's checks."""
    params = any_params(spec) if rng.random() < 0.6 else b""
    if params and rng.random() < 0.3:
        damaged = np.frombuffer(params, np.uint8).copy()
        damaged[rng.integers(len(params), size=4)] = rng.integers(256, size=4)
        with suppress(InputError):
            return Embedded(spec, damaged.tobytes())
    return Embedded(spec, params)


def encode_any(codec):
    """Whatever the parameters, the decoder must hold a frame with the error that the encoder claims."""
    frame = make(codec.spec.shape, codec.spec.dtype, rng.choice(STYLES))
    encoder, decoder = codec.encoder(frame), codec.decoder()
    for target in (frame.var(dtype=float) + 1) * np.array([0.3, 1e-3, 1e-12]):
        piece = encoder.advance(target)
        assert sigma2(frame, decoder.feed(piece.payload, piece.exact), codec.spec) == piece.sigma2 <= target


def main(rounds):
    for _ in range(rounds):
        spec = any_spec()
        encode_any(codec := any_codec(spec))
        decoder = codec.decoder()
        for piece in any_pieces(spec):
            frame = decoder.feed(piece, False)
            assert (frame.shape, frame.dtype, np.isfinite(frame).all()) == (spec.shape, spec.dtype, True)
        sound = encode_exact(make(spec.shape, spec.dtype, rng.choice(STYLES)), spec)
        for piece in any_pieces(spec):
            for start in (sound[: rng.integers(len(sound))], bytes([rng.integers(5)])):
                with suppress(DecodeError):
                    decode_exact((start + piece)[: spec.nbytes + 5], spec)


def checks_bounds():
    """An encoder and a decoder whose marks are cut short must be caught, or the run above proves nothing."""
    spec = FrameSpec((16, 16), "uint8", "image")
    for code in (
        lambda plan: EmbeddedEncoder(plan, make(spec.shape)).advance(1.0),
        lambda plan: EmbeddedDecoder([plan]).feed(bytes(100), False),
    ):
        plan = Plan(spec, default_params(spec)[0])
        state = plan.state()
        plan.idle_states.append(state._replace(marks=state.marks[:50]))
        with suppress(IndexError):
            code(plan)
            return False
    return True


if __name__ == "__main__":
    main(int(sys.argv[1]))
    print("checked" if checks_bounds() else "unchecked")
