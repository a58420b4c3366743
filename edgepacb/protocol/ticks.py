"""The ticks that a camera's sensor keeps, so that the server can ask for more of them after they are answered."""

from functools import lru_cache
from typing import Any

from edgepacb.codecs.exact import encode_exact
from edgepacb.codecs.video.stillness import Motion, Stillness
from edgepacb.frames import Frame, FrameSpec
from edgepacb.policy import Policy, current_version, sigma_code
from edgepacb.protocol import messages as m

LOOK_BYTES = 8000
MOST_TICKS = 128  # that show a change. So many are kept only while they are among the last so many frames

_USUAL_TICKS = 32
_STILL_TICKS = 4
_MOST_BYTES = 48 << 20  # of the changed ticks, unless that is fewer than the still ones


@lru_cache(maxsize=16)
def look_policy(spec: FrameSpec) -> Policy:
    """A look is the start of the original's embedded code. It is fixed in bytes, since a σ² would lose dim scenes."""
    return Policy(spec, "embedded", (1e-6,), current_version("embedded"), caps=(LOOK_BYTES,))


class Ticks:
    """One camera's stillness, and its latest ticks. It outlasts sessions."""

    def __init__(self, spec: FrameSpec) -> None:
        self.spec, self._stillness = spec, Stillness(spec)
        self._motions: dict[tuple[bytes, int], Motion] = {}  # of the frames that may be opened again
        self._still: dict[tuple[bytes, int], Frame] = {}
        self._changed: dict[tuple[bytes, int], Frame] = {}
        self._room = max(_STILL_TICKS, _MOST_BYTES // spec.nbytes)

    def see(self, stream: bytes, seq: int, frame: Frame, captured_at: float) -> Motion:
        """Take a fitted frame. One that comes again gets the same motion."""
        if (motion := self._motions.get((stream, seq))) is None:
            motion = self._motions[stream, seq] = self._stillness.see(frame, round(captured_at * 1000))
            if motion.tick:
                (self._still if motion.still else self._changed)[stream, seq] = frame
                recent = sum(seq - MOST_TICKS < each <= seq for _, each in self._changed)
                _trim(self._changed, min(max(recent, _USUAL_TICKS), MOST_TICKS, self._room))
                _trim(self._still, _STILL_TICKS)
            _trim(self._motions, m.MAX_WINDOW)
        return motion

    def fetch(self, request: m.Fetch) -> m.Fetched:
        key = request.stream, request.seq
        if (frame := self._changed.get(key, self._still.get(key))) is None:
            return m.Fetched(request.ticket, None)
        if request.what == "exact":
            return m.Fetched(request.ticket, m.WirePiece(encode_exact(frame, self.spec), 0, True))
        payload, sigma2, exact = next(look_policy(self.spec).pieces(frame))
        return m.Fetched(request.ticket, m.WirePiece(payload, sigma_code(sigma2), exact))


def _trim(kept: dict[tuple[bytes, int], Any], most: int) -> None:
    while len(kept) > most:
        del kept[next(iter(kept))]
