"""Replays frames through a bundle with no sockets, and counts what a server would have seen."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgepacb.sources import SourceOptions, open_source
from edgepacb_server.bundle import Bundle
from edgepacb_server.inference.replay import batch_size, replay
from edgepacb_server.progress import progress_bar
from edgepacb_server.reading import fitted, require_an_end
from edgepacb_server.tasks.classify import Ints


@dataclass(frozen=True, eq=False)
class Evaluation:
    """What `evaluate` found: the totals, and an entry for each frame, in the source's order."""

    frames: int
    flips: int
    mean_code_length: float
    mean_rounds: float
    labels: NDArray[Any] = field(repr=False)
    original_labels: NDArray[Any] = field(repr=False)
    code_lengths: Ints = field(repr=False)
    rounds: Ints = field(repr=False)


def evaluate(
    bundle: Bundle | str | os.PathLike[str],
    data: str | os.PathLike[str] | Iterable[object],
    *,
    progress: bool = False,
    **options: Any,
) -> Evaluation:
    """The labels and bytes that an agent and a server would give. Further keywords are the flags of sources."""
    if not isinstance(bundle, Bundle):
        bundle = Bundle.load(bundle)
    source = open_source(data, SourceOptions(**options))
    require_an_end(source)
    classifier, spec = bundle.classifier, bundle.policy.spec
    frames = (fitted(item, spec).copy() for item in source)  # a camera may reuse its buffer
    tables = []
    with progress_bar("evaluating" if progress else None, source.count) as advance:
        while len(batch := np.array(list(islice(frames, batch_size(spec))))):
            endings = replay(classifier, bundle.policy, bundle.stop, batch).at(bundle.stop.tau)
            tables.append(np.array([classifier.columns(batch), *endings]))
            advance(len(batch))
    originals, columns, code_lengths, rounds = np.hstack(tables)
    labels = np.array(classifier.labels)
    return Evaluation(
        frames=len(columns),
        flips=int(np.count_nonzero(columns != originals)),
        mean_code_length=float(code_lengths.mean()),
        mean_rounds=float(rounds.mean()),
        labels=labels[columns],
        original_labels=labels[originals],
        code_lengths=code_lengths,
        rounds=rounds,
    )
