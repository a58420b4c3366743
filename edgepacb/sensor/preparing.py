"""What is done to a frame as it is accepted: parts are greyed out, a camera's is fitted, and a video's gate sees it."""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple, Self

import numpy as np

from edgepacb.codecs.video.stillness import Motion, Stillness
from edgepacb.errors import InputError, UsageError
from edgepacb.frames import Frame, FrameSpec
from edgepacb.frames.decoded import Decoded
from edgepacb.frames.fitting import fit
from edgepacb.frames.footage import Footage, Shot, fingerprint
from edgepacb.frames.pixels import resize, white_of
from edgepacb.frames.placement import Size, placement, size_of
from edgepacb.frames.spec import MAX_IMAGE_CHANNELS
from edgepacb.policy import Policy
from edgepacb.sensor.entry import Entry, Picture

_THUMBNAIL = 352  # the longer side at which the gate sees a camera whose policy is not known yet
_COST_FRAMES = 100  # over which the packets' bytes for each frame are averaged


class Area(NamedTuple):
    """A rectangle, in shares of a picture's width and height."""

    x1: float
    y1: float
    x2: float
    y2: float

    @classmethod
    def parse(cls, given: str | Iterable[float]) -> Self:
        with suppress(TypeError, ValueError):
            area = cls(*map(float, given.split(",") if isinstance(given, str) else given))
            if 0 <= area.x1 < area.x2 <= 1 and 0 <= area.y1 < area.y2 <= 1:
                return area
        raise UsageError(
            f"cannot ignore {given!r}; give X1,Y1,X2,Y2 as shares from 0 to 1: 0,0,1,0.25 is the top quarter"
        )


class Watcher:
    """The gate on one feed's frames. The one on which a scene settles is not yet still: later ones repeat it."""

    def __init__(self) -> None:
        self._gate: tuple[FrameSpec, Stillness] | None = None
        self._was_still = False

    def see(self, entry: Entry, fitted: Frame, spec: FrameSpec) -> Motion:
        if not self._gate or self._gate[0] != spec:
            self._gate = spec, Stillness(spec)
        still, tick = self._gate[1].see(fitted, round(entry.captured_at * 1000))
        settles, self._was_still = still and not self._was_still, still
        entry.motion = Motion(False, False) if settles else Motion(still, tick)
        return entry.motion


class Preparer:
    """Makes each accepted frame small, so that neither a long round trip nor an outage fills the spool."""

    def __init__(self, ignore: Iterable[str | Iterable[float]], *, live: bool, keeps: bool) -> None:
        """The frames of a `live` source cannot wait. One that `keeps` originals needs them as they were read."""
        self.policy: Callable[[], Policy | None] = lambda: None
        self._areas, self._live, self._fits = list(map(Area.parse, ignore)), live, live and not keeps
        self._watcher, self._lock = Watcher(), threading.Lock()
        self._scene: Picture | None = None  # the last that was not still
        self._read, self._cost = 0, 0.0  # the source's bytes so far, and lately for each frame

    def prepare(self, entry: Entry, *, expendable: bool) -> None:
        """The spool need not keep a still frame's original if that is `expendable`."""
        read, _, shot = entry.picture
        picture, policy = self.picture(read), self.policy()
        if _borrows(picture.frame, read):  # cameras and decoders reuse their buffers, and a view holds a larger array
            picture = picture._replace(frame=picture.frame.copy())
        with self._lock:
            if shot and self._packets_are_smaller(shot, picture.frame):
                picture = picture._replace(shot=shot._replace(check=fingerprint(read)))
            if picture.fitted and policy and policy.video:
                self._watcher.see(entry, np.asarray(picture.frame), picture.fitted[0])
            elif shot and self._live and not policy and read.dtype == np.uint8:
                self._watcher.see(entry, fit(picture.frame, spec := _thumbnail(read)), spec)
            if (picture.fitted or entry.motion or isinstance(picture.frame, Decoded)) and not picture.shot:
                picture = picture._replace(shot=Shot(Footage(), 1))
            entry.picture, self._scene = picture, self._scene if entry.still else picture
            entry.stand_in = self._scene if entry.still and expendable else None

    def picture(self, read: Frame | Decoded) -> Picture:
        frame, policy = self._greyed(read), self.policy()
        if policy and policy.spec.kind == "image" and frame.ndim > 1:
            spec = policy.spec
            if policy.video or (self._fits and spec.nbytes < frame.nbytes):
                with suppress(InputError):  # which the sender meets again, and reports in the frame's turn
                    return Picture(fit(frame, spec), (spec, (frame.shape[0], frame.shape[1])))
        return Picture(frame)

    def _packets_are_smaller(self, shot: Shot, frame: Frame | Decoded) -> bool:
        self._cost += (max(shot.read - self._read, 0) - self._cost) / _COST_FRAMES
        self._read = shot.read
        return self._cost < frame.nbytes

    def _greyed(self, frame: Frame | Decoded) -> Frame | Decoded:
        if not self._areas:
            return frame
        if isinstance(frame, Decoded):
            return frame.greyed(self._paint)
        if frame.ndim not in (2, 3) or (frame.ndim == 3 and frame.shape[2] > MAX_IMAGE_CHANNELS):
            raise InputError(f"--ignore is for pictures, and this frame has the shape {frame.shape}; leave it out")
        self._paint(frame := frame.copy(), white_of(frame) // 2 or 0.5)
        return frame

    def _paint(self, frame: Frame, grey: float) -> None:
        height, width = frame.shape[:2]
        for x1, y1, x2, y2 in self._areas:
            rows, columns = (
                slice(int(y1 * height), math.ceil(y2 * height)),
                slice(int(x1 * width), math.ceil(x2 * width)),
            )
            frame[rows, columns] = grey


def _borrows(frame: Frame | Decoded, read: Frame | Decoded) -> bool:
    return frame is read or (not isinstance(read, Decoded) and np.may_share_memory(frame, read))


def fitted(entry: Entry, spec: FrameSpec) -> tuple[Frame, Size | None, bool]:
    """The frame that the policy asks for, the size that its boxes need, and whether it is the original's."""
    frame, earlier, _ = entry.picture
    if earlier is None:
        return fit(frame, spec, entry.names, entry.rate), size_of(frame.shape, spec), entry.original
    if earlier[0] == spec:
        return entry.frame, size_of(earlier[1], spec), entry.original
    return fit(_unfitted(entry.frame, *earlier), spec), size_of(earlier[1], spec), False


def _unfitted(frame: Frame, spec: FrameSpec, size: Size) -> Frame:
    """The best that is left of a picture which was fitted to another model."""
    rows, columns = placement(size, spec)
    image = np.zeros((*size, spec.channels), frame.dtype)
    place = image[rows.source, columns.source]
    place[...] = resize(np.atleast_3d(frame)[rows.target, columns.target], *place.shape[:2])
    return image


def _thumbnail(frame: Frame | Decoded) -> FrameSpec:
    shrink = max(max(frame.shape[:2]) / _THUMBNAIL, 1.0)
    return FrameSpec((*(math.ceil(side / shrink) for side in frame.shape[:2]), *frame.shape[2:]), "uint8", "image")
