"""What calibration proved, and what it assumed."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Self

from edgepacb.text import printable
from edgepacb_server.bounds.ledger import default_slack

ASSUMPTIONS = (
    "The calibration frames were drawn independently, and later frames come from the same mix of sensors and scenes.",
    "The model was not fitted to the calibration frames, and still gives the scores that it gave then.",
    "The bound is an average over that mix. It does not hold for each sensor, or for a class that is not protected.",
)
_LATER_FIELDS = {"skipped": 0, "task": "classify", "flip": "", "estimate": False}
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
    """A proved bound on flips, with its evidence, its costs and its assumptions."""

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

    @property
    def mean_traffic(self) -> float:
        """Payload bytes a frame, audits included. Framing comes on top."""
        return self.mean_code_length + self.mean_audit_length

    @property
    def slack(self) -> int:
        """The B that a ledger takes by default."""
        return default_slack(self.eta, self.delta, self.mean_code_length, self.mean_exact_length)

    def summary(self) -> str:
        """The certificate in plain words, a line for each statement."""
        return "\n".join(map(printable, [*self.statements(), *self._cautions()]))

    def statements(self) -> list[str]:
        return self._claims() + self._costs()

    def _claims(self) -> list[str]:
        if self.estimate:
            return self._estimates()
        answer = "label" if self.task == "classify" else "answer"
        lines = [
            f"Certified: with {percent(1 - self.delta)} confidence, compression changes the {answer} of at most "
            f"{_upwards(self.bound)} of frames (η = {percent(self.eta)}).",
            *([self.flip] if self.flip else []),
            f"Evidence: {self.flips:,} of {self.frames:,} held-out frames flipped, and {self.allowed:,} would have "
            f"passed. {self.tuning_frames:,} other frames chose the policy.",
        ]
        protected = "with {0} lose it" if self.task in ("labels", "detect") else "labelled {0} flip"
        lines += [
            f"Protected: at most {percent(each.eta)} of the frames {protected.format(each.class_name)} "
            f"({each.flips:,} of {each.frames:,} did), at the same confidence."
            for each in self.protected
        ]
        if rate := self.error_rate:
            lines.append(
                f"Errors: with {percent(max(0, 1 - self.delta - rate.delta))} confidence, at most "
                f"{_upwards(rate.bound)} of labels are wrong after compression ({rate.errors:,} of {rate.frames:,} "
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
        seen = f"{self.flips:,} of {self.frames:,} frames flipped" if self.frames else "no frame has been measured"
        return [
            f"Estimate, not a certificate: {seen} (η = {percent(self.eta)}). The frames depend on each other, so this "
            "has no confidence.",
            *([self.flip] if self.flip else []),
            f"The server's ledger will keep flips within ηT + {self.slack:,} in any T frames, with "
            f"{percent(1 - self.delta)} confidence.",
        ]

    def _costs(self) -> list[str]:
        lines = [
            f"Bytes: {amount(self.mean_code_length)} of payload a frame in {self.mean_rounds:.2f} rounds, or "
            f"{amount(self.mean_traffic)} with audits. Lossless takes {amount(self.mean_exact_length)}."
        ]
        if self.mean_code_length >= self.mean_exact_length:
            cause = "No cheaper setting passed, so every frame is sent exactly. " if self.exact else ""
            lines.append(f"This saves nothing over lossless. {cause}More frames or a higher η may do better.")
        elif self.mean_traffic > _LITTLE_SAVED * self.mean_exact_length:
            lines.append("This saves next to nothing over lossless. More frames or a higher η may do better.")
        return lines

    def _cautions(self) -> list[str]:
        assumed = "Assumed: the frames were independent, and later ones come from the same mix."
        return [assumed] * (not self.estimate) + [f"Warning: {warning}" for warning in self.warnings]

    def pack(self) -> dict[str, Any]:
        """Plain values for msgpack or JSON. Later fields are left out while unused, so that older ids stay."""
        return {name: value for name, value in asdict(self).items() if (name, value) not in _LATER_FIELDS.items()}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        nested: dict[str, Any] = {
            "protected": tuple(Protection(**each) for each in packed["protected"]),
            "error_rate": packed["error_rate"] and ErrorRate(**packed["error_rate"]),
            "paper": packed["paper"] and PaperFigures(**packed["paper"]),
            "assumptions": tuple(packed["assumptions"]),
            "warnings": tuple(packed["warnings"]),
        }
        return cls(**packed | nested)


def percent(share: float) -> str:
    return f"{100 * share:.{3 if share < 0.99 else 6}g}%"


def amount(count: float) -> str:
    return f"{count:,.0f}" if count >= 1000 else f"{count:.1f}"


def _upwards(bound: float) -> str:
    """A bound to three digits, rounded so that it claims no more than was proved."""
    step = 10.0 ** (math.floor(math.log10(bound)) - 2)
    return percent(math.ceil(bound / step - 1e-9) * step)
