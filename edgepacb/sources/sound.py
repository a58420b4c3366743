"""Sound files, decoded by PyAV to 16-bit samples a block at a time."""

import logging
import math
import mmap
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, groupby
from pathlib import Path

import av
import numpy as np

from edgepacb.errors import InputError
from edgepacb.frames import Frame
from edgepacb.sources import dating
from edgepacb.sources.containers import Part, chosen_track, mapped, open_part, parts_of
from edgepacb.sources.history import History
from edgepacb.sources.options import SourceOptions
from edgepacb.sources.sound_files import Packet, Words, packets, sample_bytes, starts_in_chunks
from edgepacb.sources.windows import Recording, history_step

# FFmpeg goes by content, and a playlist would have it open other files.
_FORMATS = "wav,w64,flac,ogg,mp3,aac,ac3,eac3,amr,aiff,au,caf,wv,ape,tta,mov,matroska,asf,avi,flv,mpeg,mpegts"
_LENGTH_STATED = ("flac", "ogg", "aiff", "wv", "ape", "tta", "mov")  # FFmpeg may estimate that of the others
_FULL_SCALE = 1 << 15
_OVERSHOOT = 1.1  # times full scale, which a sound that kept within it may reach by being resampled
_LOUDEST = 4.0  # and by being coded with loss
_GAP_SECONDS = 0.1  # Ogg's timestamps wander by less

logger = logging.getLogger(__name__)


@contextmanager
def open_sound(path: Path, options: SourceOptions, history: History) -> Iterator[Recording]:
    """The file's sound, resampled if `options` give a rate. Its content is added to `history`."""
    with mapped(path) as content, closing(_SoundFile(path, content, options)) as file:
        yield file.recording(history)


class _SoundFile:
    """A sound file, which is read twice: a header may lie about the length, so the packets are counted first."""

    def __init__(self, path: Path, content: mmap.mmap, options: SourceOptions) -> None:
        self._path, self._content, self._options = path, content, options
        self._opened: tuple[Part, av.container.InputContainer] | None = None

    def recording(self, history: History) -> Recording:
        parts = parts_of(self._content)
        surveys: list[tuple[float, Words]] = []
        for part in parts:
            track = self._track(part)
            if not surveys:
                rate, channels = self._options.sample_rate or track.rate, track.channels
                tags = track.metadata | track.container.metadata
            surveys.append(self._survey(track, part, history))
        lengths, words = zip(*surveys, strict=True)
        if (peak := max(each.peak for each in words)) > _OVERSHOOT and not self._options.full_scale:
            raise InputError(
                f"{self._path} holds the sample {peak:g}, and full scale is 1; say what it is with --full-scale, or "
                "give --full-scale 1 to clip the sound there"
            )
        stated = chain(starts_in_chunks(self._content), dating.in_tags(tags, sum(lengths)))
        blocks = _resampled(chain.from_iterable(map(self._decoded, parts, (each.shift for each in words))), rate)
        samples = self._in_16_bits(blocks, channels, self._options.full_scale if peak else None)
        return Recording(samples, rate, dating.began(self._path, stated, sum(lengths)))

    def close(self) -> None:
        if self._opened:
            self._opened[1].close()

    def _track(self, part: Part) -> av.AudioStream:
        """A part's sound, from its start. Opening is most of what a short clip costs, and a WAV rewinds exactly."""
        if self._opened and self._opened[0] == part and self._opened[1].format.name == "wav":
            self._opened[1].seek(0)
        else:
            self.close()
            self._opened = part, open_part(self._path, part, format_whitelist=_FORMATS)
        tracks = [track for track in self._opened[1].streams.audio if track.codec_context]
        if not tracks:
            raise InputError(f"{self._path} holds no sound that can be decoded; save it as WAV or FLAC")
        track = chosen_track(tracks, self._options.track, self._path)
        if not (track.rate > 0 and track.channels):
            raise InputError(f"{self._path} states no sample rate or no channels; copy or save it again")
        return track

    def _survey(self, track: av.AudioStream, part: Part, history: History) -> tuple[float, Words]:
        """A part's seconds, and what its samples show. Plain ones enter the history a step at a time."""
        words, size, step, seconds, held = Words(track), sample_bytes(track), history_step(self._options), 0.0, b""
        with suppress(av.FFmpegError, ValueError):  # met again in decoding, after the sound before it
            for packet in packets(track, self._content, part):
                words.see(packet)
                if size is None:
                    seconds += float((packet.duration or 0) * (track.time_base or 0))
                    history.add(bytes(packet))
                    continue
                seconds += packet.size // size / track.rate
                held += bytes(packet)
                while len(held) >= step * size:
                    history.add(held[: step * size])
                    held = held[step * size :]
        if size is None:
            history.doubt_last()
        return seconds, words

    def _decoded(self, part: Part, shift: int | None) -> Iterator[av.AudioFrame]:
        """Ends at the first damage. FFmpeg would go on, and so join sounds that were not neighbours."""
        track = self._track(part)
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

    def _in_16_bits(self, blocks: Iterator[Frame], channels: int, full_scale: float | None) -> Iterator[Frame]:
        for samples in blocks:
            if samples.shape[1] != channels:  # in a later part
                samples = samples.mean(axis=1, keepdims=True).repeat(channels, axis=1)
            if not (peak := np.abs(samples).max(initial=0)) <= (math.inf if full_scale else _LOUDEST):
                raise InputError(f"{self._path} holds the sample {peak:g}, and full scale is 1; scale its floats to ±1")
            whole = (
                np.rint(samples * (_FULL_SCALE / (full_scale or 1)))
                .clip(-_FULL_SCALE, _FULL_SCALE - 1)
                .astype(np.int16)
            )
            yield whole[:, 0] if whole.shape[1] == 1 else whole


def _resampled(blocks: Iterator[av.AudioFrame], rate: int) -> Iterator[Frame]:
    """Floats of (samples, channels) at one rate, though the format may change where recordings were joined."""
    for (own_rate, form, _), alike in groupby(blocks, lambda block: (block.rate, block.format.name, block.layout.name)):
        run, scale = iter(alike), _FULL_SCALE
        if (own_rate, form) != (rate, "s16"):  # starting a resampler takes as long as reading a short clip
            run, scale = chain.from_iterable(map(av.AudioResampler("dbl", rate=rate).resample, chain(run, [None]))), 1
        yield from (block.to_ndarray().reshape(-1, block.layout.nb_channels) / scale for block in run)
