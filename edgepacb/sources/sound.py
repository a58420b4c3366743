"""Sound files, decoded by PyAV to 16-bit samples a block at a time."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import av
import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.sources.windows import Recording

_FORMATS = "wav,flac,ogg,mp3,aiff,au,caf,mov"  # FFmpeg goes by content, and a playlist would have it open other files
_FULL_SCALE = 1 << 15
_LOUDEST = 4.0  # times full scale. Lossy decoders overshoot, but floats beyond this are on some other scale.
_GAP_SECONDS = 0.1  # Ogg's timestamps wander by less

logger = logging.getLogger(__name__)


@contextmanager
def open_sound(path: Path, rate: int | None) -> Iterator[Recording]:
    """The file's first sound track, resampled to `rate` if that is given."""
    try:
        with (
            path.open("rb") as file,
            av.open(file, "r", None, {"format_whitelist": _FORMATS}, metadata_errors="replace") as container,
        ):
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise InputError(f"{path} holds no sound that can be decoded; save it as WAV or FLAC")
            track = container.streams.audio[0]
            if not (track.rate > 0 and track.channels):
                raise InputError(f"{path} states no sample rate or no channels; copy or save it again")
            seconds = float((track.duration or 0) * (track.time_base or 0))
            rate = rate or track.rate
            blocks = _resampled(_decoded(path, container, seconds), rate)
            yield Recording(_in_16_bits(path, blocks), rate, seconds)
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} is damaged or cannot be read ({cause}); copy or save it again") from None


def _decoded(path: Path, container: av.container.InputContainer, seconds: float) -> Iterator[av.AudioFrame]:
    """Ends at the first damage. FFmpeg would go on, and so join sounds that were not neighbours."""
    track = container.streams.audio[0]
    track.codec_context.options = {"err_detect": "crccheck+explode"}
    heard, due, page = 0.0, None, None
    held: list[av.AudioFrame] = []  # the loss of an Ogg page shows in the times only once the next page has ended
    for packet in container.demux(track):
        if packet.is_corrupt:
            logger.warning("%s ends before its header says, and is read as far as it goes", path)
        for block in packet.decode():
            if block.time is not None:
                if due is not None and block.time > due + _GAP_SECONDS:
                    raise InputError(f"{path} has a gap near {heard:.0f} s, so it is damaged; copy or save it again")
                due = block.time + block.samples / block.rate
            if container.format.name != "ogg" or packet.pos != page:
                yield from held
                held, page = [], packet.pos
            held.append(block)
            heard += block.samples / block.rate
    if heard < seconds - _GAP_SECONDS and container.format.name != "mp3":  # whose length may be a mere estimate
        raise InputError(f"{path} is cut short or damaged: it has {heard:.1f} s of {seconds:.1f} s; copy it again")
    yield from held


def _resampled(blocks: Iterator[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    resampler = av.AudioResampler("dbl", rate=rate)
    for block in chain(blocks, [None]):
        yield from resampler.resample(block)


def _in_16_bits(path: Path, blocks: Iterator[av.AudioFrame]) -> Iterator[Frame]:
    clipped = False
    for block in blocks:
        samples = block.to_ndarray().reshape(-1, block.layout.nb_channels)
        peak = np.abs(samples).max(initial=0)
        if not peak <= _LOUDEST:
            raise InputError(f"{path} holds the sample {peak:g}, and full scale is 1; scale its floats to −1 to 1")
        if peak > 1 and not clipped:
            clipped = True
            logger.warning("%s goes beyond full scale, and is clipped there", path)
        whole = np.rint(samples * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
        yield whole[:, 0] if whole.shape[1] == 1 else whole
