"""Some of the calibration frames, read a batch at a time, with the answers to their originals."""

import mmap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

from edgepacb.codecs.exact import encode_exact
from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb_server.arrays import Flags, Floats, Ints
from edgepacb_server.bundle.predictor import Predictor
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import Replay, Trace, batch_size
from edgepacb_server.progress import progress_bar
from edgepacb_server.tasks.base import Answers, as_array

_LARGE = 1 << 14  # samples


class CompressedFrameError(ModelError):
    """A failure on a decoded frame, by a model that otherwise works."""


@dataclass(frozen=True)
class Subset:
    """Some of the calibration frames, with the answers to their originals."""

    predictor: Predictor
    frames: Frame  # all the calibration frames, perhaps mapped from a file
    positions: Ints
    answers: Answers
    margins: Floats
    progress: bool
    groups: Ints | None = None  # of all the calibration frames; under a video policy each is a stream of its own
    surveyed: dict[object, Trace] = field(default_factory=dict, kw_only=True)  # shared with its subsets

    @classmethod
    def whole(cls, predictor: Predictor, frames: Frame, progress: bool = False) -> Self:
        positions = np.arange(len(frames))
        subset = cls(predictor, frames, positions, np.empty(len(frames), object), np.zeros(len(frames)), progress)
        done = 0
        for batch in subset.batches("running the model on the originals"):
            rows = slice(done, done := done + len(batch))
            answers, subset.margins[rows] = predictor.decide(batch)
            subset.answers[rows] = as_array(answers)
        return subset

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Ints) -> Self:
        return replace(self, positions=self.positions[rows], answers=self.answers[rows], margins=self.margins[rows])

    @property
    def costly(self) -> bool:
        """Whether calls of the model should be rationed. Size decides, not time, so that every run is the same."""
        return self.predictor.spec.size > _LARGE

    @property
    def photographs(self) -> bool:
        """Whether the frames are large 8-bit pictures."""
        return self.costly and (self.predictor.spec.kind, self.predictor.spec.dtype) == ("image", "uint8")

    def spread(self, count: int) -> Self:
        """At most so many, evenly apart, since neighbours may be alike."""
        return self[np.linspace(0, len(self), min(count, len(self)), endpoint=False, dtype=np.int64)]

    def members(self, column: int) -> Flags:
        """Which frames that class's protection covers."""
        return np.array([column in self.predictor.task.groups(answer) for answer in self.answers], bool)

    def losses(self, served: Answers, column: int | None = None) -> Flags:
        """As the task's, for answers with a row for each frame, and perhaps a column for each rung."""
        return self.predictor.task.losses(served.T, self.answers, column).T

    def each(self) -> Iterator[Frame]:
        return (frame for batch in self.batches() for frame in batch)

    def batches(self, title: str | None = None) -> Iterator[Frame]:
        return (batch for _, batch in self._in_steps(title))

    def _in_steps(self, title: str | None, breaks: Iterable[int] = ()) -> Iterator[tuple[slice, Frame]]:
        """Each batch with its rows. None spans a break."""
        starts = sorted({*range(0, len(self), batch_size(self.predictor.spec)), *breaks})
        with progress_bar(title if self.progress else None, len(self)) as advance:
            for start, end in pairwise([*starts, len(self)]):
                batch = np.asarray(self.frames[self.positions[start:end]])
                _unmap(self.frames)
                yield slice(start, end), batch
                advance(len(batch))

    def trace(self, policy: Policy, stop: StopRule, title: str | None = None) -> Trace:
        return Trace.joined(trace for _, trace in self.traces(policy, stop, title))

    def traces(self, policy: Policy, stop: StopRule, title: str | None = None) -> Iterator[tuple[Self, Trace]]:
        """A batch at a time, in order."""
        starts = {0}
        if policy.video and self.groups is not None:
            starts |= set((np.flatnonzero(np.diff(self.groups[self.positions])) + 1).tolist())
        try:
            for rows, batch in self._in_steps(title, starts - {0}):
                if rows.start in starts:
                    replay = Replay(self.predictor, policy, stop)
                yield self[rows], replay(batch)
        except ModelError as error:
            self.predictor.verify()  # a model that is simply down says so here
            raise CompressedFrameError(
                f"the model took the originals but not a compressed frame, which may be flat or all zeros ({error}); "
                "make it safe for such frames, as by adding a small constant before a logarithm or a division"
            ) from error

    def degraded(self, degrade: Callable[[Frame], Frame], title: str | None = None) -> Iterator[Answers]:
        """Each batch's answers, once some other codec has had its frames."""
        for batch in self.batches(title):
            decided = self.predictor.decide(np.array([degrade(frame) for frame in batch]).reshape(batch.shape))
            yield as_array(decided.answers)

    def exact_lengths(self) -> Ints:
        return np.array([len(encode_exact(frame, self.predictor.spec)) for frame in self.each()])


def _unmap(frames: Frame) -> None:
    """Hand a read-only file's pages back to the system's cache, or they would all come to count as this process's."""
    if getattr(frames, "mode", None) == "r" and isinstance(frames.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        frames.base.madvise(mmap.MADV_DONTNEED)
