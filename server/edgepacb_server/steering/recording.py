"""A camera's own frames for tuning, kept as the packets in which they came."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.ndimage import binary_dilation

from edgepacb.codecs.video import VideoCodec
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb_server.steering.sight import Sight

ENOUGH = 500  # active pictures
MOST_BYTES = 16 << 20
_MARGIN = 10  # pictures before and after activity, which tuning also gets
_PATIENCE = 200  # pictures without activity, after which a fine base is no longer worth its bytes


class FineRecording:
    """Runs of packets under one fine policy, each from a keyframe, without those that show no activity."""

    def __init__(self, policy: Policy, *, at_once: bool) -> None:
        self.policy = policy
        self._idle = 0 if at_once else _PATIENCE
        self._runs: list[list[tuple[bytes, bool]]] = []  # each packet, and whether its picture is active
        self._receiver: object = None  # of the run that is open
        self.bytes = self.active = 0

    @property
    def wanted(self) -> bool:
        """Whether the camera should follow its policy now."""
        return self._idle < _PATIENCE

    @property
    def full(self) -> bool:
        return self.active >= ENOUGH or self.bytes >= MOST_BYTES

    def add(self, sight: Sight) -> None:
        if not sight.payload or self.full:
            return
        self._idle = 0 if sight.active else self._idle + 1
        if sight.policy != self.policy or sight.frame.exact:
            return
        codec = self.policy.codec
        assert isinstance(codec, VideoCodec)
        if codec.format.is_keyframe(sight.payload):
            self._trim()
            self._runs.append([])
            self._receiver = sight.frame.receiver
        if sight.frame.receiver is self._receiver:
            self._runs[-1].append((sight.payload, sight.active))
            self.bytes += len(sight.payload)
            self.active += sight.active

    def pictures(self) -> Iterator[Frame]:
        """Those with activity in them or near them, in order."""
        for run in self._runs:
            stream = self.policy.codec.stream()
            near = binary_dilation(np.array([active for _, active in run]), iterations=_MARGIN)
            with suppress(DecodeError):  # a packet that came twice, or not at all, ends only its run
                for (packet, _), wanted in zip(run, near, strict=True):
                    picture = stream.decoder().feed(packet, False)
                    if wanted:
                        yield picture

    def _trim(self) -> None:
        """Drop the last run's packets after its last activity, on which no later one depends."""
        if self._runs:
            run = self._runs.pop()
            end = max((at + 1 + _MARGIN for at, (_, active) in enumerate(run) if active), default=0)
            self.bytes -= sum(len(packet) for packet, _ in run[end:])
            self._runs += [run[:end]] * bool(end)
