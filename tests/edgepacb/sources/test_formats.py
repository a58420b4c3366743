import gzip
import io
import wave

import numpy as np
import pytest

from edgepacb.errors import InputError
from edgepacb.sources import open_source

RANDOM = np.random.default_rng(0)
LOUD = RANDOM.integers(-9000, 9000, 4000, dtype="<i2")
QUIET_START = np.r_[np.zeros(800, "<i2"), LOUD].tobytes()
ROWS = "ax,ay\n" + "0.5,-1.25\n" * 50


def wav(samples):
    file = io.BytesIO()
    with wave.open(file, "wb") as sound:
        sound.setparams((1, 2, 8000, 0, "NONE", ""))
        sound.writeframes(samples)
    return file.getvalue()


BINARY = {
    "quiet.wav.gz": gzip.compress(wav(QUIET_START)),
    "quiet.pcm": QUIET_START,
    "long-silence.pcm": bytes(1 << 17) + LOUD.tobytes(),
    "hum.pcm": np.r_[-2, RANDOM.integers(-2, 3, 4000)].astype("<i2").tobytes(),  # begins like UTF-16
    "murmur.pcm": RANDOM.normal(0, 500, 8000).astype("<i2").tobytes(),
    "silent-8-bit.pcm": b"\x80" * 8000,
    "erased-flash.bin": b"\xff" * 8000,
    "floats.csv": np.r_[np.zeros(200), RANDOM.normal(size=999)].astype("<f4").tobytes(),
    "whole-floats.bin": np.ones(999).tobytes(),
    "text-header.edf": b"0".ljust(768) + LOUD.tobytes(),
    "paper.pdf": b"%PDF-1.4\n" + b"1 0 0 1 72 720 cm\n" * 50,
}
TEXT = {
    **{name: ROWS.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "one row": b"1",
    "japanese": ("温度,状態\n" + "1,正常に運転しています\n" * 50).encode(),
    "power cut": ROWS.encode() + bytes(4096) + ROWS.encode(),
    "serial noise": b"\0\x03\xfe\x12" + ROWS.encode(),
}


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_file_is_never_a_table(tmp_path, name):
    (tmp_path / name).write_bytes(BINARY[name])
    with pytest.raises(InputError, match="is sound" if ".wav" in name else "no format|no rows of numbers"):
        list(open_source(tmp_path / name))


@pytest.mark.parametrize("name", TEXT)
def test_text_is_a_table(tmp_path, name):
    (tmp_path / name).write_bytes(TEXT[name])
    assert next(iter(open_source(tmp_path / name))).frame[0] in (0.5, 1)
