"""Plain H.264, H.265 and VP9, as their best user would set them up for a live camera and a model.

That is low delay, one keyframe, no tuning for the eye, and one thread. Colour is FFmpeg's usual YUV.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import chain

import av
import numpy as np

RATE = Fraction(10)  # frames a second

_X265 = "keyint=-1:scenecut=0:aq-mode=0:psy-rd=0:psy-rdoq=0:pools=none:frame-threads=1:wpp=0:info=0:log-level=none"
_X264 = "keyint=infinite:scenecut=0"
_VP9 = {"b": "0", "g": str(1 << 30), "lag-in-frames": "0", "deadline": "good", "cpu-used": "4", "aq-mode": "0"}

# The encoder, the decoder and the encoder's options.
PEERS = {
    "h265": ("libx265", "hevc", {"preset": "medium", "tune": "zerolatency", "x265-params": _X265}),
    "h264": ("libx264", "h264", {"preset": "medium", "tune": "zerolatency,psnr", "x264-params": _X264}),
    "vp9": ("libvpx-vp9", "vp9", _VP9),
}


def transmit(
    name: str, quality: int, frames: Iterable[np.ndarray], sampling: str = "420", rate: str = "crf"
) -> tuple[list[int], list[np.ndarray]]:
    """Each RGB frame's payload length, and what the other end decodes. x264 and x265 also take a `rate` of "qp"."""
    decoder = av.CodecContext.create(PEERS[name][1], "r")
    decoder.thread_count = 1
    lengths, decoded = [], []
    for packet in packets(name, quality, frames, sampling, rate):
        [picture] = decoder.decode(packet)
        lengths.append(packet.size)
        decoded.append(picture.to_ndarray(format="rgb24"))
    return lengths, decoded


def packets(name: str, quality: int, frames: Iterable[np.ndarray], sampling: str, rate: str) -> Iterator[av.Packet]:
    """The sensor's half alone: a packet for each RGB frame. With 4:2:0 the sides must be even."""
    frames = iter(frames)
    first = next(frames)
    library, _, options = PEERS[name]
    encoder = av.CodecContext.create(library, "w")
    (encoder.height, encoder.width), encoder.pix_fmt = first.shape[:2], f"yuv{sampling}p"
    encoder.framerate, encoder.time_base, encoder.thread_count = RATE, 1 / RATE, 1
    encoder.options = {rate: str(quality), **options}
    for number, frame in enumerate(chain([first], frames)):
        picture = av.VideoFrame.from_ndarray(frame, "rgb24")
        picture.pts = number
        [packet] = encoder.encode(picture)
        yield packet
