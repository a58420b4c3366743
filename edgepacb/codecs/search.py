"""The search for the smallest d_c over a standard image codec, whose every piece replaces the one before."""

import hashlib
import math
from abc import abstractmethod
from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from edgepacb.codecs import noise
from edgepacb.codecs.base import Codec, Decoder, Encoder, Piece
from edgepacb.codecs.exact import EXACT_VERSION, encode_exact, max_payload
from edgepacb.codecs.latest import LatestDecoder
from edgepacb.errors import DecodeError, InputError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.probes import probe_picture

QUALITY_OCTAVES = 16  # of targets below 1, over which a run's settings go from the coarsest to the finest

_PROBED_SETTINGS = 12  # of each run
_LOOK_BACK = 2  # error is not monotone in quality, so a few settings below the bisection's answer are tried too


class ImageCodec(Codec):
    """A library's codec for pictures: grey or RGB arrays of unsigned integers.

    Other frames are made into pictures. Their channels are stacked, a window's as one row each, and samples that a
    picture cannot hold are stretched between each channel's least and greatest, which then start the payload.

    With no `params`, each frame's setting is searched for. One byte names a run of settings, and each target then
    stands for a fixed quality in it. That spends fewer bytes on texture, whose errors many models do not mind.
    """

    embedded = False
    max_side: ClassVar[int]
    deepest: ClassVar[str] = "uint8"
    probe_digests: ClassVar[Mapping[str, str]] = {}  # what `probe_digest` gives on x86-64 with each known `library`
    portable: ClassVar[bool] = False  # the library gives the same results on every processor

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        if not self.supports(spec):
            raise InputError(
                f"{self.name} takes at most {self.max_side:,} samples a side, which a {spec} exceeds; "
                "use the embedded codec"
            )
        super().__init__(spec, params)
        self.shape = _picture_shape(spec)
        self._stretched = spec.dtype not in ("uint8", self.deepest)
        self.dtype = np.dtype(self.deepest if self._stretched else spec.dtype)
        self.by_quality = bool(params)
        if params and (len(params) > 1 or params[0] >= len(self.settings())):
            raise InputError(f"{self.name} takes no such parameters; calibrate again")

    @classmethod
    def supports(cls, spec: FrameSpec) -> bool:
        return max(_picture_shape(spec)) <= cls.max_side

    @classmethod
    def version(cls) -> str:
        return cls._version_with(cls.library())

    @classmethod
    def _version_with(cls, library: str) -> str:
        return f"{cls.name} 1, {library}; exact {EXACT_VERSION}"

    @classmethod
    def reproduces(cls, version: str) -> bool:
        """A policy has room only for its library's name, so that library's probes are looked up and ours compared.

        Equal names must do for an unknown library, and where the policy's own processor may have given other probes.
        """
        known = {cls._version_with(library): digest for library, digest in cls.probe_digests.items()}
        if version == cls.version() and not (cls.portable and version in known):
            return True
        return version in known and known[version] == cls.probe_digest()

    @classmethod
    def probe_digest(cls) -> str:
        """A digest of all that a certificate depends on: the lengths of probes' files, and the pictures in them."""
        digest = hashlib.sha256()
        for shape, dtype in (((45, 70, 3), "uint8"), ((45, 70), cls.deepest)):
            codec = cls(FrameSpec(shape, dtype, "image"))
            picture = probe_picture(codec.spec)
            for run in codec.settings():
                for setting in run[:: max(len(run) // _PROBED_SETTINGS, 1)]:
                    file = codec.write(picture, setting)
                    digest.update(
                        b"%d %d" % (len(file), codec.accepts(file)) + codec.read(file).astype("<u2").tobytes()
                    )
        return digest.hexdigest()[:12]

    @classmethod
    @abstractmethod
    def library(cls) -> str: ...

    @abstractmethod
    def settings(self) -> Sequence[Sequence[Hashable]]:
        """One or more runs of settings, each from coarse to fine."""

    @abstractmethod
    def write(self, picture: Frame, setting: Any) -> bytes: ...

    @abstractmethod
    def accepts(self, file: bytes) -> bool:
        """Whether an untrusted file is laid out as `write` would, so that reading it takes bounded time and memory."""

    @abstractmethod
    def read(self, file: bytes) -> Frame: ...

    def quality(self, target: float) -> Hashable | None:
        """The setting that a target stands for, if `by_quality`. None is finer than any, and means the exact frame."""
        run, share = self.settings()[self.params[0]], -math.log2(max(target, 1e-30)) / QUALITY_OCTAVES
        position = round(max(share, 0) * (len(run) - 1))
        return run[position] if position < len(run) else None

    def _encoder(self, frame: Frame) -> Encoder:
        return _Search(self, frame)

    def decoder(self) -> Decoder:
        return LatestDecoder(self.spec, self.frame)

    def picture(self, frame: Frame) -> tuple[bytes, Frame]:
        """What starts each payload for `frame`, and the picture to compress."""
        samples, start = frame.reshape(-1, self.spec.channels), b""
        if self._stretched:
            ends = np.array([samples.min(axis=0), samples.max(axis=0)], samples.dtype.newbyteorder("<"))
            low, high = ends.astype(np.float64) / 2  # halved, so that no difference overflows
            shares = (samples / np.float64(2) - low) / np.where(high > low, high - low, 1)
            samples, start = np.rint(shares * np.iinfo(self.dtype).max), ends.tobytes()
        planar = samples if len(self.shape) == 3 else samples.T
        return start, np.array(planar.reshape(self.shape), self.dtype, order="C")

    def frame(self, payload: bytes) -> Frame:
        """The frame in an untrusted payload."""
        dtype = np.dtype(self.spec.dtype)
        start = 2 * self.spec.channels * dtype.itemsize if self._stretched else 0
        picture = self._read_untrusted(payload[start:])
        samples = picture.reshape(-1, 3) if len(self.shape) == 3 else picture.reshape(self.spec.channels, -1).T
        if self._stretched:
            ends = np.frombuffer(payload[:start], dtype.newbyteorder("<")).reshape(2, -1)
            if not np.isfinite(ends).all():
                raise DecodeError("the payload's range of values is not finite")
            low, high = ends.astype(np.float64) / 2
            samples = 2 * np.clip(low + samples / np.iinfo(self.dtype).max * (high - low), low, high)
            samples = samples if dtype.kind == "f" else np.rint(samples)
        return np.ascontiguousarray(samples, dtype).reshape(self.spec.shape)

    def _read_untrusted(self, file: bytes) -> Frame:
        if len(file) > max_payload(self.spec) or not self.accepts(file):
            raise DecodeError(f"the payload is not edgepacb's {self.name} code for a {self.spec}")
        try:
            picture = self.read(file)
        except (RuntimeError, ValueError, OSError) as error:
            raise DecodeError(f"the {self.name} payload is damaged: {error}") from None
        if picture.shape != self.shape or picture.dtype != self.dtype:
            raise DecodeError(f"the {self.name} payload does not hold a {self.spec}")
        return picture


def _picture_shape(spec: FrameSpec) -> tuple[int, ...]:
    if spec.kind == "window":
        return spec.channels, spec.shape[0]
    return spec.shape if spec.channels == 3 else (spec.channels * spec.shape[0], spec.shape[1])


class _Search(Encoder):
    """An encoder that bisects a standard codec's settings for the shortest file that meets each target."""

    def __init__(self, codec: ImageCodec, frame: Frame) -> None:
        self._codec = codec
        self._frame = frame
        self._start, self._picture = codec.picture(frame)
        self._tried: dict[Hashable, Piece] = {}
        self._sent: Piece | None = None

    def advance(self, max_sigma2: float) -> Piece:
        if self._codec.by_quality:
            setting = self._codec.quality(max_sigma2)
            max_sigma2 = 0.0 if setting is None else self._try(setting)
        if self._sent and (self._sent.exact or 0 < max_sigma2 >= self._sent.sigma2):
            return Piece(b"", self._sent.sigma2, exact=False)
        if max_sigma2 > 0 and not self._codec.by_quality:
            for run in self._codec.settings():
                self._bisect(run, max_sigma2)
        fitting = (piece for piece in self._tried.values() if 0 < max_sigma2 >= piece.sigma2)
        self._sent = min(fitting, key=lambda piece: len(piece.payload), default=None)
        if self._sent is None or len(self._sent.payload) > max_payload(self._codec.spec):
            self._sent = Piece(encode_exact(self._frame, self._codec.spec), 0.0, exact=True)
        return self._sent

    def _bisect(self, run: Sequence[Hashable], max_sigma2: float) -> None:
        first = bisect_left(run, True, key=lambda setting: self._try(setting) <= max_sigma2)
        for setting in run[max(first - 1 - _LOOK_BACK, 0) : first]:
            self._try(setting)

    def _try(self, setting: Hashable) -> float:
        if setting not in self._tried:
            payload = self._start + self._codec.write(self._picture, setting)
            try:
                sigma2 = noise.sigma2(self._frame, self._codec.frame(payload), self._codec.spec)
            except DecodeError:  # the server would refuse it too: it is longer than any payload may be
                sigma2 = np.inf
            self._tried[setting] = Piece(payload, sigma2, exact=False)
        return self._tried[setting].sigma2
