import logging

import numba

from edgepacb.codecs import compiling
from tests.processes import eventually


def test_a_long_compilation_of_a_kernel_shows_progress(monkeypatch, caplog):
    def encode():
        return 1

    monkeypatch.setattr(compiling, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr(compiling, "_SECONDS_A_LINE", 0.001)
    caplog.set_level(logging.INFO, compiling.__name__)
    numba.njit(encode)()
    assert not caplog.text  # it is not ours
    encode.__module__ = compiling.__name__
    numba.njit(encode)()
    eventually(lambda: "compiling the codec's encode" in caplog.text and "still compiling" in caplog.text, 5)
