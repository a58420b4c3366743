"""Progress while numba compiles the kernels, which would otherwise look like a hang."""

import itertools
import logging
import threading
from typing import Any

from numba.core import event

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 1.0
_SECONDS_A_LINE = 5.0


class CompileProgress(event.Listener):  # type: ignore[misc]
    """A line every few seconds of a compilation. numba compiles under one lock, and a callee within its caller."""

    def __init__(self) -> None:
        self._depth = 0
        self._done = threading.Event()

    def on_start(self, started: Any) -> None:
        self._depth += 1
        function = started.data["dispatcher"].py_func
        if self._depth == 1 and function.__module__.startswith(f"{__package__}."):
            self._done = threading.Event()
            threading.Thread(target=_report, args=(function.__name__.lstrip("_"), self._done), daemon=True).start()

    def on_end(self, _: Any) -> None:
        self._depth -= 1
        if not self._depth:
            self._done.set()


def _report(kernel: str, done: threading.Event) -> None:
    level = logging.INFO if logger.hasHandlers() else logging.WARNING  # with no logging set up, only warnings show
    if done.wait(_QUIET_SECONDS):
        return
    logger.log(level, "compiling the codec's %s; only the first run does this, for about a minute in all", kernel)
    for line in itertools.count(1):
        if done.wait(_SECONDS_A_LINE):
            return
        logger.log(level, "still compiling, after %.0f s", _QUIET_SECONDS + line * _SECONDS_A_LINE)


def report_compilations() -> None:
    event.register("numba:compile", CompileProgress())
