"""The messages of both ends, and the limits on what they hold."""

from typing import NamedTuple, TypeAlias

from edgepacb.frames.placement import Size
from edgepacb.policy import Policy
from edgepacb.protocol.answers import Answer, Class

VERSIONS = (2, 1)  # in the order that a sensor tries them
STREAM_ID_BYTES = 8
POLICY_TAG_BYTES = 8
MAX_WINDOW = 1024
MAX_TEXT = 1024  # characters of a name or a reason
MAX_SEQ = 1 << 62
MAX_TIME_MS = 10**15
MAX_SCORE = 3e38  # scores travel as float32
BATCH_BYTES = 32 << 10  # a sensor adds no piece to a message that is this long already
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


class Hello(NamedTuple):
    """The sensor's first message in a session."""

    stream: bytes
    name: str
    policy_tag: bytes  # of the policy that the sensor holds already, or empty
    version: int = VERSIONS[0]


class Pieces(NamedTuple):
    """A batch of pieces: refinements in the order asked, then new frames."""

    refinements: list[WirePiece]
    first_seq: int  # of the openings, which are numbered consecutively
    openings: list[Opening]


class Audit(NamedTuple):
    """The original of a frame that the server drew for an audit."""

    seq: int
    payload: bytes  # the exact frame; empty if the server has it already


class Ping(NamedTuple):
    """The sensor's report of its queue, which also asks for a sign of life."""

    backlog: int
    dropped: int


class Welcome(NamedTuple):
    """The server's first message in a session."""

    window: int  # frames that may be open at once
    policy: Policy | None  # None: the one that the hello named


class Final(NamedTuple):
    """A frame's last answer."""

    answer: Answer
    audit: bool  # the frame stays open until its audit is released


class SendExact(NamedTuple):
    """A request for the exact frame as the next piece, whatever rungs are left. Protocol 2 added it."""


Reply: TypeAlias = Final | SendExact | str | None  # an answer, an audit, why there is no answer, or "refine"


class Answers(NamedTuple):
    """The answers to the oldest pieces that had none."""

    replies: list[Reply]
    classes: list[Class]  # those that this session has not met before
    certified: bool


class Release(NamedTuple):
    """The audited frames that the server has now recorded."""

    seqs: list[int]


class Renew(NamedTuple):
    """A request to open no more frames, finish the open ones, and say hello again."""


class Notice(NamedTuple):
    """The answer to a ping."""

    trouble: str  # why frames are waiting, or empty


class Refusal(NamedTuple):
    """The end of a session, with its reason."""

    reason: str
    lasting: bool  # trying again will not help until someone acts


SensorMessage: TypeAlias = Hello | Pieces | Audit | Ping
ServerMessage: TypeAlias = Welcome | Answers | Release | Renew | Notice | Refusal
