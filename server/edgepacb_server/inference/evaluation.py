"""Evaluation: frames replayed through a bundle with no sockets, counting what a server would have seen."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edgepacb.frames.placement import Size, size_of
from edgepacb.sources import SourceOptions, open_source
from edgepacb_server.arrays import Flags, Ints
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.inference.replay import Endings, Replay, batch_size
from edgepacb_server.progress import progress_bar
from edgepacb_server.reading import fitted, require_an_end
from edgepacb_server.tasks.base import Answers, as_array


class ProtectedCount(NamedTuple):
    """A protected class's frames, and how many of them lost it."""

    class_name: str
    eta: float
    frames: int
    flips: int


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found: the totals, and an entry for each frame, in the source's order."""

    frames: int
    flips: int
    mean_code_length: float
    mean_rounds: float
    labels: NDArray[Any] = field(repr=False)  # each is None where the task gives no single label
    original_labels: NDArray[Any] = field(repr=False)
    code_lengths: Ints = field(repr=False)
    rounds: Ints = field(repr=False)
    answers: list[Any] = field(repr=False)  # each is a result's `label`, `labels`, `value`, `detections` or `answer`
    original_answers: list[Any] = field(repr=False)
    flipped: Flags = field(repr=False)
    longest_run: int  # of consecutive flips
    protected: list[ProtectedCount]


def evaluate(
    bundle: Bundle | str | os.PathLike[str],
    data: str | os.PathLike[str] | Iterable[object],
    *,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """The answers and bytes that an agent and a server would give. Further keywords are the flags of sources."""
    if not isinstance(bundle, Bundle):
        bundle = Bundle.load(bundle)
    source = open_source(data, SourceOptions(**options))
    require_an_end(source)
    predictor, spec = bundle.predictor, bundle.policy.spec
    # Sources reuse their buffers.
    frames = ((frame.copy(), size_of(item.content.shape, spec)) for item, frame in fitted(source, spec))
    replay, tables, sizes = Replay(predictor, bundle.policy, bundle.stop), [], []
    with progress_bar("evaluating" if progress else None, source.count) as advance:
        while read := list(islice(frames, batch_size(spec))):
            batch = np.array([frame for frame, _ in read])
            endings = replay(batch).at(bundle.stop.tau)
            tables.append((as_array(predictor.decide(batch).answers), *endings))
            sizes += [size for _, size in read]
            advance(len(batch))
    originals, *columns = map(np.concatenate, zip(*tables, strict=True))
    return _summed(bundle, originals, Endings(*columns), sizes)


def _summed(bundle: Bundle, originals: Answers, endings: Endings, sizes: list[Size | None]) -> Evaluation:
    predictor, task = bundle.predictor, bundle.predictor.task
    flipped = task.losses(endings.answers, originals)
    labels, answers = _as_users_see(predictor, endings.answers, sizes)
    original_labels, original_answers = _as_users_see(predictor, originals, sizes)
    certified = bundle.certificate.protected if bundle.certificate else ()
    limits = bundle.goal.protect | {each.column: each.eta for each in certified}
    protected = [
        ProtectedCount(
            predictor.classes(column).name,
            eta,
            frames=sum(column in task.groups(original) for original in originals),
            flips=int(task.losses(endings.answers, originals, column).sum()),
        )
        for column, eta in limits.items()
    ]
    return Evaluation(
        frames=len(flipped),
        flips=int(flipped.sum()),
        mean_code_length=float(endings.code_lengths.mean()),
        mean_rounds=float(endings.rounds.mean()),
        labels=labels,
        original_labels=original_labels,
        code_lengths=endings.code_lengths,
        rounds=endings.rounds,
        answers=answers,
        original_answers=original_answers,
        flipped=flipped,
        longest_run=max((len(list(run)) for flip, run in groupby(flipped) if flip), default=0),
        protected=protected,
    )


def _as_users_see(predictor: Predictor, answers: Answers, sizes: list[Size | None]) -> tuple[NDArray[Any], list[Any]]:
    named = [predictor.served(*pair).named(predictor.classes) for pair in zip(answers, sizes, strict=True)]
    return np.array([each.get("label") for each in named]), [each[predictor.task.key] for each in named]
