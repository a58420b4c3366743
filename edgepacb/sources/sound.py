"""Sound files, decoded by PyAV to 16-bit samples a block at a time."""

import logging
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.sources import dating
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.sound_files import Packet, Part, Words, packets, parts_of, sample_bytes, starts_in_chunks
from edgepacb.sources.windows import Recording, history_step

# FFmpeg goes by content, and a playlist would have it open other files.
_FORMATS = "wav,w64,flac,ogg,mp3,aac,ac3,eac3,amr,aiff,au,caf,wv,ape,tta,mov,matroska,asf,avi,flv,mpeg,mpegts"
_LENGTH_STATED = ("flac", "ogg", "aiff", "wv", "ape", "tta", "mov")  # FFmpeg may estimate that of the others
_FULL_SCALE = 1 << 15
_LOUDEST = 4.0  # times full scale. Lossy decoders overshoot, but floats beyond this are on some other scale.
_GAP_SECONDS = 0.1  # Ogg's timestamps wander by less

logger = logging.getLogger(__name__)


@contextmanager
def open_sound(path: Path, options: SourceOptions, history: History) -> Iterator[Recording]:
    """The file's first sound track, resampled if `options` give a rate. Its content is added to `history`."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            yield _SoundFile(path, content).recording(options, history)
    except InputError:
        raise
    except (av.FFmpegError, OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path} is damaged or cannot be read ({cause}); copy or save it again") from None


class _SoundFile:
    """A sound file, which is read twice: a header may lie about the length, so the packets are counted first."""

    def __init__(self, path: Path, content: mmap.mmap) -> None:
        self._path, self._content = path, content

    def recording(self, options: SourceOptions, history: History) -> Recording:
        parts = list(parts_of(self._content))
        surveys: list[tuple[float, int | None]] = []
        for part in parts:
            with self._open(part) as track:
                if not surveys:
                    rate, channels = options.sample_rate or track.rate, track.channels
                    tags = track.metadata | track.container.metadata
                if (tracks := len(track.container.streams.audio)) > 1:
                    logger.warning("%s has %d sound tracks, and only the first is read", self._path, tracks)
                surveys.append(self._survey(track, part, history_step(options), history))
        lengths, shifts = zip(*surveys, strict=True)
        stated = chain(starts_in_chunks(self._content), dating.in_tags(tags, sum(lengths)))
        blocks = _resampled(chain.from_iterable(map(self._decoded, parts, shifts)), rate)
        return Recording(self._in_16_bits(blocks, channels), rate, dating.began(self._path, stated, sum(lengths)))

    @contextmanager
    def _open(self, part: Part) -> Iterator[av.AudioStream]:
        address = f"subfile,,start,{part.start},end,{part.stop},,:file:{self._path}"
        limits = {"format_whitelist": _FORMATS, "protocol_whitelist": "subfile,file"}
        with av.open(address, container_options=limits, metadata_errors="replace") as container:
            if not container.streams.audio or not container.streams.audio[0].codec_context:
                raise InputError(f"{self._path} holds no sound that can be decoded; save it as WAV or FLAC")
            track = container.streams.audio[0]
            if not (track.rate > 0 and track.channels):
                raise InputError(f"{self._path} states no sample rate or no channels; copy or save it again")
            yield track

    def _survey(self, track: av.AudioStream, part: Part, step: int, history: History) -> tuple[float, int | None]:
        """A part's seconds, and the shift that its words need. Plain samples enter the history `step` at a time."""
        words, size, seconds, held = Words(track), sample_bytes(track), 0.0, bytearray()
        try:
            for packet in packets(track, self._content, part):
                words.see(packet)
                if size is None:
                    seconds += float((packet.duration or 0) * (track.time_base or 0))
                    history.add(bytes(packet))
                    continue
                seconds += packet.size // size / track.rate
                held += bytes(packet)
                while len(held) >= step * size:
                    history.add(bytes(held[: step * size]))
                    del held[: step * size]
        except (av.FFmpegError, ValueError):
            pass  # met again in decoding, after the sound before it
        if size is None:
            history.doubt_last()
        return seconds, words.shift

    def _decoded(self, part: Part, shift: int | None) -> Iterator[av.AudioFrame]:
        """Ends at the first damage. FFmpeg would go on, and so join sounds that were not neighbours."""
        with self._open(part) as track:
            form, unit = track.container.format.name.split(",")[0], track.time_base or 0
            heard, due, page, cut_short = 0.0, None, None, False
            held: list[av.AudioFrame] = []  # a lost Ogg page shows in the times only once the next page has ended
            for number, (packet, block) in enumerate(self._blocks(track, part, shift)):
                if block.pts is not None:
                    # FFmpeg may time the first page from zero, wherever its clock starts.
                    second_page = form == "ogg" and len(held) == number and self._adjoins(part, page, packet)
                    if due is not None and block.pts * unit > due + _GAP_SECONDS and not second_page:
                        raise InputError(f"{self._path} has a gap near {heard:.0f} s, so it is damaged; save it again")
                    due = block.pts * unit + block.samples / block.rate
                if packet and (form != "ogg" or packet.pos != page):
                    yield from held
                    held, page, cut_short = [], packet.pos, packet.is_corrupt
                held.append(block)
                heard += block.samples / block.rate
            early = form in _LENGTH_STATED and (due or 0) + _GAP_SECONDS < (track.duration or 0) * unit
            if early and form == "ogg":  # whose length comes from its last page, so one before that was lost
                raise InputError(f"{self._path} has a gap near its end, so it is damaged; save it again")
            if early or cut_short:
                logger.warning("%s ends before its header says, and is read as far as it goes", self._path)
            yield from held

    def _adjoins(self, part: Part, page: int | None, packet: "Packet | None") -> bool:
        """Whether a packet is on the Ogg page that follows the one at `page`."""
        return bool(page and packet and self._content.find(b"OggS", part.start + page + 4) - part.start == packet.pos)

    def _blocks(
        self, track: av.AudioStream, part: Part, shift: int | None
    ) -> Iterator[tuple["Packet | None", av.AudioFrame]]:
        decoder = track.codec_context
        decoder.options = {"err_detect": "crccheck+explode"}
        size = sample_bytes(track) or 1
        for packet in chain(packets(track, self._content, part), [None]):
            if packet and packet.size < size:  # the first bytes of a sample that is being written
                continue
            if packet and shift is not None:
                words = np.frombuffer(bytes(packet), "<i4", packet.size // size * track.channels) << shift
                block = av.AudioFrame.from_ndarray(words[None], "s32", track.layout.name)
                block.rate = track.rate
                yield packet, block
            else:
                yield from ((packet, block) for block in decoder.decode(packet))

    def _in_16_bits(self, blocks: Iterator[av.AudioFrame], channels: int) -> Iterator[Frame]:
        clipped = False
        for block in blocks:
            samples = block.to_ndarray().reshape(-1, block.layout.nb_channels)
            if samples.shape[1] != channels:  # in a later part
                samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
            peak = np.abs(samples).max(initial=0)
            if not peak <= _LOUDEST:
                raise InputError(f"{self._path} holds the sample {peak:g}, and full scale is 1; scale its floats to ±1")
            if peak > 1 and not clipped:
                clipped = True
                logger.warning("%s goes beyond full scale, and is clipped there", self._path)
            whole = np.rint(samples * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
            yield whole[:, 0] if whole.shape[1] == 1 else whole


def _resampled(blocks: Iterator[av.AudioFrame], rate: int) -> Iterator[av.AudioFrame]:
    """At one rate, though the format may change where recordings were joined."""
    for _, alike in groupby(blocks, lambda block: (block.rate, block.format.name, block.layout.name)):
        resampler = av.AudioResampler("dbl", rate=rate)
        for block in chain(alike, [None]):
            yield from resampler.resample(block)
