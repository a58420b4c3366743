"""The ticks that a camera's sensor keeps, so that the server can ask for more of them after they are answered."""

from functools import lru_cache
from typing import Any

from edgepacb.codecs.exact import encode_exact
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
    """One camera's latest ticks. It outlasts sessions."""

    def __init__(self) -> None:
        self._still: dict[tuple[bytes, int], tuple[Frame, FrameSpec]] = {}
        self._changed: dict[tuple[bytes, int], tuple[Frame, FrameSpec]] = {}

    def keep(self, stream: bytes, seq: int, frame: Frame, spec: FrameSpec, *, still: bool) -> None:
        """Take a fitted original."""
        (self._still if still else self._changed)[stream, seq] = frame, spec
        recent = sum(seq - MOST_TICKS < each <= seq for _, each in self._changed)
        _trim(self._changed, min(max(recent, _USUAL_TICKS), MOST_TICKS, max(_STILL_TICKS, _MOST_BYTES // spec.nbytes)))
        _trim(self._still, _STILL_TICKS)

    def fetch(self, request: m.Fetch) -> m.Fetched:
        key = request.stream, request.seq
        if (kept := self._changed.get(key, self._still.get(key))) is None:
            return m.Fetched(request.ticket, None)
        frame, spec = kept
        if request.what == "exact":
            return m.Fetched(request.ticket, m.WirePiece(encode_exact(frame, spec), 0, True))
        payload, sigma2, exact = next(look_policy(spec).pieces(frame))
        return m.Fetched(request.ticket, m.WirePiece(payload, sigma_code(sigma2), exact))


def _trim(kept: dict[tuple[bytes, int], Any], most: int) -> None:
    while len(kept) > most:
        del kept[next(iter(kept))]
