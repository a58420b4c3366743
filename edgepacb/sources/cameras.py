"""The source for RTSP, HTTP and V4L2 cameras, read through PyAV."""

import logging
import queue
import re
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import count
from typing import NamedTuple

import av
from av.container import InputContainer

from edgepacb.errors import InputError
from edgepacb.sources.base import Item, Source
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.video import RateCap, Upright, pictures

TIMEOUT_SECONDS = 10.0  # to connect, and for each read
FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 30.0
QUEUED_FRAMES = 16

_POLL_SECONDS = 0.1
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, PermissionError)

logger = logging.getLogger(__name__)


class _Shot(NamedTuple):
    """A decoded picture that waits to be taken."""

    picture: av.VideoFrame
    upright: Upright
    position: int
    captured_at: float


class Camera(Source):
    """The live frames of a camera.

    A thread does the reading, because FFmpeg's waits ignore Ctrl-C and a slow taker must not make frames stale.
    """

    takes = ("fps",)
    kind = "image"
    live = True

    def __init__(self, address: str, options: SourceOptions) -> None:
        super().__init__(without_secrets(address), options)
        self._address = address
        self._set_count(None)

    def _items(self) -> Generator[Item, None, None]:
        shots: queue.Queue[_Shot | Exception] = queue.Queue(QUEUED_FRAMES)
        done = threading.Event()
        threading.Thread(target=self._read, args=(shots, done), name="edgepacb-camera", daemon=True).start()
        try:
            while not self._closed:
                try:
                    shot = shots.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if isinstance(shot, Exception):
                    raise shot
                yield Item(shot.upright(shot.picture), shot.position, None, shot.captured_at)
        finally:
            done.set()

    def _read(self, shots: queue.Queue[_Shot | Exception], done: threading.Event) -> None:
        def offer(shot: _Shot | Exception) -> None:
            if shots.full():
                with suppress(queue.Empty):
                    shots.get_nowait()
                    self.skipped += 1
                    if self.skipped.bit_count() == 1:
                        logger.warning(
                            "dropped %d frame(s) of %s not taken in time; lower --fps", self.skipped, self.title
                        )
            shots.put(shot)

        cap = RateCap(self.options.fps)
        try:
            for position, (picture, upright) in zip(count(), self._pictures(done)):
                if cap.admits(time.monotonic()):
                    offer(_Shot(picture, upright, position, time.time()))
        except Exception as error:  # raised again in the thread that iterates
            offer(error)

    def _pictures(self, done: threading.Event) -> Iterator[tuple[av.VideoFrame, Upright]]:
        """Reconnects for ever. Only a refusal before the first picture, which waiting will not mend, is an error."""
        delay, ever_worked = FIRST_RETRY_SECONDS, False
        while not done.is_set():
            reason, upright = "the stream ended", None
            try:
                with self._connect() as container:
                    for picture in pictures(container, self.title):
                        if done.is_set():
                            return
                        if picture is not None:
                            if upright is None:
                                logger.info("reading %s", self.title)
                                upright, delay, ever_worked = Upright(picture), FIRST_RETRY_SECONDS, True
                            yield picture, upright
            except InputError as error:
                if not ever_worked:
                    raise
                reason = str(error)
            except av.FFmpegError as error:  # its text holds the address, password and all; `strerror` does not
                reason = "it timed out" if isinstance(error, av.ExitError) else str(error.strerror)
                if isinstance(error, _REFUSALS) and not ever_worked:
                    mend = "the user name and password" if "://" in self._address else "that you are in the video group"
                    raise InputError(f"{self.title} refused access ({reason}); check {mend}") from None
            if not done.is_set():
                logger.warning("no frames from %s (%s); trying again in %.1f s", self.title, reason, delay)
            done.wait(delay)
            delay = min(2 * delay, LAST_RETRY_SECONDS)

    def _connect(self) -> InputContainer:
        if "://" not in self._address and not any("v4l2" in names for names in av.formats_available):
            raise InputError(f"this build of PyAV cannot read {self.title}; give its frames to Agent from Python")
        container = av.open(
            self._address,
            format=None if "://" in self._address else "v4l2",
            # Over TCP, a lost packet cannot smear the picture.
            container_options={"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "500000"},
            timeout=TIMEOUT_SECONDS,
            metadata_errors="replace",
        )
        if self._address.startswith("http") and container.duration:
            container.close()
            raise InputError(f"{self.title} gives a recording, not a camera's stream; download it and name the file")
        return container


def without_secrets(address: str) -> str:
    """A URL's scheme and host alone, since cameras take passwords in the path and the query too."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address
    credentials, _, place = rest.rpartition("@")
    if re.search(r"[/?].*=", credentials):  # that @ lies within a query, so what follows it may be secret
        return f"{scheme}://…"
    return f"{scheme}://{re.split(r'[/?#]', place)[0]}"
