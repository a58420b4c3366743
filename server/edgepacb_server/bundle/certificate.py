"""What calibration proved, and what it assumed."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Self

from edgepacb.net import billing
from edgepacb.text import printable
from edgepacb_server.bounds.ledger import audit_share, default_slack, slack_for_rate

ASSUMPTIONS = (
    "The calibration frames were drawn independently, and later frames come from the same mix of sensors and scenes.",
    "The model was not fitted to the calibration frames, and still gives the scores that it gave then.",
    "The bound is an average over that mix. It does not hold for each sensor, or for a class that is not protected.",
)
GROUP_ASSUMPTIONS = (
    "The groups were drawn independently, and later groups come from the same mix of sensors and scenes.",
    ASSUMPTIONS[1],
    "The bound is the mean group's rate: each group counts once, however many frames it has. It does not hold for each "
    "group, for all their frames taken together, or for a class that is not protected.",
)
KEYFRAME_ASSUMPTION = "Each group is sent from a keyframe. Only the ledger covers a stream that runs on for longer."
ESTIMATE_ASSUMPTIONS = (
    "The calibration frames depend on each other, so their flip rate proves nothing about later frames.",
    "The ledger's promise holds only while a server keeps it, for sensors that send their true frames when audited.",
    "That promise is for all frames together, and not for any one class, even a protected one.",
)
UNUSUAL_SHARE = 0.05  # of calibration's frames, at either end of what is usual
_DAY = 86_400  # seconds
_LONG_RUN = 1_000_000  # frames, in place of a day's where their rate is unknown
_CLASS_LINES = 3  # more classes than this at one η share a line
_LITTLE_SAVED = 0.8  # of the lossless bytes


@dataclass(frozen=True)
class Protection:
    """The test on the frames whose original answer has one class."""

    column: int
    class_name: str
    eta: float
    frames: int
    flips: int
    allowed: int  # the most flips that would have passed


@dataclass(frozen=True)
class CapTest:
    """The packets under one cap of `--max-bytes`."""

    max_bytes: int
    packet_bytes: int
    certified: bool
    flips: int  # among the certificate's frames


@dataclass(frozen=True)
class Usual:
    """The noise σ_c² and the margins of all but the most unusual of calibration's packets."""

    least_noise: float
    most_noise: float
    least_margin: float
    most_margin: float


@dataclass(frozen=True)
class ErrorRate:
    """The bound on wrong labels after compression: that on the originals' errors, plus that on flips."""

    frames: int
    errors: int  # of the model on the original frames
    delta: float  # spent on top of the certificate's
    original_bound: float
    bound: float


@dataclass(frozen=True)
class PaperFigures:
    """Theorem 2 and Corollary 2 of Abbas and Andreopoulos, on held-out frames. They assume Gaussian noise."""

    frames: int
    kl: float
    sigma2: float  # σ_t², in the frame's own units
    eta_s: float
    b_eta: float
    target: float  # the σ² that real flips certified, never above σ_t²
    forced_lower: bool  # real flips failed the test at a target that σ_t² allowed


@dataclass(frozen=True, kw_only=True)
class Certificate:
    """A proved bound on flips, or a mere estimate, with its evidence, its costs and its assumptions."""

    eta: float
    delta: float
    bound: float  # the limit at the largest count that would have passed, so never above η
    method: str
    frames: int  # those that were tested; `tuning_frames` others chose the policy
    flips: int
    allowed: int
    tuning_frames: int
    protected: tuple[Protection, ...] = ()
    error_rate: ErrorRate | None = None
    paper: PaperFigures | None = None
    mean_code_length: float
    mean_rounds: float
    mean_exact_length: float  # of the lossless encoding, which an audit asks for
    mean_audit_length: float  # audit bytes, spread over all frames
    exact: bool  # every frame is sent losslessly
    model_digest: str | None
    policy_digest: str
    assumptions: tuple[str, ...] = ASSUMPTIONS
    warnings: tuple[str, ...] = ()
    skipped: int = 0  # the unreadable files, rows or frames of the source
    task: str = "classify"
    flip: str = ""  # what counts as one, in words, for the other tasks
    estimate: bool = False  # the frames were dependent, so nothing is proved, and `bound` is 1
    video: bool = False  # the policy sends a stream of video
    groups: int = 0  # with `--group`, how many; each gave one tested frame, or tuned
    frame_rate: float = 0.0  # a second, where the frames were a stream with times
    audit_rate: float | None = None  # if one was asked for
    packet_caps: tuple[CapTest, ...] = ()
    usual: Usual | None = None  # of a bundle for packets

    @property
    def mean_traffic(self) -> float:
        """Payload bytes a frame, audits included. Framing comes on top."""
        return self.mean_code_length + self.mean_audit_length

    @property
    def slack(self) -> int:
        """The B that a ledger takes by default."""
        if self.audit_rate:
            return slack_for_rate(self.eta, self.delta, self.audit_rate)
        return default_slack(self.eta, self.delta, self.mean_code_length, self.mean_exact_length)

    @property
    def audit_share(self) -> float:
        """Of frames, under a full ledger with the default slack."""
        return 0.0 if self.exact or self.audit_rate == 0 else audit_share(self.eta, self.delta, self.slack)

    def summary(self) -> str:
        """The certificate in plain words, a line for each statement."""
        return "\n".join(map(printable, [*self.statements(), *self._cautions()]))

    def statements(self) -> list[str]:
        found = self._estimates() if self.estimate else self._claims()
        found += map(self._cap, self.packet_caps)
        return found + (self._enforced() if self.audit_share else []) + self._costs()

    def _claims(self) -> list[str]:
        answer = "label" if self.task == "classify" else "answer"
        frames, tested, others = "frames", "held-out frames", "other frames"
        if self.groups:
            frames, tested = "the mean group's frames", "held-out frames, one from each tested group,"
            others = f"frames from the rest of the {self.groups:,} groups"
        lines = [
            f"Certified: with {percent(1 - self.delta)} confidence, compression changes the {answer} of at most "
            f"{_upwards(self.bound)} of {frames} (η = {percent(self.eta)}).",
            *([self.flip] if self.flip else []),
            f"Evidence: {self.flips:,} of {self.frames:,} {tested} flipped, and {self.allowed:,} would have passed. "
            f"{self.tuning_frames:,} {others} chose the policy.",
        ]
        protected = "with {0} lose it" if self.task in ("labels", "detect") else "labelled {0} flip"
        weighted = ", counting each group once" if self.groups else ""
        lines += [
            f"Protected: at most {percent(worst.eta)} of the frames {protected.format(names)}{weighted} "
            f"({worst.flips:,} of {worst.frames:,} did{which}), at the same confidence."
            for names, worst, which in self._by_class()
        ]
        if rate := self.error_rate:
            labels = "the mean group's labels" if self.groups else "labels"
            lines.append(
                f"Errors: with {percent(max(0, 1 - self.delta - rate.delta))} confidence, at most "
                f"{_upwards(rate.bound)} of {labels} are wrong after compression ({rate.errors:,} of {rate.frames:,} "
                f"originals were). This spends a further δ of {rate.delta:.3g}."
            )
        if paper := self.paper:
            outcome = (
                "Real flips forced a lower target:" if paper.forced_lower else "Real flips allow it; the target is"
            )
            lines.append(
                f"PAC-Bayes: under Gaussian noise of σ_t² = {paper.sigma2:.4g}, η_S = {percent(paper.eta_s)} and "
                f"B_η = {percent(paper.b_eta)} (m = {paper.frames:,}, KL = {paper.kl:.3g}). "
                f"{outcome} σ² ≤ {paper.target:.4g}."
            )
        return lines

    def _estimates(self) -> list[str]:
        if not self.frames:
            return [f"Estimate, not a certificate: no frame has been measured (η = {percent(self.eta)})."]
        reused = " They also chose the policy, so later frames may flip more." if self.video and not self.groups else ""
        return [
            f"Estimate, not a certificate: {self.flips:,} of {self.frames:,} frames flipped "
            f"({percent(self.flips / self.frames)}; η = {percent(self.eta)}). The frames depend on each other, so no "
            f"confidence is claimed.{reused}",
            *([self.flip] if self.flip else []),
            *(
                f"Estimate for {names}: {worst.flips:,} of its {worst.frames:,} frames lost it{which}, against a goal "
                f"of {percent(worst.eta)}. The server does not enforce that goal."
                for names, worst, which in self._by_class()
            ),
        ]

    def _cap(self, cap: CapTest) -> str:
        if cap.certified:
            verdict = "within the estimate" if self.estimate else "certified"
            return f"Cap of {cap.max_bytes:,} bytes: {verdict}, with packets of {cap.packet_bytes:,}."
        surely = "" if self.estimate else " with that confidence"
        return (
            f"Cap of {cap.max_bytes:,} bytes: cannot keep η{surely} ({cap.flips:,} of {self.frames:,} flipped). "
            "Answers under it say certified: false."
        )

    def _by_class(self) -> Iterator[tuple[str, Protection, str]]:
        """For each line about protected classes: their names, the one that lost most, and words that say which."""
        for _, run in groupby(self.protected, lambda each: each.eta):
            if len(alike := list(run)) <= _CLASS_LINES:
                yield from ((each.class_name, each, "") for each in alike)
            else:
                worst = max(alike, key=lambda each: each.flips / each.frames)
                names = ", ".join(each.class_name for each in alike)
                yield f"any one of {names}", worst, f" for {worst.class_name}, the worst"

    def _enforced(self) -> list[str]:
        slack, rate = self.slack, self.frame_rate
        if rate:
            pace = f"{rate:g} frames a second" if rate > 1 else f"one frame in {1 / rate:,.0f} s"
            span = (
                f"At {pace}, as here, B is {_duration(slack / rate)} of frames, and a day's flips "
                f"are at most {_upwards(min(1, self.eta + slack / (rate * _DAY)))}."
            )
        else:
            span = f"Over {_LONG_RUN:,} frames, that is at most {_upwards(min(1, self.eta + slack / _LONG_RUN))}."
        return [
            f"Enforced: whatever the frames, the server's ledger keeps flips in T frames within ηT + B, for B = "
            f"{slack:,}, with probability {percent(1 - self.delta)}. {span}",
            f"Cost: it audits about {percent(self.audit_share)} of frames, which adds "
            f"{amount(self.audit_share * self.mean_exact_length)} bytes a frame, and it asks for more bytes while "
            "flips run above η. A smaller `serve --slack B` promises more, and costs more audits.",
        ]

    def _costs(self) -> list[str]:
        lines = [
            f"Bytes: {amount(self.mean_code_length)} of payload a frame in {self.mean_rounds:.2f} rounds, or "
            f"{amount(self.mean_traffic)} with audits. Lossless takes {amount(self.mean_exact_length)}."
        ]
        lines += [] if self.packet_caps else [self._bill()]
        if self.mean_code_length >= self.mean_exact_length:
            cause = "No cheaper setting passed, so every frame is sent exactly. " if self.exact else ""
            lines.append(f"This saves nothing over lossless. {cause}More frames or a higher η may do better.")
        elif self.mean_traffic > _LITTLE_SAVED * self.mean_exact_length:
            lines.append("This saves next to nothing over lossless. More frames or a higher η may do better.")
        return lines

    def _bill(self) -> str:
        rate, sharing = self.frame_rate, max(self.frame_rate, 1) if self.video else 1  # frames in a message
        billed = billing.forecast(self.mean_traffic, self.mean_rounds - 1 + 1 / sharing)
        month = f", or {billing.in_words(billed * rate * billing.MONTH_SECONDS)} a month at this rate" if rate else ""
        less = "Empty hours cost next to nothing." if self.video else "Frames that are sent together cost less."
        return f"Billed: about {amount(billed)} bytes a frame with both directions' headers{month}. {less}"

    def _cautions(self) -> list[str]:
        assumed = (
            f"Assumed: the {'groups' if self.groups else 'frames'} were independent, which no check can show, and "
            "later ones come from the same mix."
        )
        if self.groups:
            assumed += " Each group counts once, however many frames it has."
        return [assumed] * (not self.estimate) + [f"Warning: {warning}" for warning in self.warnings]

    def pack(self) -> dict[str, Any]:
        """Plain values for msgpack or JSON."""
        return asdict(self)

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "protected": tuple(Protection(**each) for each in packed["protected"]),
            "error_rate": packed["error_rate"] and ErrorRate(**packed["error_rate"]),
            "paper": packed["paper"] and PaperFigures(**packed["paper"]),
            "assumptions": tuple(packed["assumptions"]),
            "warnings": tuple(packed["warnings"]),
            "packet_caps": tuple(CapTest(**each) for each in packed.get("packet_caps", ())),
            "usual": Usual(**packed["usual"]) if packed.get("usual") else None,
        }
        return cls(**packed | nested)


def percent(share: float) -> str:
    return f"{100 * share:.{3 if share < 0.99 else 6}g}%"


def amount(count: float) -> str:
    return f"{count:,.0f}" if count >= 1000 else f"{count:.1f}"


def _duration(seconds: float) -> str:
    units = (("days", _DAY), ("hours", 3600), ("minutes", 60))
    name, length = next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))
    return f"{seconds / length:,.0f} {name}"


def _upwards(bound: float) -> str:
    """A bound to three digits, rounded so that it claims no more than was proved."""
    step = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return percent(math.ceil(bound / step - 1e-9) * step)
