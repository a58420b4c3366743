"""Made-up sounds, files of them, and a model that tells their pitch."""

import struct

import av
import numpy as np

PITCHES = (300, 700, 1500)


def tone(hertz, samples, rate=8000, level=9000):
    return np.rint(level * np.sin(2 * np.pi * hertz * np.arange(samples) / rate)).astype(np.int16)


def write_wav(path, samples, rate=8000, form="16"):
    """`samples` are on the 16-bit scale. No library writes the file, so that it checks the one that reads it."""
    samples = np.asarray(samples, float)
    data = {
        "8": lambda: (samples // 256 + 128).astype("u1"),
        "16": lambda: samples.astype("<i2"),
        "24": lambda: (samples * 256).astype("<i4").reshape(-1, 1).view("u1")[:, :3],
        "32": lambda: (samples * 65536).astype("<i4"),
        "f32": lambda: (samples / 32768).astype("<f4"),
        "f64": lambda: (samples / 32768).astype("<f8"),
    }[form]().tobytes()
    channels, bits = (*samples.shape, 1)[1], int(form.removeprefix("f"))
    width = channels * bits // 8
    layout = struct.pack("<HHIIHH", 3 if "f" in form else 1, channels, rate, rate * width, width, bits)
    body = b"WAVEfmt \x10\0\0\0" + layout + b"data" + struct.pack("<I", len(data)) + data
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    return path


def write_coded(path, samples, codec, rate=8000, start=0, **tags):
    layout = "mono" if samples.ndim == 1 else "stereo"
    with av.open(str(path), "w") as container:
        container.metadata.update(tags)
        track = container.add_stream(codec, rate, layout=layout)
        block = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", layout)
        block.rate, block.pts = rate, start
        container.mux(track.encode(block) + track.encode(None))
    return path


def pitch(clips):
    """The shares of energy near each of PITCHES, in clips at 8 kHz."""
    power = np.abs(np.fft.rfft(np.asarray(clips, float))) ** 2
    hertz = np.fft.rfftfreq(clips.shape[1], 1 / 8000)
    bands = np.column_stack([power[:, abs(hertz - each) < 150].sum(axis=1) for each in PITCHES]) + 1
    return bands / bands.sum(axis=1, keepdims=True)
