"""Progress while numba compiles the kernels, which would otherwise look like a hang."""

import logging
import threading
from typing import Any

from numba.core import event

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 1.0
_SECONDS_A_LINE = 5.0
_FIRST_LINE = "compiling the codec; only the first run does this, for up to a minute"


class CompileProgress(event.Listener):  # type: ignore[misc]
    """A line every few seconds of a compilation. numba compiles under one lock, and a callee within its caller."""

    def __init__(self) -> None:
        self._depth = self._lines = 0
        self._done = threading.Event()

    def on_start(self, started: Any) -> None:
        self._depth += 1
        function = started.data["dispatcher"].py_func
        if self._depth == 1 and function.__module__.startswith(f"{__package__}."):
            self._done = threading.Event()
            threading.Thread(target=self._report, args=(self._done,), daemon=True).start()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._done.set()

    def _report(self, done: threading.Event) -> None:
        level = logging.INFO if logger.hasHandlers() else logging.WARNING  # with no logging set up, only warnings show
        while not done.wait(_SECONDS_A_LINE if self._lines else _QUIET_SECONDS):
            logger.log(level, "still compiling" if self._lines else _FIRST_LINE)
            self._lines += 1


def report_compilations() -> None:
    event.register("numba:compile", CompileProgress())
