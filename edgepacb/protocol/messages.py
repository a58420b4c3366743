"""The messages of both ends, and the limits on what they hold."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Literal, NamedTuple, TypeAlias

from edgepacb.frames.placement import Size
from edgepacb.policy import Policy
from edgepacb.protocol import checks
from edgepacb.protocol.answers import Answer, Class, Omitted

VERSION = 3
STREAM_ID_BYTES = 8
POLICY_TAG_BYTES = 8
MAX_WINDOW, MAX_TEXT, MAX_SEQ = checks.MAX_WINDOW, checks.MAX_TEXT, checks.MAX_SEQ
MAX_TIME_MS = 10**15
MAX_RUN, MAX_RUN_MS = 1024, 30_000  # the frames of a run, and the time from its first to its last
MAX_GAPS = 16  # in a ping
BATCH_BYTES = 32 << 10  # a sensor adds no piece to a message that is this long already
CLIP_PART_BYTES = 32 << 10  # so that live frames never wait long behind one
MAX_CLIP_BYTES = 256 << 20
MAX_SERVER_MESSAGE = 4 << 20
TYPICAL_WELCOME_BYTES = 32 << 10  # with a policy and its learned priors


def policy_tag(policy: Policy) -> bytes:
    return bytes.fromhex(policy.digest)[:POLICY_TAG_BYTES]


class WirePiece(NamedTuple):
    """A piece of a frame as the wire carries it."""

    payload: bytes
    sigma_code: int
    exact: bool


class Opening(NamedTuple):
    """The first piece of a frame."""

    part: WirePiece
    captured_ms: int
    name: str | None
    size: Size | None = None  # at which the image was read, where the policy asks for that and it is not the spec's
    still: bool = False  # the scene has not changed, by a gate that no policy can move
    original: bool = True  # the sensor has the original, and so can refine the frame or answer an audit
    tick: bool = False  # a video's first frame of its second, which the sensor keeps for a while
    # A run of a video's frames that all take the last picture's answer: the milliseconds to each later one.
    # It has no original. If it is still, `tick` speaks of its last frame.
    steps: Sequence[int] = ()


class Wants(IntEnum):
    """The answers that a sensor wants back. Of any other it learns only that it is recorded."""

    NOTHING, BRIEF, WHOLE = range(3)

    @classmethod
    def checked(cls, value: object) -> "Wants":
        return cls(min(checks.count(value), cls.WHOLE))

    def of(self, reply: "Reply") -> "Reply":
        if isinstance(reply, Final) and self < (Wants.BRIEF if reply.answer.brief else Wants.WHOLE):
            return reply._replace(answer=Omitted())
        return reply


class Hello(NamedTuple):
    """The sensor's first message in a session."""

    stream: bytes
    name: str
    policy_tag: bytes  # of the policy that the sensor holds already, or empty
    feed: str = ""  # empty for the sensor's own name
    model: str = ""  # empty where the server has one
    wants: Wants = Wants.BRIEF
    beside: bytes = b""  # for a backlog: the stream of the feed's live session
    budget: tuple[int, int] | None = None  # the sensor's bytes, and the seconds that they are for


class Pieces(NamedTuple):
    """A batch of pieces: refinements in the order asked, then new frames."""

    refinements: list[WirePiece]
    first_seq: int  # of the openings, which are numbered consecutively
    openings: list[Opening]


class Adopted(NamedTuple):
    """The sensor's word that all its later frames follow the last `Change`."""


Reason: TypeAlias = Literal["camera down", "agent stopped", "frames dropped", "budget", "uplinks lost"]


class FeedGap(NamedTuple):
    """A time in which a feed was blind."""

    started_ms: int
    ended_ms: int
    reason: Reason
    ticks: int = 0  # that showed a change and were lost, since it was last reported
    after: bytes = b""  # it began no earlier than this stream's last frame, which the sensor may have forgotten


class Saving(IntEnum):
    """What a budget has made a sensor give up. Each includes those before it."""

    NOTHING = 0
    AUDITS = 1
    QUALITY = 2
    FRAMES = 3

    def words(self, *, video: bool) -> str:
        """With what the promise has become."""
        if self is Saving.NOTHING:
            return ""
        what = "audits" if self is Saving.AUDITS else "audits and quality" if video else "audits, and frames wait"
        what = "audits, quality and frame rate" if video and self is Saving.FRAMES else what
        visits = ", and each second with a change but no report counts as a missed visit" * video
        return f"The budget has made it give up {what}. Its answers meanwhile are uncertified{visits}."


class Ping(NamedTuple):
    """The sensor's report of its queue, which also asks for a sign of life."""

    backlog: int
    dropped: int
    saving: Saving = Saving.NOTHING
    camera_down: bool = False
    gaps: Sequence[FeedGap] = ()


class Welcome(NamedTuple):
    """The server's first message in a session."""

    window: int  # frames that may be open at once
    policy: Policy | None  # None: the one that the hello named


class Change(NamedTuple):
    """New terms for the feed. Frames that are open already finish under the old ones."""

    window: int
    policy: Policy


class Final(NamedTuple):
    """A frame's last answer."""

    answer: Answer
    certified: bool
    empty: bool = False  # it reports nothing, so the still frames after it may go as a run


class SendExact(NamedTuple):
    """An audit: a request for the exact frame as the next piece, whatever rungs are left."""


Reply: TypeAlias = Final | SendExact | str | None  # an answer, an audit, why there is no answer, or "refine"


class Answers(NamedTuple):
    """The replies to the oldest pieces that had none. Their answers are all of one kind."""

    replies: list[Reply]
    classes: list[Class]  # those that this session has not met before, or that a new bundle has renamed


Wanted: TypeAlias = Literal["look", "exact"]


class Fetch(NamedTuple):
    """A request for more of a frame that has had its answer."""

    ticket: int
    what: Wanted
    stream: bytes
    seq: int


class Fetched(NamedTuple):
    """The reply to a `Fetch`."""

    ticket: int
    part: WirePiece | None  # None if the sensor no longer has the frame


class AskClip(NamedTuple):
    """A request for part of an event's original. With a length of 0, it asks only for the size."""

    ticket: int
    since_ms: int
    until_ms: int
    stream: bytes  # with `seq`, the event's best frame
    seq: int
    offset: int
    length: int


class ClipPart(NamedTuple):
    """The reply to an `AskClip`. If it has a reason, it has nothing else."""

    ticket: int
    size: int = 0  # of the whole file
    suffix: str = ""
    content: bytes = b""
    reason: str = ""
    later: bool = False  # the reason will pass


class Again(NamedTuple):
    """The end of a session, whose open frames are dropped. The sensor says hello, and sends them anew."""


class Probe(NamedTuple):
    """A request for a ping, since another stream asks for this feed's name."""


class Drain(NamedTuple):
    """A request to open no more frames, since the server is shutting down."""


class Notice(NamedTuple):
    """The answer to a ping."""

    trouble: str  # why frames are waiting, or empty
    gaps: Sequence[FeedGap] = ()  # the ping's, once they are recorded


class Refusal(NamedTuple):
    """The end of a session, with its reason."""

    reason: str
    lasting: bool  # trying again will not help until someone acts


SensorMessage: TypeAlias = Hello | Pieces | Adopted | Fetched | ClipPart | Ping
ServerMessage: TypeAlias = Welcome | Change | Answers | Fetch | AskClip | Again | Probe | Drain | Notice | Refusal
