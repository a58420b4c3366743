"""Opus, for sound. It keeps what the ear hears and not the waveform, so a target picks a bit rate and bounds no σ²."""

import hashlib
import importlib.metadata
import importlib.util
import math
from functools import cache

import numpy as np

from edgepacb.codecs import noise
from edgepacb.codecs.base import Codec, Decoder, Encoder, Piece
from edgepacb.codecs.exact import EXACT_VERSION, encode_exact
from edgepacb.codecs.latest import LatestDecoder
from edgepacb.codecs.opus import payload as payloads
from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec

_RATES = (8000, 12000, 16000, 24000, 48000)  # all that Opus takes
_LEAST_BIT_RATE, _MOST_BIT_RATE = 4000, 128_000  # for each channel
_DECIBELS_TO_DOUBLE = 15
_BIT_RATE_STEP = 50
_PEAK = 1 << 14  # a frame is scaled by a power of two to peak just below this, since Opus neglects quiet sound


def bit_rate(share: float) -> int:
    """A channel's bits a second, for a target that is this share of the frame's variance."""
    decibels = -10 * math.log10(min(max(share, 1e-30), 1))
    return _BIT_RATE_STEP * round(_LEAST_BIT_RATE * 2 ** (decibels / _DECIBELS_TO_DOUBLE) / _BIT_RATE_STEP)


class Opus(Codec):
    """libopus, through PyAV. Each piece replaces the one before.

    Sound at a rate that Opus lacks is coded as if it were at the nearest that it has, so nothing is resampled.
    """

    name = "opus"
    embedded = False

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        if not self.supports(spec):
            raise InputError(
                f"opus takes mono or stereo sound with a sample rate, which a {spec} is not; give sound files, or "
                "an array's rate with --sample-rate, or use the embedded codec"
            )
        if params:
            raise InputError("opus takes no parameters; calibrate again")
        _require_pyav()
        super().__init__(spec)
        self._rate = min(_RATES, key=lambda rate: abs(math.log(rate / (spec.rate or 1))))

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return spec.rate is not None and spec.channels <= 2

    @classmethod
    def version(cls) -> str:
        _require_pyav()
        return f"opus 1; exact {EXACT_VERSION}; PyAV {importlib.metadata.version('av')}; probe {_probe_digest()}"

    @classmethod
    def reproduces(cls, version: str) -> bool:
        """Either the same probe, or the same PyAV, whose libopus may round differently on another processor."""
        ours, theirs = cls.version().split("; "), version.split("; ")
        return len(theirs) == len(ours) and theirs[:2] == ours[:2] and not set(theirs[2:]).isdisjoint(ours[2:])

    def _encoder(self, frame: Frame) -> Encoder:
        return _OpusEncoder(self, frame)

    def decoder(self) -> Decoder:
        return LatestDecoder(self.spec, self.read)

    def write(self, frame: Frame, bits_a_second: int) -> bytes:
        """The payload of the frame, less the zeros at its end."""
        from edgepacb.codecs.opus import ffmpeg

        samples = frame.reshape(-1, self.spec.channels).astype(np.float64)
        if not (sounding := np.flatnonzero(samples.any(axis=1))).size:
            return b""
        shift = min(max(math.frexp(np.abs(samples).max() / _PEAK)[1], -128), 127)
        scaled = np.rint(np.ldexp(samples[: sounding[-1] + 1], -shift).clip(-_PEAK, _PEAK)).astype(np.int16)
        packets = ffmpeg.encode(scaled, self._rate, bits_a_second * self.spec.channels)
        return payloads.pack(shift, packets, ffmpeg.packet_count(len(samples), self._rate))

    def read(self, payload: bytes) -> Frame:
        """The frame in an untrusted payload."""
        from edgepacb.codecs.opus import ffmpeg

        length, dtype = self.spec.shape[0], np.dtype(self.spec.dtype)
        samples = np.zeros((length, self.spec.channels))
        if payload:
            shift, packets = payloads.unpack(payload, ffmpeg.packet_count(length, self._rate))
            sound = ffmpeg.decode(packets, self._rate, self.spec.channels)[:length]
            samples[: len(sound)] = np.ldexp(sound.astype(np.float64), shift)
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        samples = (samples if dtype.kind == "f" else np.rint(samples)).clip(limits.min, limits.max)
        return samples.astype(dtype).reshape(self.spec.shape)


class _OpusEncoder(Encoder):
    """An encoder that codes the frame afresh at each higher bit rate, and reports the σ² that this leaves."""

    def __init__(self, codec: Opus, frame: Frame) -> None:
        spec = codec.spec
        self._codec, self._frame = codec, frame
        variances = frame.reshape(-1, spec.channels).var(axis=0, dtype=np.float64)
        self._variance = float(np.mean(variances / np.square(spec.scales or 1.0)))
        self._exact = encode_exact(frame, spec)
        self._sent_rate, self._sigma2 = 0.0, 0.0

    def advance(self, max_sigma2: float) -> Piece:
        wanted = bit_rate(max_sigma2 / self._variance) if max_sigma2 > 0 and 0 < self._variance < math.inf else math.inf
        if wanted <= self._sent_rate:
            return Piece(b"", self._sigma2, exact=False)
        if wanted <= _MOST_BIT_RATE:
            payload = self._codec.write(self._frame, int(wanted))
            if len(payload) < len(self._exact):
                self._sent_rate = wanted
                self._sigma2 = noise.sigma2(self._frame, self._codec.read(payload), self._codec.spec)
                return Piece(payload, self._sigma2, exact=False)
        self._sent_rate, self._sigma2 = math.inf, 0.0
        return Piece(self._exact, 0.0, exact=True)


def _require_pyav() -> None:
    if importlib.util.find_spec("av") is None:
        raise InputError('opus needs PyAV, which is not installed. In edgepacb\'s folder, run: pip install ".[audio]"')


@cache
def _probe_digest() -> str:
    """A digest of what this libopus makes of a buzz with some noise, in its modes for speech and for music."""
    places = np.arange(4000)
    buzz = (places * 331 % 8192 - 4096 + places**2 * 7919 // 13 % 1024).astype(np.int16)
    digest = hashlib.sha256()
    for rate, bits_a_second in ((8000, 6000), (16000, 12_000), (48000, 64_000)):
        codec = Opus(FrameSpec(buzz.shape, "int16", "window", rate=rate))
        payload = codec.write(buzz, bits_a_second)
        digest.update(payload + codec.read(payload).astype("<i2").tobytes())
    return digest.hexdigest()[:12]
