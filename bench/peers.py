"""The contenders, each set up as its best user would: every one searches for its shortest file that meets a target."""

import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from PIL import Image

from edgepacb import compress, decompress
from edgepacb.codecs.embedded import Embedded
from edgepacb.codecs.noise import sigma2
from edgepacb.frames import FrameSpec

OURS, LEARNED, ONE_CALL = "edgepacb", "edgepacb, learned", "JPEG 2000, one call"

_QUALITIES = range(1, 101)


class Contender(NamedTuple):
    name: str
    encode: Callable[[np.ndarray, float], Any]  # a frame and a target σ²
    decode: Callable[[Any, np.ndarray], np.ndarray]  # the original is there to stand for what both ends know
    size: Callable[[Any], int] = len


def embedded(spec: FrameSpec, sample: np.ndarray, max_sigma2: float) -> list[Contender]:
    """`compress`, with its built-in priors, and the codec of a policy calibrated on `sample`."""
    codec = Embedded(spec, Embedded.learn(spec, list(sample), max_sigma2))
    return [
        Contender(OURS, compress, lambda code, _: decompress(code), lambda code: code.code_length),
        Contender(
            LEARNED,
            lambda frame, target: codec.encoder(frame).advance(target),
            lambda piece, _: codec.decoder().feed(piece.payload, piece.exact),
            lambda piece: len(piece.payload),
        ),
    ]


def standard(spec: FrameSpec) -> list[Contender]:
    searching = [bisecting(peer, spec) for peer in peers_for(spec)]
    return searching if spec.kind == "window" else [*searching, Contender(ONE_CALL, _jpeg_2000_once, *_JPEG_2000[2:4])]


class Peer(NamedTuple):
    """A codec with one setting."""

    name: str
    write: Callable[[np.ndarray, Any], bytes]
    read: Callable[[bytes, np.ndarray], np.ndarray]
    size: Callable[[bytes], int] = len
    settings: Sequence[Any] = _QUALITIES  # from coarse to fine


def peers_for(spec: FrameSpec) -> list[Peer]:
    if spec.kind == "window":
        pictures = [*jpegs(colour=False), _WEBP, _AVIF, _JPEG_XL]
        return [*(_as_picture(peer, np.uint8) for peer in pictures), _as_picture(_JPEG_2000, np.uint16), *_SCIENTIFIC]
    return [*jpegs(colour=spec.channels == 3), _JPEG_2000, _WEBP, _AVIF, _JPEG_XL]


def bisecting(peer: Peer, spec: FrameSpec) -> Contender:
    """Where no setting meets the target, the finest one stands, which flatters the peer."""

    def encode(frame: np.ndarray, target: float) -> bytes:
        low, high, best = 0, len(peer.settings), None
        while low < high:
            middle = (low + high) // 2
            file = peer.write(frame, peer.settings[middle])
            if sigma2(frame, peer.read(file, frame), spec) <= target:
                high, best = middle, file
            else:
                low = middle + 1
        return best or file

    return Contender(peer.name, encode, peer.read, peer.size)


def jpegs(*, colour: bool) -> list[Peer]:
    """Without its header a file has the standard Huffman tables, since the receiver must rebuild them."""
    samplings = {" 4:2:0": "420", " 4:4:4": "444"} if colour else {"": None}
    peers = []
    for suffix, sampling in samplings.items():
        write = partial(imagecodecs.jpeg8_encode, subsampling=sampling)
        peers.append(Peer(f"JPEG{suffix}", partial(write, optimize=True), _read_jpeg))
        peers.append(Peer(f"JPEG{suffix}, no header", partial(write, optimize=False), _read_jpeg, _scan_size))
    flat = partial(_flat_jpeg, optimize=colour)
    name, size = ("JPEG, flat tables", len) if colour else ("JPEG, flat tables, no header", _scan_size)
    return [*peers, Peer(name, flat, _read_jpeg, size, range(255, 0, -1))]


def _read_jpeg(file: bytes, _: np.ndarray) -> np.ndarray:
    return imagecodecs.jpeg8_decode(file)


def _flat_jpeg(frame: np.ndarray, step: int, *, optimize: bool) -> bytes:
    """One step for all frequencies suits squared error better than the standard tables, which suit the eye."""
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", qtables=[[step] * 64], subsampling=0, optimize=optimize)
    return file.getvalue()


def _scan_size(file: bytes) -> int:
    start = file.rindex(b"\xff\xda") + 2
    return len(file) - start - int.from_bytes(file[start : start + 2]) - len(b"\xff\xd9")


def _jpeg_2000(frame: np.ndarray, psnr: float) -> bytes:
    return imagecodecs.jpeg2k_encode(frame, psnr, codecformat="j2k", reversible=False)


def _jpeg_2000_once(frame: np.ndarray, target: float) -> bytes:
    """Its own rate control, which aims at the target but never checks."""
    return _jpeg_2000(frame, 10 * np.log10(255**2 / target))


def _size_without_comment(file: bytes) -> int:
    start = file.index(b"\xff\x64") + 2
    return len(file) - 2 - int.from_bytes(file[start : start + 2])


def _in_colour(frame: np.ndarray) -> np.ndarray:
    return frame if frame.ndim == 3 else np.repeat(frame[..., np.newaxis], 3, axis=2)


def _shaped(decode: Callable[[bytes], np.ndarray]) -> Callable[[bytes, np.ndarray], np.ndarray]:
    return lambda file, frame: picture[..., 1] if (picture := decode(file)).ndim > frame.ndim else picture


def _avif(frame: np.ndarray, quality: int) -> bytes:
    sampling = "yuv444" if frame.ndim == 3 else "yuv420"
    return imagecodecs.avif_encode(_in_colour(frame), quality, speed=6, pixelformat=sampling)


_JPEG_2000 = Peer(
    "JPEG 2000",
    lambda frame, psnr: _jpeg_2000(frame, psnr + 48 * (frame.itemsize - 1)),
    _shaped(imagecodecs.jpeg2k_decode),
    _size_without_comment,
    np.arange(1, 52, 0.1).tolist(),
)
_WEBP = Peer(
    "WebP",
    lambda frame, quality: imagecodecs.webp_encode(_in_colour(frame), quality, lossless=False, method=6),
    _shaped(imagecodecs.webp_decode),
)
_AVIF = Peer("AVIF", _avif, _shaped(imagecodecs.avif_decode), settings=range(1, 100))
_JPEG_XL = Peer(
    "JPEG XL",
    lambda frame, distance: imagecodecs.jpegxl_encode(frame, distance=distance, lossless=False, usecontainer=False),
    _shaped(imagecodecs.jpegxl_decode),
    settings=np.geomspace(25, 0.1, 127).tolist(),
)


def _as_picture(peer: Peer, dtype: type[np.unsignedinteger]) -> Peer:
    """A window as a row for each channel, centred and on one scale. The peer is not charged for sending those."""

    def picture(frame: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        middles, most = (frame.min(axis=0) / 2 + frame.max(axis=0) / 2).round(), np.iinfo(dtype).max
        step = max(np.abs(frame - middles).max() / (most // 2), 1)
        rows = np.atleast_2d(np.rint((frame - middles) / step).T)
        return np.ascontiguousarray(rows + most // 2, dtype), middles, step

    def read(file: bytes, frame: np.ndarray) -> np.ndarray:
        original, middles, step = picture(frame)
        return (peer.read(file, original).T.reshape(frame.shape) - float(np.iinfo(dtype).max // 2)) * step + middles

    return peer._replace(write=lambda frame, setting: peer.write(picture(frame)[0], setting), read=read)


def _series(frame: np.ndarray) -> np.ndarray:
    """One channel after another, which both ZFP and SZ3 code better than a table of unlike channels."""
    return frame.T.astype(np.float32).ravel()


_TOLERANCES = np.geomspace(4096, 0.5, 255).tolist()
_SCIENTIFIC = [
    Peer(
        "ZFP",
        lambda frame, tolerance: imagecodecs.zfp_encode(_series(frame), tolerance, mode="accuracy"),
        lambda file, frame: imagecodecs.zfp_decode(file).reshape(frame.T.shape).T,
        settings=_TOLERANCES,
    ),
    Peer(
        "SZ3",
        lambda frame, tolerance: imagecodecs.sz3_encode(_series(frame), mode="abs", abs=tolerance),
        lambda file, frame: imagecodecs.sz3_decode(file, (frame.size,), np.float32).reshape(frame.T.shape).T,
        settings=_TOLERANCES,
    ),
]
