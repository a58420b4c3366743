"""The interface of every codec: an encoder that meets falling σ² targets, and a decoder that follows it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple, Self

from edgepacb.errors import InputError
from edgepacb.frames import Frame, FrameSpec


class Piece(NamedTuple):
    """The bytes that one round sends for one frame, and the error that they leave."""

    payload: bytes
    sigma2: float  # of the frame that the decoder holds once it has this piece
    exact: bool  # the payload is the lossless encoding, and nothing follows it


class Encoder(ABC):
    """The encoder of one frame, which gives a further piece for each lower target."""

    @abstractmethod
    def advance(self, max_sigma2: float) -> Piece:
        """The fewest further bytes found that bring σ_c² to `max_sigma2` or below.

        The payload is empty when the bytes already sent do that. A target of 0, or one that the codec cannot
        reach, gives the exact encoding. The same frame and the same targets always give the same pieces.
        """

    def advance_within(self, max_sigma2: float, cap: int) -> Piece:
        """As `advance`, but a lossy piece ends once the frame has taken `cap` bytes, which is more than before.

        The frame's header is sent whole, even if it is longer than that.
        """
        raise InputError("only the embedded codec can end a piece at a number of bytes")


class Decoder(ABC):
    """The decoder of one frame, which rebuilds it from the pieces so far."""

    @abstractmethod
    def feed(self, payload: bytes, exact: bool) -> Frame:
        """Take the next piece, which is untrusted, and give the frame so far as a new array, or a DecodeError."""


class Codec(ABC):
    """A codec set up for frames of one spec. It keeps no frame's state, and threads may share it."""

    name: ClassVar[str]
    embedded: ClassVar[bool]  # later pieces add to earlier ones; otherwise they replace them
    video: ClassVar[bool] = False  # a frame's first piece is its base, which depends on the stream's earlier frames
    by_quality = False  # a target stands for one of the codec's settings, whatever σ² that gives

    def __init__(self, spec: FrameSpec, params: bytes = b"") -> None:
        """Raises InputError for a spec that the codec cannot take, or for malformed `params` (they are untrusted)."""
        self.spec = spec
        self.params = params

    @classmethod
    def learn(cls, spec: FrameSpec, frames: Sequence[Frame], max_sigma2: float) -> bytes:
        """The `params` that suit such frames, coded down to `max_sigma2`. Empty ones are always valid."""
        return b""

    @classmethod
    @abstractmethod
    def supports(cls, spec: FrameSpec) -> bool: ...

    @classmethod
    @abstractmethod
    def version(cls) -> str:
        """Names all that shapes this codec's bytes. Released sensors compare it with their own for equality."""

    @classmethod
    def reproduces(cls, version: str) -> bool:
        """Whether this installation codes frames as one with that `version` does."""
        return version == cls.version()

    def stream(self) -> Self:
        """The codec for one connection's frames, in one direction.

        A video codec's has state. Its encoders' first `advance`, or its decoders' first `feed`, must come in frame
        order, from one thread at a time. That first piece is the base, whatever the target.
        """
        return self

    @property
    def broken(self) -> bool:
        """Whether a damaged piece has ended this stream, so that only a new one can go on."""
        return False

    @property
    def stream_bytes(self) -> int:
        """The memory to allow for one stream's decoder, between frames and whatever its sensor sends."""
        return 0

    def encoder(self, frame: Frame) -> Encoder:
        """`frame` must not change while the encoder lives. Kernels trust its shape and type, so they are checked."""
        return self._encoder(self._checked(frame))

    def cut(self, frame: Frame, length: int) -> Piece:
        """The first `length` bytes of the frame's code. Its σ_c² is an estimate, which needs no decoding."""
        raise InputError("only the embedded codec can be cut at a fixed length")

    def _checked(self, frame: Frame) -> Frame:
        if frame.shape != self.spec.shape or frame.dtype != self.spec.dtype:
            raise InputError(f"a {frame.dtype} frame of shape {frame.shape} is no {self.spec}; fit it first")
        return frame

    @abstractmethod
    def _encoder(self, frame: Frame) -> Encoder: ...

    @abstractmethod
    def decoder(self) -> Decoder: ...
