"""The source for RTSP, HTTP and V4L2 cameras, read through PyAV."""

import errno
import logging
import os
import queue
import re
import sys
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias
from urllib.parse import quote

import av
from av.container import InputContainer

from edgepacb.errors import InputError, UsageError
from edgepacb.frames.footage import Shot
from edgepacb.sources.base import Item, Source
from edgepacb.sources.decoding import pictures, video_stream
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.tls import Verification
from edgepacb.sources.upright import Upright
from edgepacb.sources.video import RateCap
from edgepacb.system.logs import ThrottledLog
from edgepacb.text import decode

TIMEOUT_SECONDS = 10.0  # to connect, and for each read
FIRST_RETRY_SECONDS = 0.5
LAST_RETRY_SECONDS = 30.0
STILL_SECONDS = 0.5  # between requests to a URL that gives one picture for each, unless --fps is given
QUEUED_FRAMES = 16

_POLL_SECONDS = 0.1
_ENDLESS_BYTES = 2**31 - 1  # a camera may state this length or more for a stream that has none
_USER = re.compile(r"(\w+://[^:/?#]+)(:.*)?@")
_REFUSALS = (av.HTTPUnauthorizedError, av.HTTPForbiddenError, PermissionError)

_Picture: TypeAlias = tuple[av.VideoFrame, Upright, Shot | None]
_Capture: TypeAlias = tuple[_Picture, int, float]  # with its position and its time

logger = logging.getLogger(__name__)


class Camera(Source):
    """The live frames of a camera.

    A thread does the reading, because FFmpeg's waits ignore Ctrl-C and a slow taker must not make frames stale.
    """

    takes = ("fps", "camera_password_file", "camera_ca", "camera_insecure")
    kind = "image"
    live = True

    def __init__(self, address: str, options: SourceOptions) -> None:
        super().__init__(without_secrets(address), options)
        self._address = _with_password(address, options.camera_password_file)
        self._over_http = address.startswith("http")
        self._bare_jpegs = False
        self._damage = ThrottledLog(logger)
        self._verification = Verification(address, options)
        self._set_count(None)

    def _items(self) -> Generator[Item, None, None]:
        captures: queue.Queue[_Capture | Exception] = queue.Queue(QUEUED_FRAMES)
        done = threading.Event()
        threading.Thread(target=self._read, args=(captures, done), name="edgepacb-camera", daemon=True).start()
        try:
            while not self._closed:
                try:
                    capture = captures.get(timeout=_POLL_SECONDS)
                except queue.Empty:
                    continue
                if isinstance(capture, Exception):
                    raise capture
                (picture, upright, shot), position, captured_at = capture
                yield Item(upright(picture), position, None, captured_at, shot=shot)
        finally:
            done.set()

    def _read(self, captures: queue.Queue[_Capture | Exception], done: threading.Event) -> None:
        def offer(capture: _Capture | Exception) -> None:
            if captures.full():
                with suppress(queue.Empty):
                    captures.get_nowait()
                    self.skipped += 1
                    if self.skipped.bit_count() == 1:
                        logger.warning(
                            "dropped %d frame(s) of %s not taken in time; lower --fps", self.skipped, self.title
                        )
            captures.put(capture)

        cap = RateCap(self.options.fps)
        try:
            for position, picture in enumerate(self._pictures(done, cap)):
                if cap.admits(time.monotonic()):
                    offer((picture, position, time.time()))
        except Exception as error:  # raised again in the thread that iterates
            offer(error)

    def _pictures(self, done: threading.Event, cap: RateCap) -> Iterator[_Picture]:
        """Reconnects for ever. Only a refusal before the first picture, which waiting will not mend, is an error."""
        delay, ever_worked, working = FIRST_RETRY_SECONDS, False, False
        while not done.is_set():
            given, failure = 0, None
            try:
                for each in self._visit(done):
                    if not working:
                        logger.info("reading %s", self.title)
                    given, delay, ever_worked, working = given + 1, FIRST_RETRY_SECONDS, True, True
                    yield each
            except (InputError, av.FFmpegError) as error:
                failure = error
            if self._over_http and given == 1:  # a still
                pause = cap.seconds_to_next(time.monotonic())
                done.wait(STILL_SECONDS if pause is None else pause)
                continue
            refusal = self._refusal(failure)
            if refusal and not ever_worked:
                raise refusal
            if not done.is_set():
                reason = _reason(refusal or failure)
                logger.warning("no frames from %s (%s); trying again in %.1f s", self.title, reason, delay)
            done.wait(delay)
            delay, working = min(2 * delay, LAST_RETRY_SECONDS), False

    def _visit(self, done: threading.Event) -> Iterator[_Picture]:
        """The pictures of one connection.

        FFmpeg insists on MJPEG's boundaries, and on a length for what ends in .jpg. Where it makes nothing of an HTTP
        answer, it is asked again to look for bare JPEGs, and that choice is kept for as long as it finds some.
        """
        misread = None
        for bare_jpegs in (self._bare_jpegs, not self._bare_jpegs) if self._over_http else (False,):
            given = False
            try:
                for each in self._decode(done, bare_jpegs):
                    given, self._bare_jpegs = True, bare_jpegs
                    yield each
            except av.FFmpegError as error:
                if given or not (isinstance(error, av.InvalidDataError) or error.errno == errno.EINVAL):
                    raise
                misread = misread or error
            if given or done.is_set():
                return
        if misread:
            raise misread

    def _decode(self, done: threading.Event, bare_jpegs: bool) -> Iterator[_Picture]:
        with self._connect(bare_jpegs) as container:
            stream = video_stream(container, self.title)
            if self._over_http and _is_recording(container, stream):
                raise InputError(f"{self.title} gives a recording, not a live stream; download it and name the file")
            upright = None
            for picture, whole, shot in pictures(container, stream):
                if done.is_set():
                    return
                if picture and whole:
                    upright = upright or Upright.of(picture, stream)
                    yield picture, upright, shot
                elif upright:  # a stream may be joined between two keyframes
                    self.skipped += 1
                    self._damage.warn(f"skipped damaged frames of {self.title}; check its cable or its Wi-Fi")

    def _connect(self, bare_jpegs: bool) -> InputContainer:
        if "://" not in self._address and not any("v4l2" in names for names in av.formats_available):
            raise InputError(f"this build of PyAV cannot read {self.title}; give its frames to Agent from Python")
        # Over TCP, a lost packet cannot smear the picture.
        options = {"rtsp_transport": "tcp", "allowed_media_types": "video", "analyzeduration": "500000"}
        return av.open(
            self._address,
            format="v4l2" if "://" not in self._address else "mjpeg" if bare_jpegs else None,
            container_options=options | self._verification.ffmpeg_options(),
            timeout=TIMEOUT_SECONDS,
            metadata_errors="replace",
        )

    def _refusal(self, failure: InputError | av.FFmpegError | None) -> InputError | None:
        """The failure as the user should hear of it, if it is one that only the user can mend."""
        if not isinstance(failure, av.FFmpegError):
            return failure
        if isinstance(failure, _REFUSALS):
            mend = "the user name and password" if "://" in self._address else "that you are in the video group"
            return InputError(f"{self.title} refused access ({failure.strerror}); check {mend}")
        if failure.errno == errno.EIO and (fault := self._verification.fault(TIMEOUT_SECONDS)):
            return InputError(
                f"the certificate of {self.title} cannot be verified ({fault}); give the one that signed it with "
                "--camera-ca FILE and use the name that it was made for, or accept any with --camera-insecure"
            )
        if failure.errno == errno.EINVAL and self._over_http and self._verification.required:
            return InputError(
                f"{self.title} gives a playlist, such as HLS, whose parts cannot be verified; give the camera's rtsps "
                "or MJPEG URL, or accept any certificate with --camera-insecure"
            )
        return None


def _is_recording(container: InputContainer, stream: av.VideoStream) -> bool:
    """Whether an HTTP answer has an end. A live MP4 states a duration too, that of its first fragments."""
    ends = 0 < (container.size or 0) < _ENDLESS_BYTES or stream.frames > 1 or container.format.name == "hls"
    return bool(container.duration) and ends and container.format.name != "image2"  # that is a still


def _with_password(address: str, path: str | os.PathLike[str] | None) -> str:
    user = _USER.match(address)
    if path is None:
        if user and user[2] and any(address in argument for argument in sys.argv):
            logger.warning("other users can see a password on the command line; give it with --camera-password-file")
        return address
    if not user or user[2]:
        raise UsageError("--camera-password-file needs a URL with a user and no password, as in rtsp://admin@HOST/main")
    try:
        password = decode(Path(path).expanduser().read_bytes()).strip()
    except (OSError, InputError) as error:
        raise UsageError(f"cannot read the password file {path}: {error}") from None
    if not password:
        raise UsageError(f"the password file {path} is empty; write the camera's password in it")
    return f"{user[1]}:{quote(password, safe='')}@{address[user.end() :]}"


def _reason(failure: InputError | av.FFmpegError | None) -> str:
    if isinstance(failure, av.FFmpegError):  # its text holds the address, password and all; `strerror` does not
        return "it timed out" if isinstance(failure, av.ExitError) else str(failure.strerror)
    return str(failure or "the stream ended")


def without_secrets(address: str) -> str:
    """A URL's scheme and host alone, since cameras take passwords in the path and the query too."""
    scheme, separator, rest = address.partition("://")
    if not separator:
        return address
    credentials, _, place = rest.rpartition("@")
    if re.search(r"[/?].*=", credentials):  # that @ lies within a query, so what follows it may be secret
        return f"{scheme}://…"
    return f"{scheme}://{re.split(r'[/?#]', place)[0]}"
