"""Both ends of a frame's path in one process, keeping each round's outcome and no pixels."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames import Frame, FrameSpec
from edgepacb.policy import Policy, sigma_code
from edgepacb_server.arrays import Flags, Floats, Ints
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import OpenFrame, Receiver, assess
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.tasks.base import Answers, as_array

_MOST_FRAMES = 256
_MOST_SAMPLES = 1 << 21  # each open frame holds an encoder and a decoder, which are many times its size


class Endings(NamedTuple):
    """How each frame ended."""

    answers: Answers
    code_lengths: Ints
    rounds: Ints


@dataclass(frozen=True)
class Trace:
    """Every round of some frames: a row a frame, a column a rung. Rungs after a frame's last round repeat it."""

    answers: Answers
    margins: Floats
    sigma2: Floats
    code_lengths: Ints  # all rounds so far
    exact: Flags
    confidence: Floats

    @classmethod
    def joined(cls, traces: Iterable[Self]) -> Self:
        parts = list(traces)
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    def at(self, tau: float) -> Endings:
        """The endings under a τ no higher than the one replayed. Nothing before a frame's stop depends on τ."""
        rows, last = np.arange(len(self.answers)), np.argmax(self.confidence >= tau, axis=1)
        return Endings(self.answers[rows, last], self.code_lengths[rows, last], last + 1)


def batch_size(spec: FrameSpec) -> int:
    return max(1, min(_MOST_FRAMES, _MOST_SAMPLES // spec.size))


class Replay:
    """One connection with no socket: it sends frames as an agent would, and judges them as a server would."""

    def __init__(self, predictor: Predictor, policy: Policy, stop: StopRule) -> None:
        self._predictor, self._stop = predictor, stop
        self._sending, self._receiver = policy.codec.stream(), Receiver(policy)

    def __call__(self, frames: Frame) -> Trace:
        """The next batch of fitted frames."""
        predictor, policy, stop = self._predictor, self._receiver.policy, self._stop
        shape = (len(frames), len(policy.ladder))
        trace = Trace(*(np.zeros(shape, dtype) for dtype in (object, float, float, np.int64, bool, float)))
        senders = [policy.pieces(frame, self._sending) for frame in frames]
        arriving = [OpenFrame(self._receiver) for _ in frames]
        going: NDArray[np.intp] = np.arange(len(frames))
        for rung in range(len(policy.ladder)):
            open_frames = [arriving[row] for row in going]
            for row, open_frame in zip(going, open_frames, strict=True):
                piece = next(senders[row])
                open_frame.receive(piece.payload, sigma_code(piece.sigma2), piece.exact)
            decided, confidence, _ = assess(predictor, stop, open_frames)
            received = np.array([(each.sigma2, each.code_length, each.exact) for each in open_frames]).T
            outcome = (as_array(decided.answers), decided.margins, *received, confidence)
            for field, values in zip(fields(trace), outcome, strict=True):
                getattr(trace, field.name)[going, rung:] = values[:, np.newaxis]
            going = going[~(confidence >= stop.tau)]
            if not going.size:
                break
        return trace
