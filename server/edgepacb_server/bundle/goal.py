"""What the user asks calibration for."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias

from edgepacb.codecs import CODEC_NAMES, VIDEO_CODECS
from edgepacb.errors import UsageError
from edgepacb.packets.packet import HEADER_BYTES
from edgepacb.policy import MAX_RUNGS

Method: TypeAlias = Literal["measured", "pac-bayes"]
METHODS: tuple[Method, ...] = ("measured", "pac-bayes")

_LEAST_ETA = 1e-7
_MOST_BYTES = 1 << 30
_MOST_CAPS = 16
_OPTIONAL = ("video", "max_bytes")


@dataclass(frozen=True)
class Goal:
    """The limits to certify, and the prices of bytes and rounds."""

    eta: float
    delta: float = 0.05
    protect: dict[int, float] = field(default_factory=dict)  # column → η among that class's frames, as asked
    method: Method = "measured"
    codec: str | None = None  # None leaves the choice to calibration
    max_rounds: int = 8
    round_cost: float = 16.0  # the payload bytes that saving one round is worth
    audit_rate: float | None = None  # None leaves it to the ledger's default slack
    video: bool = False  # the frames come from one camera, in time order
    max_bytes: int | Sequence[int] | None = None  # a packet's cap or caps; it implies one round of the embedded code

    def __post_init__(self) -> None:
        shares = [("--eta", self.eta), ("--delta", self.delta), *(("--protect", eta) for eta in self.protect.values())]
        for flag, share in shares:
            if not (isinstance(share, Real) and _LEAST_ETA <= share < 1):
                raise UsageError(f"{flag} is {share!r}; give a share from {_LEAST_ETA} to below 1, such as 0.01 for 1%")
        if self.method not in METHODS:
            raise UsageError(f"--method is {self.method!r}; choose from {', '.join(METHODS)}")
        if self.codec not in (None, *CODEC_NAMES):
            raise UsageError(f"--codec is {self.codec!r}; choose from {', '.join(CODEC_NAMES)}")
        if self.codec is not None and self.video != (self.codec in VIDEO_CODECS):
            raise UsageError(
                f"--video goes with --codec {', '.join(VIDEO_CODECS)}, and those with it; give both or neither"
            )
        if self.video and self.method != "measured":
            raise UsageError(f"--method {self.method} is for independent frames; leave it out, or --video")
        if self.max_rounds not in range(1, MAX_RUNGS + 1):
            raise UsageError(f"--max-rounds is {self.max_rounds!r}; give a whole number from 1 to {MAX_RUNGS}")
        if self.max_bytes is not None:
            self._suit_packets(self.max_bytes)
        if not (isinstance(self.round_cost, Real) and 0 <= self.round_cost < math.inf):
            raise UsageError(f"--round-cost is {self.round_cost!r}; give a number of bytes, 0 or more")
        if not (self.audit_rate is None or (isinstance(self.audit_rate, Real) and 0 <= self.audit_rate <= 1)):
            raise UsageError(f"--audit-rate is {self.audit_rate!r}; give a share from 0 to 1")
        for name in ("eta", "delta", "round_cost", "audit_rate"):  # numpy's numbers cannot be packed
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(value))
        object.__setattr__(self, "max_rounds", int(self.max_rounds))

    def _suit_packets(self, max_bytes: object) -> None:
        given = list(max_bytes) if isinstance(max_bytes, Iterable) else [max_bytes]
        caps = [int(cap) for cap in given if isinstance(cap, Integral) and HEADER_BYTES < int(cap) <= _MOST_BYTES]
        if not 0 < len(caps) == len(given) <= _MOST_CAPS:
            raise UsageError(
                f"--max-bytes is {max_bytes!r}; give 1 to {_MOST_CAPS} whole numbers from {HEADER_BYTES + 1} to "
                f"{_MOST_BYTES:,}, since a packet's header takes {HEADER_BYTES}"
            )
        max_bytes = tuple(sorted(set(caps))) if len(set(caps)) > 1 else caps[0]
        other_code = self.video or self.codec not in (None, "embedded") or self.method != "measured"
        if other_code or self.max_rounds not in (1, Goal.max_rounds):
            raise UsageError(
                "--max-bytes cuts one round of the embedded code; leave it out, or leave out --video, --codec, "
                "--method and --max-rounds"
            )
        for name, value in {"max_bytes": max_bytes, "max_rounds": 1, "codec": "embedded"}.items():
            object.__setattr__(self, name, value)

    @property
    def caps(self) -> tuple[int, ...]:
        """Those of `max_bytes`, rising."""
        return (self.max_bytes,) if isinstance(self.max_bytes, int) else tuple(self.max_bytes or ())

    @property
    def limits(self) -> dict[int | None, float]:
        """The η of every constraint. None stands for all frames, and a column for those with that original label."""
        return {None: self.eta, **{column: self.protect[column] for column in sorted(self.protect)}}

    def pack(self) -> dict[str, Any]:
        """Optional fields are left out while unset, since a server finds its saved state by these values."""
        used = {name: value for name, value in asdict(self).items() if value or name not in _OPTIONAL}
        return used | {"protect": sorted(self.protect.items())}

    @classmethod
    def unpack(cls, packed: dict[str, Any]) -> Self:
        fields: dict[str, Any] = packed | {"protect": dict(packed["protect"])}
        return cls(**fields)
