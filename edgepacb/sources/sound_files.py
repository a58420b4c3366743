"""What FFmpeg misses in sound files: samples past a stale header, 24 bits in 32, and the scale of floats."""

import mmap
import re
from collections.abc import Iterator
from typing import Any, TypeAlias

import av
import numpy as np

from edgepacb.sources.containers import Part

Packet: TypeAlias = "av.Packet[Any]"

_CHUNK_NAME = re.compile(rb"[A-Za-z_(][\w ()]{3}")
_TRAILER = re.compile(rb"ID3[\2-\4]\0|TAG.{125}\Z|APETAGEX|LIST....(INFO|adtl)|....\xf3\xac\xd3\x11", re.DOTALL)
_NOT_PADDING = re.compile(rb"[^\0]")
_WORD_CODECS = ("pcm_s32le", "pcm_f24le")  # FFmpeg takes any 24 bits in 32 for Cool Edit's floats
_FLOATS = {"pcm_f32le": "<f4", "pcm_f32be": ">f4", "pcm_f64le": "<f8", "pcm_f64be": ">f8"}
_PACKET_SAMPLES = 4096


def sample_bytes(track: av.AudioStream) -> int | None:
    """The bytes that one sample of every channel takes, or None if the sound is compressed."""
    name = track.codec_context.name
    if plain := re.fullmatch(r"pcm_([suf](\d+)([lb]e)?|alaw|mulaw)", name):
        return (4 if name in _WORD_CODECS else int(plain[2] or 8) // 8) * track.channels
    return None


def packets(track: av.AudioStream, content: mmap.mmap, part: Part) -> Iterator[Packet]:
    """A track's packets, then the samples past the length in its header, which a recorder that was killed leaves."""
    assert isinstance(track.container, av.container.InputContainer)
    end = None
    if track.container.format.name == "aiff":  # whose header may state no samples at all
        end = content.find(b"SSND") + 16
    for packet in track.container.demux(track):
        if packet.size:
            end = None if packet.pos is None else part.start + packet.pos + packet.size
            yield packet
    if end is None or content.size() < part.stop:  # the file has shrunk, and its old end must not be touched
        return
    if track.container.format.name not in ("wav", "w64", "aiff", "caf", "au"):
        return
    if track.container.format.name == "caf" and not sample_bytes(track):  # its table of packets says what there is
        return
    # Chunks start at even offsets, and those of Wave64 at multiples of eight.
    if any(_is_no_sound(content, at, part.stop) for at in (end, end + end % 2, end + -end % 8)):
        return
    if (size := sample_bytes(track)) is None:
        raise ValueError(f"{part.stop - end:,} bytes follow the end that its header states")
    for at in range(end, stop := part.stop - (part.stop - end) % size, size * _PACKET_SAMPLES):
        yield av.Packet(content[at : min(at + size * _PACKET_SAMPLES, stop)])


def _is_no_sound(content: mmap.mmap, at: int, stop: int) -> bool:
    """Whether what begins at `at` is a chunk of tags, or nothing but padding."""
    if _TRAILER.match(content, at, stop) or not _NOT_PADDING.search(content, at, stop):
        return True
    size = content[at + 4 : at + 8]
    fits = min(int.from_bytes(size, "little"), int.from_bytes(size, "big")) <= stop - at - 8
    return fits and _CHUNK_NAME.match(content, at, stop) is not None


def starts_in_chunks(content: mmap.mmap) -> Iterator[str]:
    """The start that a WAV states in GUANO's chunk or in Wildlife Acoustics', neither of which FFmpeg reads."""
    at = 12 if content[:4] == b"RIFF" else len(content)
    while _CHUNK_NAME.match(content, at):
        size = int.from_bytes(content[at + 4 : at + 8], "little")
        if content[at : at + 4] in (b"guan", b"wamd"):
            stamp = re.compile(rb"(?:\nTimestamp: *|\x05\0.\0\0\0)(\d{4}-[-+:.\dTZ ]+)", re.DOTALL)
            if found := stamp.search(content, at, at + 8 + size):
                yield found[1].decode()
        at += 8 + size + size % 2


class Words:
    """What a track's header does not say and its samples show: where 24 bits lie in 32, and how far floats go."""

    def __init__(self, track: av.AudioStream) -> None:
        self._codec = track.codec_context.name
        self._low = self._high = self._bits = 0
        self.peak = 0.0  # stays 0 unless the samples are plain floats

    def see(self, packet: Packet) -> None:
        if dtype := _FLOATS.get(self._codec):
            floats = np.frombuffer(bytes(packet), dtype, packet.size // np.dtype(dtype).itemsize)
            self.peak = max(self.peak, float(np.abs(floats).max(initial=0)))
        elif self._codec in _WORD_CODECS and len(words := np.frombuffer(bytes(packet), "<i4", packet.size // 4)):
            self._low, self._high = min(self._low, int(words.min())), max(self._high, int(words.max()))
            self._bits |= int(np.bitwise_or.reduce(words))

    @property
    def shift(self) -> int | None:
        """How far up the words must move to be 32-bit samples, or None where FFmpeg reads them right."""
        if self._codec == "pcm_s32le":  # with a zero on top, the samples just below zero lie just below 2^24
            return 8 if self._low == 0 and 0xF0_0000 <= self._high < 1 << 24 else None
        if self._codec == "pcm_f24le" and self._low >= -(1 << 23) and self._high < 1 << 24:
            return 8
        return 0 if self._codec == "pcm_f24le" and not self._bits & 0xFF else None
