"""One file with all that a server needs: the model and its task, the policy, the stop rule and their certificate."""

import hashlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import msgpack
import numpy as np

from edgepacb.codecs.search import ImageCodec
from edgepacb.errors import InputError
from edgepacb.frames.placement import Size
from edgepacb.packets.packet import HEADER_BYTES, is_cut_short, require_one_round
from edgepacb.packets.policy_file import save_policy
from edgepacb.policy import Policy, current_version
from edgepacb.protocol.answers import Answer
from edgepacb.result import Result
from edgepacb.storage.files import FileFormat
from edgepacb_server.bounds.ledger import LEAST_DEFAULT_SLACK
from edgepacb_server.bundle.certificate import Certificate
from edgepacb_server.bundle.goal import Goal
from edgepacb_server.bundle.migration import migrate
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import OpenFrame, Verdict, assess
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.bundle.video import describe_video
from edgepacb_server.errors import ModelError

BUNDLE_FILE = FileFormat("bundle", 3)

# Fields that count towards a bundle's id only once they are set, so that adding one renames no stored bundle.
_UNSET: dict[str, object] = {"grain": 0.0, "skipped": 0, "task": "classify", "flip": ""}
_UNSET |= {"estimate": False, "video": False, "groups": 0, "frame_rate": 0.0, "audit_rate": None}
_UNSET |= {"packet_caps": (), "usual": None, "vote": False}


@dataclass(frozen=True, eq=False)
class Bundle:
    """A predictor, the policy and stop rule for its frames, and the certificate of the three together."""

    predictor: Predictor = field(repr=False)
    policy: Policy = field(repr=False)
    stop: StopRule = field(repr=False)
    goal: Goal
    certificate: Certificate | None  # None only where every frame is sent exactly, and so cannot flip

    @classmethod
    def exact(cls, predictor: Predictor, goal: Goal) -> Self:
        """Sends every frame losslessly, which needs no calibration."""
        policy = Policy(predictor.spec, "embedded", (0.0,), current_version("embedded"))
        return cls(predictor, policy, StopRule(), goal, None)

    @property
    def for_packets(self) -> bool:
        """Whether each frame travels alone, in one piece."""
        return len(self.policy.ladder) == 1 and not self.policy.video

    @property
    def estimate(self) -> bool:
        """Whether its flip rate is only estimated, so that a ledger must keep the guarantee."""
        return self.certificate is not None and self.certificate.estimate

    @property
    def default_slack(self) -> int:
        return self.certificate.slack if self.certificate else LEAST_DEFAULT_SLACK

    @cached_property
    def id(self) -> str:
        certificate = self.certificate and _set_fields(self.certificate.pack())
        policy = replace(self.policy, spec=replace(self.policy.spec, full_scale=None))
        content = [self.predictor.identity(), policy.pack(), _set_fields(self.stop.pack()), certificate]
        return hashlib.sha256(msgpack.packb(content)).hexdigest()[:12]

    def judge(self, open_frames: Sequence[OpenFrame]) -> list[Verdict]:
        """Each frame's answer so far, and whether it is final, from one call of the model."""
        if not open_frames:
            return []
        decided, confidence, log_odds = assess(self.predictor, self.stop, open_frames)
        final = confidence >= self.stop.tau
        facts = final, confidence, log_odds, decided.margins
        return list(map(Verdict, decided.answers, *(each.tolist() for each in facts)))

    def answer(self, packet: bytes, *, size: Sequence[int] | None = None) -> Result:
        """The answer to a packet from `edgepacb.Encoder`. A damaged one, or another policy's, raises DecodeError.

        A packet does not say how large its image was. Boxes are in the pixels of an image of `size`, (height, width)
        or its whole shape, and without that in those of the model's input.
        """
        self.require_packets()
        if not isinstance(packet, bytes | bytearray | memoryview):
            raise InputError(f"a packet is bytes, not a {type(packet).__name__}; decode any hex or base64 first")
        frame = OpenFrame.of_packet(self.policy, bytes(packet))
        [verdict] = self.judge([frame])
        return self.packet_result(frame, self.predictor.served(verdict.answer, _sides(size)), 0, None, time.time())

    def packet_result(self, frame: OpenFrame, served: Answer, index: int, name: str | None, at: float) -> Result:
        """An estimate is not `certified` here, since no ledger stands behind a packet."""
        fields = served.shown(self.predictor.classes)
        certified = not (self.estimate or is_cut_short(self.policy, frame.code_length))
        fields.update(code_length=frame.code_length, sigma2=frame.sigma2, rounds=1, certified=certified)
        return Result(index, name, at, **fields)

    def require_packets(self) -> None:
        """Raise InputError unless the certificate holds for one packet a frame."""
        try:
            require_one_round(self.policy)
        except InputError as error:
            raise InputError(f"this bundle is not for packets: {error}") from None

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write the policy's file, for `edgepacb.Encoder`."""
        self.require_packets()
        save_policy(Path(path), self.policy)

    def describe_policy(self) -> str:
        policy = self.policy
        if policy.video:
            return describe_video(policy)
        rungs = ", ".join(f"{target:.4g}" if target else "exact" for target in policy.ladder)
        unit = " (as shares of each frame's variance)" if policy.relative else ""
        targets = f"σ² targets{unit} {rungs}"
        if isinstance(codec := policy.codec, ImageCodec) and codec.by_quality:
            targets = "fixed quality " + ", ".join(str(codec.quality(each) or "exact") for each in policy.ladder)
        scaled = ", channels scaled" if policy.spec.scales else ""
        fit = f", fitted by {policy.spec.fit}" if policy.spec.fit else ""
        caps = f"; rungs end by {', '.join(map(str, policy.caps))} bytes" if policy.caps else ""
        if policy.length:
            return f"{policy.spec}{scaled}{fit}; packets of {policy.length + HEADER_BYTES:,} bytes"
        if policy.hard_cap:
            caps = f"; no packet is over {policy.hard_cap + HEADER_BYTES:,} bytes"
        return f"{policy.spec}{scaled}{fit}; {policy.codec_name} codec; {targets}{caps}"

    def save(self, path: str | os.PathLike[str]) -> None:
        fields = {
            "predictor": self.predictor.pack(),
            "policy": self.policy.pack(),
            "stop": self.stop.pack(),
            "goal": self.goal.pack(),
            "certificate": self.certificate and self.certificate.pack(),
        }
        BUNDLE_FILE.save(Path(path), fields)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a bundle, and check that its certificate still describes what would run."""
        stored = BUNDLE_FILE.load(Path(path))
        try:
            fields = migrate(stored)
            bundle = cls(
                Predictor.unpack(fields["predictor"]),
                Policy.unpack(fields["policy"]),
                StopRule.unpack(fields["stop"]),
                Goal.unpack(fields["goal"]),
                fields["certificate"] and Certificate.unpack(fields["certificate"]),
            )
        except (KeyError, IndexError, TypeError) as error:
            raise InputError(f"{path} is not a whole bundle ({error!r}); calibrate again") from None
        bundle._check(path)
        return bundle

    def _check(self, path: str | os.PathLike[str]) -> None:
        try:
            self.policy.check_installation()
        except InputError as error:
            raise InputError(f"cannot use {path}: {error}") from None
        if self.certificate is None:
            if self.policy.ladder != (0.0,):
                raise InputError(f"{path} has a lossy policy and no certificate; calibrate again")
        elif self.certificate.policy_digest != self.policy.digest:
            raise InputError(f"the certificate in {path} is for another policy; calibrate again")
        elif self.certificate.model_digest != self.predictor.model.digest:
            raise ModelError(f"the model in {path} is not the one that was calibrated; calibrate again")
        self.predictor.verify()
        self.predictor.accelerate()


def _set_fields(packed: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in packed.items() if (name, value) not in _UNSET.items()}


def _sides(shape: Sequence[int] | None) -> Size | None:
    if shape is None:
        return None
    if np.shape(shape) not in ((2,), (3,)) or not all(isinstance(side, Integral) and side > 0 for side in shape):
        raise InputError(f"size is {shape!r}; give the image's (height, width) in whole pixels")
    return int(shape[0]), int(shape[1])
