"""What every codec promises, for every type and odd shapes."""

import numpy as np
import pytest
from hypothesis import given

from edgepacb.codecs import CODECS, codec_class
from edgepacb.codecs.exact import max_payload
from edgepacb.codecs.noise import sigma2
from edgepacb.errors import InputError
from edgepacb.frames import DTYPES, FrameSpec
from tests.edgepacb.codecs.frames import cases, error, make, quick

each_codec = pytest.mark.parametrize("name", CODECS)


def climb_down(codec, frame, targets):
    """Check each piece as a server would see it, and give them all."""
    spec, encoder, decoder, pieces = codec.spec, codec.encoder(frame), codec.decoder(), []
    for target in targets:
        pieces.append(piece := encoder.advance(target))
        decoded = decoder.feed(piece.payload, piece.exact)
        assert (decoded.shape, decoded.dtype) == (frame.shape, frame.dtype)
        assert sigma2(frame, decoded, spec) == piece.sigma2 <= target
        assert piece.sigma2 == pytest.approx(error(frame, decoded, spec.scales), rel=1e-9, abs=0)
        assert len(piece.payload) <= max_payload(spec)
    return pieces


def falling(frame, shares):
    return [share * (float(frame.var(dtype=float)) or 1.0) for share in shares]


@quick(400)
@given(cases())
def test_the_embedded_code_meets_each_target(case):
    spec, frame = case
    pieces = climb_down(CODECS["embedded"](spec), frame, falling(frame, (4, 0.2, 1e-2, 1e-5, 1e-14, 0)))
    assert sum(piece.exact for piece in pieces) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", sorted(set(CODECS) - {"embedded"}))
@quick(5)
@given(case=cases(sides=(1, 2, 7, 17), lengths=(1, 7, 65)))
def test_a_standard_codec_meets_each_target(name, dtype, case):
    spec = FrameSpec(case[0].shape, dtype, case[0].kind, case[0].scales)
    frame = make(spec.shape, dtype, "waves")
    pieces = climb_down(CODECS[name](spec), frame, falling(frame, (0.2, 1e-3, 0)))
    assert sum(piece.exact for piece in pieces) == 1


@each_codec
@pytest.mark.parametrize("shape", [(31, 33), (31, 33, 3), (31, 33, 4), (200, 3)])
@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_loose_target_is_met_lossily(name, shape, dtype):
    frame = make(shape, dtype)
    (piece,) = climb_down(CODECS[name](FrameSpec.of(frame)), frame, falling(frame, [0.05]))
    assert not piece.exact and piece.sigma2 > 0


@each_codec
def test_a_target_already_met_costs_nothing(name):
    frame = make((32, 32))
    codec = CODECS[name](FrameSpec.of(frame))
    first = codec.encoder(frame).advance(100)
    assert climb_down(codec, frame, [100, first.sigma2]) == [first, (b"", first.sigma2, False)]


@each_codec
def test_a_decoded_frame_is_the_callers_to_change(name):
    frame = make((16, 16))
    codec = CODECS[name](FrameSpec.of(frame))
    decoder = codec.decoder()
    first = decoder.feed(codec.encoder(frame).advance(50).payload, False)
    kept, first[:] = first.copy(), 0
    assert np.array_equal(decoder.feed(b"", False), kept)


@each_codec
def test_malformed_parameters_are_refused(name):
    with pytest.raises(InputError, match="calibrate again"):
        CODECS[name](FrameSpec((8, 8), "uint8", "image"), b"\x93junk")


def test_an_unknown_codec_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"'gif' is not a codec; use one of embedded, jpeg,"):
        codec_class("gif")


def test_sigma2_of_bytes_does_not_overflow():
    black, white = np.zeros((600, 600), np.uint8), np.full((600, 600), 255, np.uint8)
    white.flags.writeable = False
    assert sigma2(black, white.T, FrameSpec.of(black)) == 255**2
