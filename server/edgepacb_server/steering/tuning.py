"""A tuning, which is the cheapest base for one kind of scene, and how one is learnt from a recording."""

import math
import tempfile
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np

from edgepacb.codecs.video import VideoParams
from edgepacb_server.bundle import Bundle
from edgepacb_server.bundle.video import cautious, video_codec
from edgepacb_server.calibration.binomial import allowed_flips
from edgepacb_server.calibration.tuning.video import BaseSearch, least_contrast
from edgepacb_server.inference.subset import Subset
from edgepacb_server.steering.recording import FineRecording

_MOST_FRAMES, _MOST_BYTES = 700, 600 << 20  # that are replayed, from a temporary file
_LEAST_FRAMES = 50
_UNTUNED_OCTAVES = 2  # above the cautious base, for a camera that waits for activity to record
_GATE_STEP = 3.0  # the factor by which the gate's level falls with each octave


class Tuning(NamedTuple):
    """A base that keeps the answers in one kind of scene, and how to know that scene again."""

    codec: str
    params: VideoParams
    doubt: float  # the mean of the scene's frames
    contrast: float  # the scene's; 0 if it is not known
    code_length: float  # the mean

    @classmethod
    def first(cls, bundle: Bundle) -> Self:
        """The bundle's, made relative to contrast if it is not. A cold start has none, and gets a middling one."""
        assert bundle.certificate is not None
        codec, params = bundle.policy.codec_name, VideoParams.unpack(bundle.policy.params)
        params = replace(params, contrast=params.contrast or VideoParams.contrast, refinement=b"")
        doubt = bundle.predictor.task.doubt(bundle.stop.margin_unit)  # that unit is the scene's median margin
        contrast = min(params.contrast, bundle.predictor.contrast)
        if not bundle.certificate.frames:
            doubt = contrast = 0.0
            params = replace(params, quality=params.quality + _UNTUNED_OCTAVES * _octave(codec))
        return cls(codec, params, doubt, contrast, bundle.certificate.mean_code_length)

    @property
    def headroom(self) -> int:
        """The octaves from its base to the finest one."""
        finest = _finest(self.codec)
        steps = math.ceil((self.params.quality - finest.quality) / _octave(self.codec))
        return max(steps, int(self.params.gate > finest.gate))

    def finer(self, octaves: int) -> VideoParams:
        """Each octave halves the quantiser's step, and about doubles the bytes. None goes past the finest base."""
        params, finest = self.params, _finest(self.codec)
        gate = finest.gate if octaves >= self.headroom else max(finest.gate, params.gate / _GATE_STEP**octaves)
        return replace(
            params,
            sampling=finest.sampling if octaves >= min(2, max(self.headroom, 1)) else params.sampling,
            quality=min(params.quality, max(finest.quality, params.quality - octaves * _octave(self.codec))),
            gate=min(params.gate, gate),
        )

    def pack(self) -> list[Any]:
        return [self.codec, self.params.pack(), *self[2:]]

    @classmethod
    def unpack(cls, packed: list[Any]) -> Self:
        return cls(packed[0], VideoParams.unpack(packed[1]), *packed[2:])


def learn(bundle: Bundle, recording: FineRecording) -> Tuning | None:
    """Calibrate on a recording, as if its pictures were the originals. None if it has too few.

    It takes a minute or more of one core for a small detector, so call it in the background.
    """
    predictor, goal, spec = bundle.predictor, bundle.goal, bundle.predictor.spec
    with tempfile.TemporaryFile() as file:
        for picture in islice(recording.pictures(), min(_MOST_FRAMES, max(_MOST_BYTES // spec.nbytes, _LEAST_FRAMES))):
            file.write(picture.data)
        file.flush()
        if (count := file.tell() // spec.nbytes) < _LEAST_FRAMES:
            return None
        frames = Subset.whole(predictor, np.memmap(file, spec.dtype, "r", shape=(count, *spec.shape)))
        budgets = {}
        for column, eta in goal.limits.items():
            among = max(1, count if column is None else int(frames.members(column).sum()))
            budgets[column] = max(0, allowed_flips(among, eta, goal.delta)) / among
        codec = recording.policy.codec_name
        base = BaseSearch(frames, goal, budgets, vote=bundle.stop.vote).cheapest(cautious(codec).quality + 1)
        scene = float(np.mean(list(map(predictor.task.doubt, frames.margins)))), least_contrast(frames)
    recorded = recording.bytes / max(recording.active, count)
    if base is None or base.trace.code_lengths.mean() > recorded:
        return Tuning(codec, cautious(codec) if base else _finest(codec), *scene, recorded)
    params = VideoParams.unpack(base.policy.params)
    return Tuning(base.policy.codec_name, params, *scene, float(base.trace.code_lengths.mean()))


def _finest(codec: str) -> VideoParams:
    """Half an octave past the cautious base. Beyond it, ties flip a crowd's frames however many bytes are spent."""
    params = cautious(codec)
    return replace(params, quality=params.quality - _octave(codec) // 2)


def _octave(codec: str) -> int:
    return video_codec(codec).format.octave
