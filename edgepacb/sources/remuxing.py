"""A camera's own packets as a Matroska file, so that no frame is coded again."""

import io
from collections.abc import Iterator, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, cast

import av
import msgpack

from edgepacb.errors import DecodeError
from edgepacb.frames.footage import Footage, Shot
from edgepacb.sources.upright import Upright

if TYPE_CHECKING:
    from av.video.codeccontext import VideoCodecContext

_MILLISECONDS = Fraction(1, 1000)
_USUAL_STEP = 0.1  # seconds between pictures, where only one is dated
_DEEPEST = 16  # the most pictures that a decoder may hold back


def matroska(shots: Sequence[tuple[Shot, float]]) -> bytes:
    """From the keyframe before the first shot, to the last. Each comes with its time of capture, in order."""
    *whole, last_group = dict.fromkeys(shot.recording for shot, _ in shots)
    counts = {recording: len(recording.parts) - 1 for recording in whole}
    counts[last_group] = max(shot.part for shot, _ in shots if shot.recording is last_group)
    stored = [(recording, part + 1) for recording, count in counts.items() for part in range(count)]
    try:
        ranks = {stored[place]: rank for rank, place in enumerate(_as_shown(stored))}
        dated = [(ranks[key], at) for shot, at in shots if (key := (shot.recording, shot.part)) in ranks]
        (first, began), (last, ended) = dated[0], dated[-1]
        step = max(1.0, 1000 * ((ended - began) / (last - first) if last > first else _USUAL_STEP))
        file = io.BytesIO()
        with av.open(file, "w", format="matroska") as container:
            stream = _stream_like(container, shots[0][0].recording, Fraction(1000 / step).limit_denominator(1001))
            for place, (recording, part) in enumerate(each for each in stored if each in ranks):
                packet = av.Packet(recording.parts[part])
                packet.stream, packet.time_base, packet.is_keyframe = stream, _MILLISECONDS, part == 1
                packet.pts, packet.dts = round(ranks[recording, part] * step), round((place - _DEEPEST) * step)
                container.mux(packet)
    except (av.FFmpegError, ValueError, IndexError) as error:
        raise DecodeError(f"its packets cannot be written as a clip ({error})") from None
    return file.getvalue()


def _as_shown(stored: Sequence[tuple[Footage, int]]) -> Iterator[int]:
    """The packets' places, in the order of their pictures. Only a stream that reorders them is decoded to the end."""
    codec, extradata, width, height, *_ = msgpack.unpackb(stored[0][0].parts[0])
    decoder = cast("VideoCodecContext", av.CodecContext.create(codec, "r"))
    decoder.extradata, decoder.width, decoder.height = extradata, width, height
    for place, (recording, part) in enumerate(stored):
        packet = av.Packet(recording.parts[part])
        packet.pts = place
        shown = [picture.pts or 0 for picture in decoder.decode(packet)]
        if shown and not (place or decoder.has_b_frames):
            yield from range(len(stored))
            return
        yield from shown
    yield from (picture.pts or 0 for picture in decoder.decode(None))


def _stream_like(container: av.container.OutputContainer, recording: Footage, rate: Fraction) -> av.VideoStream:
    """PyAV takes a stream's own header only from a template, so a blank stream of the codec serves as one."""
    codec, extradata, width, height, (colorspace, color_range), upright = msgpack.unpackb(recording.parts[0])
    blank = av.open(io.BytesIO(), "w", format="matroska").add_stream(av.Codec(codec).canonical_name, rate)
    stream = cast("av.VideoStream", container.add_stream_from_template(blank, opaque=True))
    context, (transposed, down, across, aspect) = stream.codec_context, Upright(*upright)
    context.extradata, context.width, context.height = extradata or b"", width, height
    context.colorspace, context.color_range, context.sample_aspect_ratio = colorspace, color_range, Fraction(*aspect)
    if (transposed, down, across) != (False, 1, 1):
        a, b, c, d = (0, down, across, 0) if transposed else (across, 0, 0, down)
        stream.set_display_matrix([a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30])
    return stream
