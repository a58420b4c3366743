import logging

import numba
from numba.core import event

from edgepacb.codecs import compiling
from tests.processes import eventually


def test_a_long_compilation_of_a_kernel_shows_progress(monkeypatch, caplog):
    def encode():
        return 1

    monkeypatch.setattr(compiling, "_QUIET_SECONDS", 0.0)
    monkeypatch.setattr(compiling, "_SECONDS_A_LINE", 0.001)
    caplog.set_level(logging.INFO, compiling.__name__)
    with event.install_listener("numba:compile", compiling.CompileProgress()):
        numba.njit(encode)()
        assert not caplog.text  # it is not ours
        encode.__module__ = compiling.__name__
        for _ in range(2):
            numba.njit(encode)()
    eventually(lambda: "still compiling" in caplog.text, 5)
    assert 1 <= caplog.text.count("only the first run") <= 2  # the package's own listener may have said it before
