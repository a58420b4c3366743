"""Keeping a stream's packets while it is decoded, and decoding a picture from them again."""

from collections import deque
from typing import TYPE_CHECKING, Any, cast

import av
import msgpack
import numpy as np
from av.video.frame import PictureType

from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.footage import Footage, Shot
from edgepacb.sources.upright import Upright

if TYPE_CHECKING:
    from av.video.codeccontext import VideoCodecContext

_MOST_BYTES = 32 << 20  # of a group; its later pictures are kept some other way
_REORDERED = 64  # packets that a decoder may hold


class PacketKeeper:
    """Notes each packet of a stream, and then tells which shot each decoded picture is."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._stream = stream
        self._recording: Footage | None = None
        self._read = self._began = 0  # bytes in all, and before this group
        self._shots: dict[int | None, Shot] = {}  # by the presentation time, which a picture takes from its packet
        self._works: bool | None = None

    def note(self, packet: "av.Packet[Any]") -> None:
        if packet.is_keyframe:
            self._recording, self._began = Footage([b""]), self._read
        self._read += packet.size
        self._shots.pop(packet.pts, None)
        if self._recording and packet.size and self._read - self._began <= _MOST_BYTES:
            self._recording.parts.append(bytes(packet))
            self._shots[packet.pts] = Shot(self._recording, len(self._recording.parts) - 1, read=self._read)
            if len(self._shots) > _REORDERED:
                del self._shots[next(iter(self._shots))]

    def shot(self, picture: av.VideoFrame) -> Shot | None:
        """None for a picture that needs more than its group, as those do that are shown before their keyframe."""
        shot, codec = self._shots.pop(picture.pts, None), self._stream.codec_context
        if shot is None or self._works is False or (picture.pts is None and codec.has_b_frames):
            return None
        if shot.part == 1 and picture.pict_type in (PictureType.I, PictureType.NONE):
            upright = Upright.of(picture, self._stream)
            colours = picture.colorspace, picture.color_range
            shot.recording.parts[0] = msgpack.packb(
                [codec.name, codec.extradata, codec.width, codec.height, colours, upright]
            )
            if self._works is None:  # some codecs need more of their container than the header holds
                try:
                    self._works = np.array_equal(Player().frame(shot), upright(picture))
                except DecodeError:
                    self._works = False
        return shot if self._works and shot.recording.parts[0] else None


class Player:
    """Decodes shots. Those of one recording are cheapest in the order in which they were shown."""

    def __init__(self) -> None:
        self._recording: Footage | None = None
        self._decoder: VideoCodecContext | None = None  # None once it has been emptied
        self._fed = 0
        self._decoded: deque[av.VideoFrame] = deque()

    def frame(self, shot: Shot) -> Frame | Decoded:
        *settings, colours, upright = msgpack.unpackb(shot.recording.parts[0])
        try:
            picture = self._find(shot) if shot.recording is self._recording else None
            if picture is None:
                self._start(shot.recording, *settings)
                picture = self._find(shot)
        except (av.FFmpegError, ValueError) as error:
            self._recording = None
            raise DecodeError(f"its packets cannot be decoded again ({error})") from None
        if picture is None:
            raise DecodeError("its packets no longer give it")
        picture.colorspace, picture.color_range = colours
        return Upright(*upright)(picture)

    def _start(self, recording: Footage, codec: str, extradata: bytes | None, width: int, height: int) -> None:
        self._decoder = decoder = cast("VideoCodecContext", av.CodecContext.create(codec, "r"))
        decoder.extradata, decoder.width, decoder.height = extradata, width, height
        self._recording, self._fed, self._decoded = recording, 0, deque()

    def _find(self, shot: Shot) -> av.VideoFrame | None:
        while True:
            while self._decoded:
                if (picture := self._decoded.popleft()).pts == shot.part:
                    return picture
            if self._decoder is None:
                return None
            self._fed += 1
            if self._fed < len(shot.recording.parts):
                packet = av.Packet(shot.recording.parts[self._fed])
                packet.pts, packet.is_keyframe = self._fed, self._fed == 1
                self._decoded += self._decoder.decode(packet)
            else:
                self._decoded += self._decoder.decode(None)
                self._decoder = None
