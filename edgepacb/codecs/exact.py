"""The exact frame: a checksummed, lossless encoding. docs/reference/code-format.md defines it."""

import zlib
from typing import Any

import numpy as np

from edgepacb.codecs import predictive
from edgepacb.codecs.base import Piece
from edgepacb.codecs.jit import Array, get, kernel
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame, FrameSpec

EXACT_VERSION = 1

_STORED, _PREDICTED, _DECIMAL, _INDEXED = range(4)
CHECKSUM_BYTES = 4
_OVERHEAD = 1 + CHECKSUM_BYTES
_COUNT_BYTES = 3
_MOST_INDEXED = 1 << 16  # distinct values
_FEW_BYTES, _GLANCE = 16, 4096  # of 8-bit frames only masks and the like gain, and a glance rules out most others
_MOST_PLACES, _MOST_DIGITS = 7, 2**31 - 1
_CHEAPEST_CHANGE = 6  # bits that lossy coding spends on each sample unlike its neighbour, before exact coding can win


def max_payload(spec: FrameSpec) -> int:
    """No piece of any codec is longer. The margin is for the standard codecs' headers."""
    return spec.nbytes + 2048 + 32 * spec.channels


def encode_exact(frame: Frame, spec: FrameSpec) -> bytes:
    return _encode(frame, spec, spec.nbytes) or _sealed(_STORED, _little(frame).tobytes(), _little(frame))


def shorter_exact(frame: Frame, spec: FrameSpec, lossy: Piece) -> bytes | None:
    """The exact encoding, if it is shorter than a lossy piece. Hopeless tries are not made."""
    length, channels = len(lossy.payload), spec.channels
    if length <= _OVERHEAD + channels:
        return None
    if length > spec.nbytes + _OVERHEAD:
        return encode_exact(frame, spec)
    finest = min(spec.scales, default=1.0)
    if frame.dtype.kind == "f" or lossy.sigma2 * finest * finest >= 1:
        most = 8 * length // _CHEAPEST_CHANGE
        if _changes_exceed(frame.ravel().view(np.uint8), frame.itemsize, channels, most):
            return None
    return _encode(frame, spec, length - _OVERHEAD)


def decode_exact(payload: bytes, spec: FrameSpec) -> Frame:
    """The payload is untrusted."""
    dtype = np.dtype(spec.dtype).newbyteorder("<")
    samples = None
    if _OVERHEAD <= len(payload) <= spec.nbytes + _OVERHEAD:
        samples = _decode(payload[0], payload[1:-CHECKSUM_BYTES], spec, dtype)
    if samples is None or checksum(samples.data) != payload[-CHECKSUM_BYTES:]:
        raise DecodeError(f"the exact frame is cut short or damaged, or is not a {spec}")
    if dtype.kind == "f" and not np.isfinite(samples).all():
        raise DecodeError("the exact frame holds NaN or infinity")
    return samples.astype(spec.dtype, copy=False).reshape(spec.shape)


@kernel
def _changes_exceed(samples: Array, width: int, channels: int, most: int) -> bool:
    """Whether over `most` samples, of `width` bytes each, differ from the one before them in their channel."""
    back = width * channels
    for start in range(back, samples.size, width):
        difference = 0
        for i in range(start, start + width):
            difference |= get(samples, i) ^ get(samples, i - back)
        most -= difference != 0
        if most < 0:
            return True
    return False


def _encode(frame: Frame, spec: FrameSpec, limit: int) -> bytes | None:
    """The best of the methods that apply, if its body is under `limit` bytes."""
    samples, best = _little(frame), None
    methods = {_PREDICTED: _write_predicted, _DECIMAL: _write_decimal, _INDEXED: _write_indexed}
    for method, write in methods.items():
        body = write(samples, spec, limit)
        if body is not None and len(body) < limit:
            best, limit = _sealed(method, body, samples), len(body)
    return best


def _decode(method: int, body: bytes, spec: FrameSpec, dtype: np.dtype[Any]) -> Array | None:
    if method == _STORED:
        return np.frombuffer(bytearray(body), dtype) if len(body) == spec.nbytes else None
    read = {_PREDICTED: _read_predicted, _DECIMAL: _read_decimal, _INDEXED: _read_indexed}.get(method)
    return read(body, spec, dtype) if read else None


def _write_predicted(samples: Array, spec: FrameSpec, limit: int) -> bytes | None:
    start = samples[: spec.channels].tobytes()
    rest = predictive.write(_ordered(samples), spec, limit - len(start))
    return None if rest is None else start + rest


def _read_predicted(body: bytes, spec: FrameSpec, dtype: np.dtype[Any]) -> Array | None:
    start = spec.channels * dtype.itemsize
    if len(body) < start:
        return None
    first = _ordered(np.frombuffer(body[:start], dtype))
    numbers = np.zeros(spec.size, first.dtype)
    numbers[: spec.channels] = first
    if not predictive.read(body[start:], numbers, spec):
        return None
    return _ordered(numbers.view(dtype)).view(dtype)


def _write_decimal(samples: Array, spec: FrameSpec, limit: int) -> bytes | None:
    """Floats that hold counts, or decimals from a table: the number of places, then the digits as integers."""
    for places in range(_MOST_PLACES + 1 if samples.dtype.kind == "f" else 0):
        if not float(np.abs(samples).max()) * 10**places <= _MOST_DIGITS:
            break
        numbers = np.rint(samples * np.float64(10**places)).astype("<i4")
        if _decimals(numbers, places, samples.dtype).tobytes() == samples.tobytes():
            digits = _write_predicted(numbers, spec, limit)
            return None if digits is None else bytes([places]) + digits
    return None


def _read_decimal(body: bytes, spec: FrameSpec, dtype: np.dtype[Any]) -> Array | None:
    numbers = _read_predicted(body[1:], spec, np.dtype("<i4"))
    return (
        None if numbers is None or dtype.kind != "f" or body[0] > _MOST_PLACES else _decimals(numbers, body[0], dtype)
    )


def _decimals(numbers: Array, places: int, dtype: np.dtype[Any]) -> Array:
    return np.asarray(numbers / np.float64(10**places), dtype)


def _write_indexed(samples: Array, spec: FrameSpec, limit: int) -> bytes | None:
    """Few distinct values, such as scaled counts: those, in order, then each sample's place among them."""
    numbers = _ordered(samples)
    distinct = np.unique(numbers[:_GLANCE])
    if samples.itemsize > 1 or len(distinct) <= _FEW_BYTES:
        distinct = np.unique(numbers)
    most = min(_MOST_INDEXED if samples.itemsize > 1 else _FEW_BYTES, samples.size // 2)
    if len(distinct) > most or int(distinct[-1]) - int(distinct[0]) < 2 * len(distinct):
        return None
    values = _ordered(distinct.view(samples.dtype)).view(samples.dtype)
    palette = _write_predicted(values, FrameSpec(values.shape, spec.dtype, "window"), limit)
    places = _write_predicted(np.searchsorted(distinct, numbers).astype("<u2"), spec, limit)
    if palette is None or places is None:
        return None
    return (
        len(values).to_bytes(_COUNT_BYTES, "little") + len(palette).to_bytes(_COUNT_BYTES, "little") + palette + places
    )


def _read_indexed(body: bytes, spec: FrameSpec, dtype: np.dtype[Any]) -> Array | None:
    count, length = (int.from_bytes(body[at : at + _COUNT_BYTES], "little") for at in (0, _COUNT_BYTES))
    if not 0 < count <= min(_MOST_INDEXED, spec.size):
        return None
    rest = body[2 * _COUNT_BYTES :]
    values = _read_predicted(rest[:length], FrameSpec((count,), spec.dtype, "window"), dtype)
    places = _read_predicted(rest[length:], spec, np.dtype("<u2"))
    return None if values is None or places is None or places.max() >= count else values[places]


def _ordered(samples: Array) -> Array:
    """Floats as integers in the same order. Viewed as floats and passed again, those give the floats' bits."""
    if samples.dtype.kind != "f":
        return samples
    bits = samples.view(f"<i{samples.itemsize}")
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _little(frame: Frame) -> Array:
    return frame.ravel().astype(frame.dtype.newbyteorder("<"), copy=False)


def _sealed(method: int, body: bytes, samples: Array) -> bytes:
    return bytes([method]) + body + checksum(samples.data)


def checksum(content: bytes | memoryview) -> bytes:
    return zlib.crc32(content).to_bytes(CHECKSUM_BYTES, "little")
