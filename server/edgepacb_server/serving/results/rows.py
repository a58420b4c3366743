"""An answered frame as a row, which is recorded and published."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from numpy.typing import NDArray

from edgepacb.result import Detection, Label
from edgepacb_server.serving.incoming import IncomingFrame


class ResultRow(NamedTuple):
    """One answered frame. Its answer fills its own fields, and those of other tasks are None."""

    sensor: str
    stream: str
    seq: int
    sensor_name: str
    feed: str
    model: str
    name: str | None
    captured_at: float
    arrived_at: float
    code_length: int
    sigma2: float
    rounds: int
    certificate: str
    guarantee: str  # the one in force: certificate, ledger, exact or none
    certified: bool
    slack: int | None = None  # of the ledger's promise
    balance: float | None = None  # of the ledger, after the frame's batch
    audit_flipped: bool | None = None
    audit_bytes: int | None = None
    audit_label: Label | None = None
    label: Label | None = None
    class_name: str | None = None
    score: float | None = None
    labels: list[Label] | None = None
    class_names: list[str] | None = None
    value: float | list[float] | None = None
    detections: list[Detection] | None = None
    answer: str | NDArray[Any] | None = None


def rows_of_run(first: ResultRow, steps: Sequence[int]) -> list[ResultRow]:
    """A row for each frame of a run, whose `steps` are the milliseconds from each to the next."""
    times = accumulate(steps, initial=round(first.captured_at * 1000))
    return [first._replace(seq=seq, captured_at=at / 1000) for seq, at in enumerate(times, first.seq)]


def row_of(incoming: IncomingFrame) -> ResultRow:
    (sensor, stream, seq), opening, frame, audit = incoming.identity, incoming.opening, incoming.frame, incoming.audit
    answer = incoming.served.named(incoming.bundle.predictor.classes)
    if audit:
        answer.update(audit_flipped=audit.flipped, audit_bytes=audit.length, audit_label=answer.get("label"))
    return ResultRow(
        sensor=sensor,
        stream=stream.hex(),
        seq=seq,
        sensor_name=incoming.feed.claim.sensor_name,
        feed=incoming.feed.name,
        model=incoming.model,
        name=opening.name,
        captured_at=opening.captured_ms / 1000,
        arrived_at=incoming.arrived_at,
        code_length=frame.code_length,
        sigma2=frame.sigma2,
        rounds=frame.rounds,
        certificate=incoming.bundle.id,
        **incoming.cover._asdict(),
        **answer,
    )
