"""The server's half of a frame's path. Calibration, evaluation and the live server all run this code."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from edgepacb.codecs.exact import decode_exact
from edgepacb.errors import DecodeError
from edgepacb.frames import Frame
from edgepacb.packets.packet import packet_sigma2, piece_of
from edgepacb.policy import MAX_SIGMA_CODE, Policy, carried_sigma2
from edgepacb.protocol.answers import Answer
from edgepacb_server.arrays import Floats
from edgepacb_server.bundle.grain import with_grain
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.stop_rule import Signs, StopRule
from edgepacb_server.tasks.base import Decided


class Verdict(NamedTuple):
    """A frame's answer so far, and whether the stop rule accepts it."""

    answer: Answer
    final: bool
    confidence: float  # which the stop rule held against its τ
    log_odds: float  # against a flip, if the stop rule is fitted
    margin: float = 0.0  # how far the answer is from flipping


@dataclass(slots=True)
class BaseAnswer:
    """The answer to one decoded picture of a video, which the frames that the gate held back after it share."""

    decided: tuple[Answer, float] | None = None  # with its margin


class Receiver:
    """One connection's frames as they arrive. Video ties each to those before it, so first pieces keep their order."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.stream = policy, policy.codec.stream()
        self.base = BaseAnswer()


class OpenFrame:
    """A frame that is still arriving."""

    __slots__ = (
        "_decoder",
        "answer",
        "base",
        "code_length",
        "earlier",
        "exact",
        "frame",
        "policy",
        "receiver",
        "rounds",
        "sigma2",
    )

    frame: Frame  # from the first piece on

    def __init__(self, receiver: Receiver) -> None:
        self.policy, self.receiver = receiver.policy, receiver
        self.base: BaseAnswer | None = None
        self.rounds = self.code_length = 0
        self.sigma2 = 0.0
        self.exact = False
        self.answer: Answer | None = None  # to the frame as it stands, once it is judged
        self.earlier: Answer | None = None  # in the round before
        self._decoder = receiver.stream.decoder()

    @classmethod
    def of_packet(cls, policy: Policy, packet: bytes) -> Self:
        """The whole frame in an untrusted packet of a policy with one round, or a DecodeError."""
        frame = cls(Receiver(policy))
        frame.receive(*piece_of(policy, packet))
        return frame

    @property
    def complete(self) -> bool:
        """No further piece can come, or none could change it."""
        return self.rounds == len(self.policy.ladder) or (self.rounds > 0 and self.sigma2 == 0)

    @property
    def cut_off(self) -> bool:
        """Whether a damaged video packet before its first has left it no picture to build on."""
        return not self.rounds and self.receiver.stream.broken

    @property
    def noise(self) -> float:
        """σ_c² on the scale of the policy's targets. The server does not know the variance behind relative ones."""
        return self.policy.ladder[self.rounds - 1] if self.policy.relative else self.sigma2

    @property
    def grain_sigma2(self) -> float:
        """With one round it is rounded as in a packet, so that the model sees the same frame however it travels."""
        return packet_sigma2(self.policy, self.sigma2) if len(self.policy.ladder) == 1 else self.sigma2

    def receive(self, payload: bytes, sigma_code: int, exact: bool) -> None:
        if self.complete:
            raise DecodeError("a piece came after the frame's last")
        if not 0 <= sigma_code <= MAX_SIGMA_CODE:
            raise DecodeError("the piece's σ² is not a finite number")
        self.frame = self._decoder.feed(payload, exact)
        if self.policy.video and not self.rounds:
            self.base = self.receiver.base = BaseAnswer() if payload else self.receiver.base
        self.earlier, self.answer = self.answer, None
        self.rounds += 1
        self.code_length += len(payload)
        self.sigma2 = 0.0 if exact else carried_sigma2(sigma_code)
        self.exact = exact

    def receive_original(self, payload: bytes) -> None:
        """Take an audit's exact frame, at any rung. It counts in neither `code_length` nor `rounds`."""
        self.frame = decode_exact(payload, self.policy.spec)
        self.earlier, self.answer = self.answer, None
        self.sigma2, self.exact = 0.0, True


def assess(predictor: Predictor, stop: StopRule, open_frames: Sequence[OpenFrame]) -> tuple[Decided, Floats, Floats]:
    """The answers, the confidence that is held against τ (infinite for a complete frame), and the log-odds."""
    decided = _decide(predictor, open_frames, stop)
    facts = [(each.rounds - 1, each.code_length, each.noise, each.complete) for each in open_frames]
    rungs, code_lengths, noise, complete = map(np.array, zip(*facts, strict=True))
    moves = np.full(len(open_frames), np.nan)
    for row, (each, answer) in enumerate(zip(open_frames, decided.answers, strict=True)):
        each.answer = answer
        if each.earlier is not None and stop.heeds_moves:
            moves[row] = predictor.task.moved(answer, each.earlier)
    signs = Signs(rungs, noise, code_lengths, stop.protected_in(decided.answers), decided.margins, moves)
    confidence = stop.confidence(signs)
    return decided, np.where(complete, np.inf, confidence), confidence - stop.log_cost(signs)


def _decide(predictor: Predictor, open_frames: Sequence[OpenFrame], stop: StopRule) -> Decided:
    """The model sees each picture of a video once. Video has no grain."""
    if not any(each.base for each in open_frames):
        grain = stop.grain
        seen = [with_grain(each.frame, grain, each.grain_sigma2) if grain else each.frame for each in open_frames]
        return predictor.decide(np.array(seen))
    shared = [each.base if each.base and each.rounds == 1 and not each.exact else BaseAnswer() for each in open_frames]
    unseen = {id(one): (one, each) for one, each in zip(shared, open_frames, strict=True) if not one.decided}
    if unseen:
        frames = np.array([each.frame for _, each in unseen.values()])
        lossy = [stop.vote and each.policy.video and each.sigma2 > 0 for _, each in unseen.values()]
        answers, margins = predictor.task.estimate(predictor.model, frames, lossy)
        for (one, _), decided in zip(unseen.values(), zip(answers, margins.tolist(), strict=True), strict=True):
            one.decided = decided
    known = [one.decided for one in shared if one.decided]
    return Decided([answer for answer, _ in known], np.array([margin for _, margin in known]))
