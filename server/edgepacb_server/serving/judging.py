"""Decoding and judging a batch, so that one frame's fault is never another's."""

from collections.abc import Sequence

from edgepacb.errors import DecodeError
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.receiving import OpenFrame, Verdict
from edgepacb_server.errors import ModelError
from edgepacb_server.serving.incoming import IncomingFrame


def judge(batch: Sequence[IncomingFrame], current: Predictor) -> None:
    """Give each frame its outcome. Raises ModelError only if the `current` model fails on its probes too.

    It may then be called again. A frame whose model was replaced and fails, or whose video broke before it, gets none.
    """
    pending: dict[Bundle, list[IncomingFrame]] = {}
    for incoming in batch:
        _decode(incoming)
        if incoming.piece is None and incoming.outcome is None:
            pending.setdefault(incoming.bundle, []).append(incoming)
    for bundle, frames in pending.items():
        try:
            outcomes = _each_alone(bundle, [incoming.frame for incoming in frames])
        except ModelError:
            if bundle.predictor is current:
                raise
        else:
            for incoming, outcome in zip(frames, outcomes, strict=True):
                past_refining = incoming.frame.policy.video and not incoming.opening.original
                incoming.outcome = (
                    outcome._replace(final=True) if past_refining and isinstance(outcome, Verdict) else outcome
                )


def _decode(incoming: IncomingFrame) -> None:
    if (piece := incoming.piece) is None or incoming.frame.cut_off:
        return
    incoming.piece = None
    try:
        if incoming.audit is None:
            incoming.frame.receive(*piece)
        elif piece.exact:
            incoming.audit.length, incoming.withheld = len(piece.payload), incoming.frame.frame
            incoming.frame.receive_original(piece.payload)
        else:
            raise DecodeError("its audit was not answered with the exact frame")
    except DecodeError as error:
        incoming.fail(error)


def _each_alone(bundle: Bundle, frames: Sequence[OpenFrame]) -> Sequence[Verdict | str]:
    """All the frames at once. Where that fails, each half, down to the frames at fault, which get the reason."""
    try:
        return bundle.judge(frames)
    except ModelError:
        bundle.predictor.verify()
    if len(frames) > 1:
        half = len(frames) // 2
        return [*_each_alone(bundle, frames[:half]), *_each_alone(bundle, frames[half:])]
    try:
        return bundle.judge(frames)  # the model answers its probes, so that failure may have been a passing one
    except ModelError as error:
        bundle.predictor.verify()
        return [str(error)]
