"""libopus as FFmpeg offers it: 16-bit samples to packets of 60 ms, and back."""

from collections.abc import Sequence
from typing import Literal

import av
import numpy as np
from av.codec.codec import UnknownCodecError

from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import Frame

_DECODED_RATE = 48000  # whatever was coded; each rate that Opus takes divides it
_PACKET_MS = 60
_PACKET_SAMPLES = _DECODED_RATE * _PACKET_MS // 1000
_DELAY = 312  # decoded samples before the first that was coded
_LAYOUTS = {1: "mono", 2: "stereo"}


def packet_count(samples: int, rate: int) -> int:
    return -(-(samples * (_DECODED_RATE // rate) + _DELAY) // _PACKET_SAMPLES)


def encode(samples: Frame, rate: int, bit_rate: int) -> list[bytes]:
    """`samples` is (samples, channels) of int16."""
    context = _context("w", rate, samples.shape[1])
    context.format, context.bit_rate = "s16", bit_rate
    context.options = {"application": "audio", "frame_duration": str(_PACKET_MS)}
    block = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", _LAYOUTS[samples.shape[1]])
    block.rate, block.pts = rate, 0
    return [bytes(packet) for packet in context.encode(block) + context.encode(None)]


def decode(packets: Sequence[bytes], rate: int, channels: int) -> Frame:
    """The (samples, channels) in untrusted packets. Nothing above half of `rate` was coded, so none is filtered."""
    context, step, parts = _context("r", _DECODED_RATE, channels), _DECODED_RATE // rate, []
    for packet in packets:
        padded = av.Packet(len(packet))  # decoders read past the end, and only such a packet has room for that
        padded.update(packet)
        try:
            blocks = context.decode(padded)
        except av.FFmpegError as error:
            raise DecodeError(f"an opus packet is damaged ({error.strerror})") from None
        if [block.samples for block in blocks] != [_PACKET_SAMPLES]:
            raise DecodeError(f"an opus packet does not hold {_PACKET_MS} ms")
        parts.append(blocks[0].to_ndarray().reshape(-1, channels)[::step].copy())
    return np.concatenate(parts)[_DELAY // step :]


def _context(mode: Literal["r", "w"], rate: int, channels: int) -> av.AudioCodecContext:
    try:
        context = av.CodecContext.create("libopus", mode)
    except UnknownCodecError:
        raise InputError(
            "this PyAV's FFmpeg was built without libopus. Install PyAV's own build: "
            "pip install --force-reinstall --only-binary av av"
        ) from None
    context.sample_rate, context.layout = rate, _LAYOUTS[channels]
    return context
