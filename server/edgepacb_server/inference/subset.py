"""Some of the calibration frames, read a batch at a time, with the decisions on their originals."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from edgepacb.codecs.exact import encode_exact
from edgepacb.frames import Frame
from edgepacb.policy import Policy
from edgepacb_server.bundle.predictor import Classifier
from edgepacb_server.bundle.stop_rule import StopRule
from edgepacb_server.errors import ModelError
from edgepacb_server.inference.replay import Trace, batch_size, replay
from edgepacb_server.progress import progress_bar
from edgepacb_server.tasks.classify import Floats, Ints

_LARGE = 1 << 14  # samples


class CompressedFrameError(ModelError):
    """A failure on a decoded frame, by a model that otherwise works."""


@dataclass(frozen=True)
class Subset:
    """Some of the calibration frames, with the decisions on their originals."""

    classifier: Classifier
    frames: Frame  # all the calibration frames, perhaps mapped from a file
    positions: Ints
    columns: Ints
    margins: Floats
    progress: bool

    @classmethod
    def whole(cls, classifier: Classifier, frames: Frame, progress: bool = False) -> Self:
        positions = np.arange(len(frames))
        subset = cls(classifier, frames, positions, np.zeros_like(positions), np.zeros(len(frames)), progress)
        done = 0
        for batch in subset.batches("labelling the originals"):
            rows = slice(done, done := done + len(batch))
            subset.columns[rows], subset.margins[rows], _ = classifier.decide(batch)
        return subset

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice | Ints) -> Self:
        return replace(self, positions=self.positions[rows], columns=self.columns[rows], margins=self.margins[rows])

    @property
    def costly(self) -> bool:
        """Whether calls of the model should be rationed. Size decides, not time, so that every run is the same."""
        return self.classifier.spec.size > _LARGE

    def each(self) -> Iterator[Frame]:
        return (frame for batch in self.batches() for frame in batch)

    def batches(self, title: str | None = None) -> Iterator[Frame]:
        step = batch_size(self.classifier.spec)
        with progress_bar(title if self.progress else None, len(self)) as advance:
            for start in range(0, len(self), step):
                batch = np.asarray(self.frames[self.positions[start : start + step]])
                _unmap(self.frames)
                yield batch
                advance(len(batch))

    def trace(self, policy: Policy, stop: StopRule, title: str | None = None) -> Trace:
        try:
            return Trace.joined(replay(self.classifier, policy, stop, batch) for batch in self.batches(title))
        except ModelError as error:
            self.classifier.verify()  # a model that is simply down says so here
            raise CompressedFrameError(
                f"the model took the originals but not a compressed frame, which may be flat or all zeros ({error}); "
                "make it safe for such frames, as by adding a small constant before a logarithm or a division"
            ) from error

    def degraded(self, degrade: Callable[[Frame], Frame], title: str | None = None) -> Iterator[Ints]:
        """Each batch's columns, once some other codec has had its frames."""
        for batch in self.batches(title):
            yield self.classifier.columns(np.array([degrade(frame) for frame in batch]).reshape(batch.shape))

    def exact_lengths(self) -> Ints:
        return np.array([len(encode_exact(frame, self.classifier.spec)) for frame in self.each()])


def _unmap(frames: Frame) -> None:
    """Hand a read-only file's pages back to the system's cache, or they would all come to count as this process's."""
    if getattr(frames, "mode", None) == "r" and isinstance(frames.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        frames.base.madvise(mmap.MADV_DONTNEED)
